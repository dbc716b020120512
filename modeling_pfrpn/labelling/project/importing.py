"""The labels that another tool left in a folder, as a project's."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from ...boxes.detections import CORNERS, Result
from ...common.errors import DataError
from ...common.files import relative_path
from ...data.records import NOT_THIS, Record, numbered
from ...data.sources import Source
from ...data.splits import USUAL
from .labels import Box, Labels


def _of_all_splits(source: Source) -> Iterator[Record]:
    yield from source.records()
    for split in sorted(USUAL - {"train"}):
        with suppress(DataError):
            yield from replace(source, split=split).records()


def with_imported(labels: Labels, root: Path, source: Source) -> tuple[Labels, dict[str, list[Result]]]:
    """The labels, with the source's for each image that has none. A model's boxes come apart, as suggestions."""
    if source.resolved_format in ("images", "hub"):
        return labels, {}
    named = {relative_path(one.image, root): one for one in _of_all_splits(source) if isinstance(one.image, str | Path)}
    records = {name: one for name, one in named.items() if name in labels.images and not labels.images[name].size_wh}
    names = [
        *source.classes,
        *(label for record in records.values() for label in record.labels or ["object"][: len(record.boxes)]),
    ]
    if labels.last_class_id:
        ids = numbered(labels.class_ids | {NOT_THIS: labels.last_class_id}, names)
    else:
        ids = numbered(source.class_ids, names)
    images, suggested, box_ids = dict(labels.images), {}, count(labels.last_box_id + 1)
    for name, given in records.items():
        record, boxes, rejected, guesses = given.with_negatives().checked(), [], [], []
        for index, (corners, label) in enumerate(zip(record.boxes.round(3).tolist(), record.labels, strict=True)):
            if label == NOT_THIS:
                rejected.append(tuple(corners))
            elif record.model_labelled[index]:
                box = dict(zip(CORNERS, corners, strict=True))
                guesses.append({"score": record.confidence[index], "label": label, "box": box})
            elif corners[2] > corners[0] and corners[3] > corners[1]:
                boxes.append(Box(tuple(corners), ids[label], "imported", next(box_ids), record.crowd[index]))
        suggested[name] = guesses
        if boxes or rejected or not guesses:
            said: dict[str, Any] = {"boxes": tuple(boxes), "rejected": tuple(rejected), "size_wh": record.size_wh}
            images[name] = replace(images[name], **said, complete=False if guesses else record.complete)
    classes = {number: name for name, number in ids.items() if name != NOT_THIS}
    last = max([labels.last_class_id, *ids.values()])
    return replace(labels, classes=classes, images=images, last_class_id=last, last_box_id=next(box_ids) - 1), suggested
