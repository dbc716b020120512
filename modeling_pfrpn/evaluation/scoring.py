"""Running a pipeline over a labelled source and scoring it."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from ..boxes.detections import Detections
from ..common.errors import DataError
from ..common.processes import Processes
from ..common.streams import prefetched
from ..data.predictions import SavedPredictions
from ..data.records import Record
from ..data.sources import Source
from ..images.reading import LoadedImage
from ..proposal.image_pipeline import ImagePipeline
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from .metrics import RECALL_AT, DetectionPrecision, ProposalRecall
from .quality import LabelQuality

Entries = dict[str, list[dict[str, Any]]]
"""`predictions` and `references`, an entry an image, as the metrics take them."""


def as_prediction(found: Detections) -> dict[str, Any]:
    return {"boxes": found.boxes.tolist(), "scores": found.scores.tolist(), "labels": found.names}


def as_reference(record: Record, classes: Collection[str] | None = None) -> dict[str, Any]:
    """A checked record in the metrics' form, with only the boxes of `classes` if given."""
    kept = [index for index, label in enumerate(record.labels) if classes is None or label in classes]
    boxes = record.boxes[kept].tolist()
    return {
        "boxes": boxes,
        "labels": [record.labels[index] for index in kept],
        "crowd": [record.crowd[index] for index in kept],
        "areas": [
            record.areas[index] or (box[2] - box[0]) * (box[3] - box[1]) for index, box in zip(kept, boxes, strict=True)
        ],
    }


def finished(source: Source) -> Iterator[Record]:
    """An image that is said to be partly labelled would make right boxes count as false."""
    return (record for record in source.records() if record.complete is not False)


def _entries(source: Source, pairs: list[tuple[Detections, dict[str, Any]]]) -> Entries:
    if not any(reference["boxes"] for _, reference in pairs):
        raise DataError(f"{source.path}: no labelled boxes to score against")
    return {"predictions": [as_prediction(found) for found, _ in pairs], "references": [gt for _, gt in pairs]}


def predict_source(
    source: Source,
    predict: Callable[[list[LoadedImage]], Any],
    processes: Processes,
    batch_size: int = 1,
    classes: Collection[str] | None = None,
    needed_side: int | None = None,
) -> Entries:
    """`predict` gives the pipelines' results. They come in the source's order, whatever the number of processes."""
    share, rows = processes.share(enumerate(finished(source)), source.path), []
    for batch in prefetched(lambda entry: entry[1].open(needed_side), share, batch_size, min(batch_size, 8)):
        opened = [future.result() for _, future in batch]
        results = predict([image for image, _ in opened])
        for ((index, _), _), (_, record), found in zip(batch, opened, results, strict=True):
            rows.append((index, Detections.from_results(found), as_reference(record, classes)))
    rows = sorted((row for part in processes.gather(rows) for row in part), key=lambda row: row[0])
    return _entries(source, [(found, reference) for _, found, reference in rows])


def score_source(source: Source, pipeline: ImagePipeline, processes: Processes, batch_size: int = 1) -> dict[str, Any]:
    """Recall for a proposal pipeline; precision and quality on its classes for any other."""
    run = partial(predict_source, source, processes=processes, batch_size=batch_size, needed_side=pipeline.usual_side)
    if isinstance(pipeline, ObjectProposalPipeline):
        return ProposalRecall().compute(**run(partial(pipeline, top_k=RECALL_AT[-1], batch_size=batch_size)))
    predict = partial(pipeline, threshold=0.0, batch_size=batch_size)
    return label_scores(run(predict, classes=pipeline.classes), pipeline.default_threshold)


def label_scores(entries: Entries, threshold: float) -> dict[str, Any]:
    precision = DetectionPrecision().compute(**entries)
    quality = LabelQuality().compute(**entries, threshold=threshold)
    classes = {name: precision["classes"].get(name, {}) | own for name, own in quality["classes"].items()}
    return precision | quality | {"classes": classes}


def score_file(source: Source, saved: SavedPredictions) -> dict[str, Any]:
    """The recall of boxes that were found before."""
    records = (record.checked() for record in finished(source))
    pairs = [(saved(record.image, record.size_wh or (0, 0), record.id), as_reference(record)) for record in records]
    return ProposalRecall().compute(**_entries(source, pairs))
