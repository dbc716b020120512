"""A few labelled examples, read and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..boxes.detections import CORNERS
from ..common.errors import DataError
from ..data.readers.coco import lists_as_records
from ..data.records import Annotations, Record, numbered
from ..data.sources import Source


@dataclass
class Examples(Annotations):
    """Checked records. `class_ids` also has the classes that are declared but have no example."""

    @property
    def files(self) -> list[Path]:
        """The annotation files and images that they came from."""
        parts = (part for record in self.records for part in (record.origin, record.image))
        return [
            path
            for path in dict.fromkeys(Path(part) for part in parts if isinstance(part, str | Path))
            if path.exists()
        ]


def is_saved_set(examples: Any) -> bool:
    return isinstance(examples, str | Path) and Path(examples).suffix == ".safetensors"


def _from_python(number: int, example: Any) -> Record:
    try:
        boxes = [[box[key] for key in CORNERS] if isinstance(box, Mapping) else list(box) for box in example["boxes"]]
        record = Record(str(number), example["image"], "examples", boxes, [str(label) for label in example["labels"]])
    except (KeyError, TypeError) as error:
        raise DataError(f"example {number} needs an 'image', corner 'boxes' and their 'labels': {error}") from error
    if isinstance(example["labels"], str) or len(record.labels) != len(boxes):
        raise DataError(f"example {number} needs a list with one label for each of its {len(boxes)} boxes")
    return record


def read_examples(examples: str | Path | Source | Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> Examples:
    """Every problem names its entry."""
    origin = "examples"
    if isinstance(examples, str | Path | Source):
        source = examples if isinstance(examples, Source) else Source(str(examples))
        given, origin = Annotations(list(source.records()), source.class_ids), source.path
    elif isinstance(examples, Mapping) and "boxes" not in examples:
        given = lists_as_records(dict(examples), origin, str)
    else:
        listed = [examples] if isinstance(examples, Mapping) else examples
        given = Annotations([_from_python(number, example) for number, example in enumerate(listed, 1)])
    records = [record.checked() for record in given.records]
    for record in records:
        for index, (left, top, right, bottom) in enumerate(record.boxes):
            if right <= left or bottom <= top:
                raise DataError(f"{record.name}: box {index + 1} ('{record.labels[index]}') has no area")
    labels = [
        label for record in records for label, crowd in zip(record.labels, record.crowd, strict=True) if not crowd
    ]
    if not labels:
        raise DataError(f"{origin}: no example boxes")
    return Examples(records, numbered(given.class_ids, labels))
