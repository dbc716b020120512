"""A few labelled examples, read and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..boxes.detections import CORNERS
from ..common.errors import DataError
from ..data.readers.coco import lists_as_records
from ..data.records import NOT_THIS, Annotations, Record, numbered
from ..data.sources import Source
from .support import ExampleImage, SupportSet


@dataclass
class Examples(Annotations):
    """Checked records. `class_ids` also has the declared classes that have no example."""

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


def _from_python(number: int, example: Any, origin: str) -> Record:
    if isinstance(example, Record):
        return example
    try:
        boxes, negatives = (
            [[box[key] for key in CORNERS] if isinstance(box, Mapping) else list(box) for box in example.get(name, ())]
            for name in ("boxes", "negatives")
        )
        image, names = example["image"], example["labels"] if boxes else example.get("labels", ())
        labels = [str(label) for label in names]
        if not example.keys() & {"boxes", "negatives", "complete"}:
            raise KeyError("boxes")
    except (AttributeError, KeyError, TypeError) as error:
        raise DataError(f"example {number} needs an 'image', corner 'boxes' and their 'labels': {error}") from error
    if isinstance(names, str) or len(labels) != len(boxes):
        raise DataError(f"example {number} needs a list with one label for each of its {len(boxes)} boxes")
    complete = bool(example.get("complete")) or None
    return Record(str(number), image, origin, boxes, labels, complete=complete, negatives=negatives)


def _is_one_example(examples: Mapping[str, Any]) -> bool:
    """In FSOD-VFM's lists, which could have a class called "image", every value is a list."""
    return "boxes" in examples or not isinstance(examples.get("image", []), list)


def read_examples(
    examples: str | Path | Source | Mapping[str, Any] | Iterable[Mapping[str, Any] | Record], complete: bool = False
) -> Examples:
    """Every problem names its entry. With `complete`, all that has no box is background, unless an image says not."""
    origin = "labelled images" if complete else "examples"
    if isinstance(examples, str | Path | Source):
        source = examples if isinstance(examples, Source) else Source(str(examples))
        given, origin = Annotations(list(source.records()), source.class_ids), source.path
    elif isinstance(examples, Mapping) and not _is_one_example(examples):
        given = lists_as_records(dict(examples), origin, str)
    else:
        listed = [examples] if isinstance(examples, Mapping) else list(examples)
        given = Annotations([_from_python(number, example, origin) for number, example in enumerate(listed, 1)])
    records = [
        replace(one.with_negatives().checked(), complete=complete if one.complete is None else one.complete)
        for one in given.records
    ]
    for record in records:
        for index, (left, top, right, bottom) in enumerate(record.boxes):
            if right <= left or bottom <= top:
                raise DataError(f"{record.name}: box {index + 1} ('{record.labels[index]}') has no area")
    labels = [name for record in records for name, crowd in zip(record.labels, record.crowd, strict=True) if not crowd]
    if not labels and not any(record.complete for record in records):
        raise DataError(f"{origin}: no example boxes")
    return Examples(records, numbered(given.class_ids, (name for name in labels if name != NOT_THIS)))


def _as_set(given: Any, complete: bool) -> SupportSet:
    given = given.path if isinstance(given, Source) and is_saved_set(given.path) else given
    if is_saved_set(given) or isinstance(given, SupportSet):
        if complete:
            raise DataError("a support set says itself which of its images are complete: give it as the support")
        return given if isinstance(given, SupportSet) else SupportSet.load(given)
    examples = given if isinstance(given, Examples) else read_examples(given, complete)
    images = [ExampleImage.of(record) for record in examples.records if record.complete or not all(record.crowd)]
    return SupportSet(images, examples.class_ids)


def read_support(examples: Any, labelled: Any = None) -> SupportSet:
    """A set that is not encoded yet, unless it was given so, from examples and completely labelled images."""
    sets = [_as_set(given, complete) for given, complete in ((examples, False), (labelled, True)) if given is not None]
    if not sets:
        raise DataError("no example boxes")
    return sets[0] if len(sets) == 1 else SupportSet.join(sets)
