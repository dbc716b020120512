"""Running a pipeline over a labelled source and scoring it."""

from collections.abc import Callable, Collection
from functools import partial
from itertools import islice
from typing import Any

from tqdm import tqdm

from ..common.errors import DataError
from ..common.processes import Processes
from ..common.streams import batched
from ..data.records import Record
from ..data.sources import Source
from ..proposal.image_pipeline import ImagePipeline
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from .metrics import RECALL_AT, DetectionPrecision, ProposalRecall

Results = list[dict[str, Any]]


def as_prediction(results: Results) -> dict[str, Any]:
    """A pipeline's result for one image, in the metrics' form."""
    return {
        "boxes": [list(result["box"].values()) for result in results],
        "scores": [result["score"] for result in results],
        "labels": [result["label"] for result in results],
    }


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


def predict_source(
    source: Source,
    predict: Callable[[list[Any]], list[Results]],
    processes: Processes,
    batch_size: int = 1,
    classes: Collection[str] | None = None,
) -> dict[str, Results]:
    """`predictions` and `references` for the whole source, in its order, however many processes share the work."""
    share = islice(enumerate(source.records()), processes.rank, None, processes.count)
    rows = []
    for batch in batched(
        tqdm(share, source.path, unit="image", leave=False, disable=True if processes.rank else None), batch_size
    ):
        references = [as_reference(record.checked(), classes) for _, record in batch]
        results = predict([record.image for _, record in batch])
        rows += [
            (index, as_prediction(found), truth)
            for (index, _), found, truth in zip(batch, results, references, strict=True)
        ]
    rows = sorted((row for part in processes.gather(rows) for row in part), key=lambda row: row[0])
    if not any(truth["boxes"] for _, _, truth in rows):
        raise DataError(f"{source.path}: no labelled boxes to score against")
    return {"predictions": [found for _, found, _ in rows], "references": [truth for _, _, truth in rows]}


def score_source(source: Source, pipeline: ImagePipeline, processes: Processes, batch_size: int = 1) -> dict[str, Any]:
    """Recall for a proposal pipeline; precision on its support set's classes for a few-shot one."""
    if isinstance(pipeline, ObjectProposalPipeline):
        predict = partial(pipeline, top_k=RECALL_AT[-1], batch_size=batch_size)
        return ProposalRecall().compute(**predict_source(source, predict, processes, batch_size))
    predict = partial(pipeline, threshold=0.0, batch_size=batch_size)
    return DetectionPrecision().compute(
        **predict_source(source, predict, processes, batch_size, pipeline.support.classes)
    )
