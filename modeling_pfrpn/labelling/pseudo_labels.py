"""Model-made boxes for a source's images, written as a Parquet source."""

import glob
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from itertools import batched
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
from ..common.processes import Processes
from ..common.written import OutputFile
from ..data.readers.hub import first_row
from ..data.readers.imagefolder import read_table, tables_in
from ..data.readers.listing import Listing
from ..data.records import Record
from ..data.sources import Source
from ..fewshot.segmenter import EncodedImage, Segmenter
from ..images.reading import LoadedImage
from .jobs import Job

Method = Callable[[LoadedImage, EncodedImage], tuple[Tensor, Tensor, Tensor]]
"""Gives corner boxes as fractions of the image, confidences below 1, and mask logits."""

ROWS_PER_GROUP = 100
BOX_WORDS = re.compile(r"(?i)box|annotation|objects|x_?min")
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


@dataclass
class Labeller:
    """`settings` says what made the boxes. It is stored in the file, and work done with others is not reused."""

    segmenter: Segmenter
    method: Method
    settings: dict[str, Any]


def label_image(image: LoadedImage, record: Record, labeller: Labeller) -> dict[str, Any]:
    """The record's own boxes, then the method's boxes that are not among them, as one row without the image."""
    scale, segmenter = torch.tensor(image.size_wh * 2), labeller.segmenter
    encoded = segmenter.encode(image.rgb)
    given = torch.tensor(record.boxes, dtype=torch.float32) / scale
    given_logits = segmenter.masks_for_boxes(encoded, given)[0].cpu()
    boxes, confidence, logits = labeller.method(image, encoded)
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
    return image if isinstance(image, bytes) else Path(image).read_bytes()


def _with_or_without_boxes(source: Source) -> Source:
    """Classification data has no box column. Any other that could hold boxes must be named, or they are lost."""
    if source.resolved_format not in ("hub", "imagefolder") or source.boxes_column != Source.boxes_column:
        return source
    row = (
        first_row(source)
        if source.resolved_format == "hub"
        else read_table(tables_in(Listing(Path(source.path)))[0])[0]
    )
    others = (value for name, value in row.items() if name != source.image_column)
    if any(isinstance(value, list | dict) for value in others) or any(map(BOX_WORDS.search, row)):
        return source
    return replace(source, boxes_column=None)


def pseudo_label(source: Source, output: OutputFile, load: Callable[[], Labeller]) -> int:
    """Write `output`, a Parquet file, and return how many images could not be read."""
    path = output.path
    if path.suffix != ".parquet":
        raise DataError(f"{path}: the output's name must end in .parquet")
    places = (source.path, *glob.glob(source.path))
    if source.resolved_format == "hub" and any(
        path.resolve().is_relative_to(Path(place).resolve()) for place in places
    ):
        raise DataError(f"{path} is, or would become, part of the input; write it elsewhere")
    source = _with_or_without_boxes(source)
    if next(source.records(), None) is None:
        raise DataError(f"{source.path}: no images found")
    with nullcontext() if Processes.join().rank else output.claimed():
        labeller = load()
        with Job(path, [asdict(source), labeller.settings]) as job:
            job.run(source.records(), lambda batch: [label_image(*pair, labeller) for pair in batch], 512)
            if job.processes.rank == 0:
                _write(job.results(source.records()), output, labeller, job.failures)
            return job.failures


def _write(results: Iterator[tuple[Record, Any]], output: OutputFile, labeller: Labeller, failures: int) -> None:
    schema, images, marks = FEATURES.arrow_schema, 0, Counter[bool]()
    schema = schema.with_metadata({**schema.metadata, "model_labelled_by": str(labeller.settings)})
    rows = ({"image": {"bytes": _encoded_image(record.image), "path": None}, **row} for record, row in results)
    with output.creating() as draft:
        with pyarrow.parquet.ParquetWriter(draft, schema) as writer:
            for group in batched(rows, ROWS_PER_GROUP):
                writer.write_table(pyarrow.Table.from_pylist(group, schema))
                images += len(group)
                marks.update(mark for row in group for mark in row["objects"]["model_labelled"])
        if not images:
            raise DataError(f"none of the {failures} images could be read, so {output.path} was not written")
    print(f"pfrpn: {images} images, {marks[True]} model-labelled boxes and {marks[False]} others", file=sys.stderr)
