"""Results as Detectron2's proposals, and as Label Studio's pre-annotations."""

import json
import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from lxml.builder import E
from lxml.etree import tostring

from ...boxes.detections import CORNERS, Detections
from ...common.errors import printable
from .tables import MODEL_LABELLED, Row

LOCAL_FILES = "/data/local-files/?d="
"""Where Label Studio serves the files under its document root."""
CONTROL, OBJECT = "label", "image"
"""The names in Label Studio's own template for boxes."""


class _Portable(pickle.Pickler):
    """NumPy 2 pickles an array through a module that NumPy 1 lacks, and Detectron2's users mostly have that."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return np.ndarray, (value.shape, value.dtype.str, bytearray(value.tobytes()))
        return NotImplemented


def write_detectron2(file: Path, rows: Iterable[Row]) -> None:
    content: dict[str, list[Any]] = {"ids": [], "boxes": [], "objectness_logits": []}
    for row in rows:
        found = Detections.from_results(row["objects"])
        values = row["id"], found.boxes.float().numpy(), found.scores.logit(1e-6).float().numpy()
        for column, value in zip(content.values(), values, strict=True):
            column.append(value)
    with file.open("wb") as opened:
        _Portable(opened, 4).dump(content)


def _task(row: Row, url_start: str) -> dict[str, Any]:
    regions, size = [], {"original_width": row["width"], "original_height": row["height"], "image_rotation": 0}
    for number, result in enumerate(row["objects"], 1):
        sides = (row["width"], row["height"]) * 2
        x, y, right, bottom = (100 * result["box"][key] / side for key, side in zip(CORNERS, sides, strict=True))
        value = {"x": x, "y": y, "width": right - x, "height": bottom - y, "rotation": 0}
        regions.append(
            {"id": f"box{number}", "type": "rectanglelabels", "from_name": CONTROL, "to_name": OBJECT, **size}
            | {"value": value | {"rectanglelabels": [printable(result["label"])]}, "score": result["score"]}
        )
    score = min((result["score"] for result in row["objects"]), default=0.0)
    return {
        "data": {OBJECT: url_start + quote(row["file_name"], errors="surrogateescape")},
        "predictions": [{"model_version": MODEL_LABELLED, "score": score, "result": regions}],
    }


def write_label_studio(file: Path, rows: Iterable[Row], url_start: str) -> None:
    """A task an image. Its score is that of its least sure box."""
    with file.open("w", encoding="utf-8", newline="\n") as opened:
        opened.write("[")
        for index, row in enumerate(rows):
            opened.write("," * bool(index) + "\n" + json.dumps(_task(row, url_start)))
        opened.write("\n]\n")


def labelling_config(classes: Sequence[str]) -> bytes:
    """The interface of a Label Studio project that those tasks fit."""
    labels = E.RectangleLabels(*(E.Label(value=printable(name)) for name in classes), name=CONTROL, toName=OBJECT)
    return tostring(
        E.View(E.Image(name=OBJECT, value=f"${OBJECT}", zoom="true"), labels), encoding="utf-8", pretty_print=True
    )
