"""A few labelled examples, read and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..boxes.detections import CORNERS
from ..common.errors import DataError
from ..data.readers.coco import lists_as_records
from ..data.records import Annotations, Record, numbered
from ..data.sources import Source
from .support import NOT_THIS, ExampleImage, SupportSet


@dataclass
class Examples(Annotations):
    """Checked records, and which are complete. `class_ids` also has the declared classes that have no example."""

    complete: list[bool] = field(default_factory=list)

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
    return Record(str(number), image, "examples", boxes + negatives, labels + [NOT_THIS] * len(negatives))


def _is_one_example(examples: Mapping[str, Any]) -> bool:
    """In FSOD-VFM's lists, which could have a class called "image", every value is a list."""
    return "boxes" in examples or not isinstance(examples.get("image", []), list)


def read_examples(
    examples: str | Path | Source | Mapping[str, Any] | Iterable[Mapping[str, Any]], complete: bool = False
) -> Examples:
    """Every problem names its entry. With `complete`, all that has no box in any of the images is background."""
    origin, listed = "examples", list[Mapping[str, Any]]()
    if isinstance(examples, str | Path | Source):
        source = examples if isinstance(examples, Source) else Source(str(examples))
        given, origin = Annotations(list(source.records()), source.class_ids), source.path
    elif isinstance(examples, Mapping) and not _is_one_example(examples):
        given = lists_as_records(dict(examples), origin, str)
    else:
        listed = [examples] if isinstance(examples, Mapping) else list(examples)
        given = Annotations([_from_python(number, example) for number, example in enumerate(listed, 1)])
    records = [record.checked() for record in given.records]
    for record in records:
        for index, (left, top, right, bottom) in enumerate(record.boxes):
            if right <= left or bottom <= top:
                raise DataError(f"{record.name}: box {index + 1} ('{record.labels[index]}') has no area")
    labels = [name for record in records for name, crowd in zip(record.labels, record.crowd, strict=True) if not crowd]
    completes = [complete or bool(example.get("complete")) for example in listed] or [complete] * len(records)
    if not labels and not any(completes):
        raise DataError(f"{origin}: no example boxes")
    return Examples(records, numbered(given.class_ids, (name for name in labels if name != NOT_THIS)), completes)


def _as_set(given: Any, complete: bool) -> SupportSet:
    given = given.path if isinstance(given, Source) and is_saved_set(given.path) else given
    if is_saved_set(given) or isinstance(given, SupportSet):
        if complete:
            raise DataError("a support set says itself which of its images are complete: give it as the support")
        return given if isinstance(given, SupportSet) else SupportSet.load(given)
    examples = given if isinstance(given, Examples) else read_examples(given, complete)
    pairs = zip(examples.records, examples.complete, strict=True)
    images = [ExampleImage.of(record, whole) for record, whole in pairs if whole or not all(record.crowd)]
    return SupportSet(images, examples.class_ids)


def read_support(examples: Any, labelled: Any = None) -> SupportSet:
    """A set that is not encoded yet, unless it was given so, from examples and completely labelled images."""
    sets = [_as_set(given, complete) for given, complete in ((examples, False), (labelled, True)) if given is not None]
    if not sets:
        raise DataError("no example boxes")
    return sets[0] if len(sets) == 1 else SupportSet.join(sets)
