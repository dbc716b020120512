"""How good a detector is on images that it did not fit, and the threshold that they ask for."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch

from ...boxes.detections import CONFIDENT, Detections
from ...common.errors import printable
from ...data.records import Record
from ...detection.pipeline import DetectorPipeline
from ...evaluation.quality import LabelQuality
from ...evaluation.scoring import as_prediction, as_reference, label_scores
from ...model.detector.classifier import shifted

USUAL_THRESHOLD = 0.38
"""The best for uncalibrated scores, on average."""
PRIOR_IMAGES, PRIOR_OBJECTS = 8, 50
"""The usual threshold counts as much as so many measured images with so many objects."""
LEAST_OBJECTS, LEAST_A_CLASS = 5, 3
FEW_BOXES, POOR_F1 = 10, 60
COLUMNS = ("AP50", "Precision", "Recall", "F1")


def _run(model: Any, records: Iterable[Record]) -> tuple[list[Detections], list[dict[str, Any]]]:
    detect, found, references = DetectorPipeline(model, device=model.device), [], []
    for given in records:
        image, record = given.open()
        found.append(Detections.from_results(detect(image, threshold=0.0)))
        references.append(as_reference(record, model.config.classes))
    return found, references


def _best_shift(found: list[Detections], references: list[dict[str, Any]]) -> float:
    """Of the scores' logits, to give the best F1 at a half."""
    entries = {"predictions": list(map(as_prediction, found)), "references": references}
    best = LabelQuality().compute(**entries, threshold=CONFIDENT)["Best threshold"] or CONFIDENT
    # That is the lowest score to keep. Any down to the next would do as well.
    below = max((score for one in found for score in one.scores.tolist() if score < best), default=0)
    return math.log(1 / min(max((best + below) / 2, 0.1), 0.8) - 1)


def calibrate(model: Any, records: Iterable[Record]) -> dict[str, Any] | None:
    """Shift the model's scores to suit these images. Returns its figures on them, or None if they are too few."""
    found, references = _run(model, records)
    counts = Counter(label for reference in references for label in reference["labels"])
    if counts.total() < LEAST_OBJECTS:
        return None
    evidence = min(len(found) / PRIOR_IMAGES, counts.total() / PRIOR_OBJECTS)
    shift = _best_shift(found, references) * evidence / (evidence + 1)
    model.classifier.shift += shift
    moved = [as_prediction(replace(one, scores=shifted(one.scores, torch.tensor(shift)))) for one in found]
    scores = label_scores({"predictions": moved, "references": references}, CONFIDENT)

    def figures(row: dict[str, Any], objects: int) -> dict[str, Any]:
        return {"objects": objects} | ({key: row[key] for key in COLUMNS} if objects >= LEAST_A_CLASS else {})

    by_class = {name: figures(scores["classes"].get(name, {}), counts[name]) for name in model.config.classes}
    return {"images": len(found), "all classes": figures(scores, counts.total()), "classes": by_class}


def needing_examples(counts: dict[str, int], quality: dict[str, Any] | None) -> list[str]:
    """The classes that have few boxes and are not known to do well, or that are known to do badly."""
    f1 = {name: row["F1"] for name, row in (quality or {}).get("classes", {}).items() if "F1" in row}
    return [name for name, count in counts.items() if f1.get(name, 100 * (count >= FEW_BOXES)) < POOR_F1]


def in_words(summary: dict[str, Any]) -> str:
    """From a detector's `training_summary`."""

    def line(name: str, row: dict[str, Any]) -> str:
        figures = ", ".join(f"{key} {row[key]:.0f}" for key in COLUMNS if row.get(key) is not None)
        return f"  {name}: {figures or 'too few to tell'} ({row['objects']} object{'s' * (row['objects'] != 1)})"

    quality = summary["quality"]
    if quality["images"]:
        rows = [
            ("all classes", quality["all classes"]),
            *(quality["classes"].items() if len(summary["classes"]) > 1 else ()),
        ]
        lines = [f"On {quality['images']} images that it had not fitted:", *(line(*row) for row in rows)]
    else:
        lines = ["There were too few completely labelled images to tell how good it is."]
    if needy := quality["need more examples"]:
        named = (f"{name} (has {summary['classes'][name]})" for name in needy)
        lines.append(f"Needs more examples of: {', '.join(named)}")
    return "\n".join(map(printable, lines))
