"""Model-made boxes for a source's images, written as a Parquet source."""

import glob
import io
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import datasets
import pyarrow
import pyarrow.parquet
import torch
from torch import Tensor
from torchvision.ops import box_iou

from ..boxes.masks import encode_mask
from ..common.errors import DataError
from ..common.files import atomic
from ..common.streams import batched
from ..data.readers.hub import has_column
from ..data.records import Record
from ..data.sources import Source
from ..fewshot.segmenter import EncodedImage, Segmenter
from ..images.reading import LoadedImage, load_image
from .jobs import Job

Method = Callable[[LoadedImage, EncodedImage], tuple[Tensor, Tensor, Tensor]]
"""Gives corner boxes as fractions of the image, confidences below 1, and mask logits."""

ROWS_PER_GROUP = 100
SMALLEST_MASKED_SIDE = 0.06
FEATURES = datasets.Features(
    image=datasets.Image(),
    image_id=datasets.Value("string"),
    width=datasets.Value("int32"),
    height=datasets.Value("int32"),
    objects={
        "bbox": datasets.List(datasets.List(datasets.Value("float32"), length=4)),
        "category": datasets.List(datasets.Value("string")),
        "iscrowd": datasets.List(datasets.Value("bool")),
        "model_labelled": datasets.List(datasets.Value("bool")),
        "confidence": datasets.List(datasets.Value("float32")),
        "mask": datasets.List({"size": datasets.List(datasets.Value("int32")), "counts": datasets.Value("string")}),
    },
)


def label_image(image: LoadedImage, record: Record, segmenter: Segmenter, method: Method) -> dict[str, Any]:
    """The record's own boxes, then the method's boxes that are not among them, as one row without the image."""
    scale = torch.tensor(image.size_wh * 2)
    encoded = segmenter.encode(image.rgb)
    given = torch.tensor(record.boxes, dtype=torch.float32) / scale
    given_logits = segmenter.masks_for_boxes(encoded, given)[0].cpu()
    boxes, confidence, logits = method(image, encoded)
    new = (box_iou(boxes, given) < 0.5).all(1)
    boxes, confidence, logits = torch.cat([given, boxes[new]]), confidence[new], torch.cat([given_logits, logits[new]])

    # A mask inside a larger one is more often a part than an object.
    masks = (logits > 0).flatten(1).float()
    area = masks.sum(1)
    part = ((masks @ masks.T > 0.8 * area[:, None]) & (area > 1.2 * area[:, None])).any(1)[len(given) :]
    confidence = torch.where(part, confidence / 2, confidence).clamp(max=0.99)
    whole = torch.cat([torch.ones(len(given), dtype=torch.bool), ~part])
    masked = whole & ((boxes[:, 2:] - boxes[:, :2]).amin(1) > SMALLEST_MASKED_SIDE)
    mask_size = tuple(max(1, round(side * min(1, 640 / max(image.size_wh)))) for side in image.size_wh)
    objects = {
        "bbox": (torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1) * scale).tolist(),
        "category": record.labels + ["object"] * len(part),
        "iscrowd": record.crowd + [False] * len(part),
        "model_labelled": record.model_labelled + [True] * len(part),
        "confidence": record.confidence + confidence.tolist(),
        "mask": [encode_mask(mask, mask_size) if keep else None for mask, keep in zip(logits, masked, strict=True)],
    }
    return {"image_id": record.id, "width": image.size_wh[0], "height": image.size_wh[1], "objects": objects}


def _encoded_image(image: Any) -> bytes:
    if isinstance(image, bytes | str | Path):
        return image if isinstance(image, bytes) else Path(image).read_bytes()
    buffer = io.BytesIO()
    load_image(image).rgb.save(buffer, "PNG")
    return buffer.getvalue()


def pseudo_label(source: Source, output: Path, segmenter: Segmenter, method: Method, labeller: dict[str, Any]) -> int:
    """Write `output`, a Parquet file, and return how many images could not be read.

    `labeller` says what made the boxes. It is stored in the file, and work done with another is not reused.
    """
    if output.suffix != ".parquet":
        raise DataError(f"{output}: the output's name must end in .parquet")
    if output.exists() and b"model_labelled_by" not in (pyarrow.parquet.read_schema(output).metadata or {}):
        raise DataError(f"{output} exists and was not written by pseudo-label; choose another name")
    if source.resolved_format == "hub" and any(
        output.resolve().is_relative_to(Path(place).resolve()) for place in (source.path, *glob.glob(source.path))
    ):
        raise DataError(f"{output} is, or would become, part of the input; write it elsewhere")
    if (
        source.resolved_format == "hub"
        and source.boxes_column == Source.boxes_column
        and not has_column(source, "objects")
    ):
        source = replace(source, boxes_column=None)  # Classification data.
    with Job(output, [asdict(source), labeller]) as job:
        job.run(source.records(), lambda batch: [label_image(*pair, segmenter, method) for pair in batch], 512)
        if job.processes.rank == 0:

            def rows() -> Iterator[dict[str, Any]]:
                for record in source.records():
                    if row := job.result(record):
                        yield {"image": {"bytes": _encoded_image(record.image), "path": None}, **row}

            schema = FEATURES.arrow_schema
            schema = schema.with_metadata({**schema.metadata, "model_labelled_by": str(labeller)})
            with atomic(output) as draft, pyarrow.parquet.ParquetWriter(draft, schema) as writer:
                for group in batched(rows(), ROWS_PER_GROUP):
                    writer.write_table(pyarrow.Table.from_pylist(group, schema))
        return job.failures
