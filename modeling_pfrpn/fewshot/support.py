"""A few labelled examples: reading them, and keeping them once they are encoded."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..boxes.detections import CORNERS
from ..common.errors import DataError
from ..common.files import atomic
from ..data.records import Record
from ..data.sources import Source

FORMAT_VERSION = 1
_HEADER = "pfrpn_support_set"
_TENSORS = ("features", "margins", "background")


@dataclass(frozen=True, eq=False)
class SupportSet:
    """Encoded examples. Add two sets to extend one with the other.

    Attributes:
        labels: Each example's class.
        features: (example, channel).
        margins: (example,), the logarithm of how much larger the box's sides are than its mask's.
        background: (region, channel), features of the rest of the examples' images.
        encoding: The checkpoints and settings that made the features.
    """

    labels: list[str]
    features: Tensor
    margins: Tensor
    background: Tensor
    encoding: dict[str, Any]

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.labels))

    def check_encoding(self, encoding: dict[str, Any]) -> None:
        if differences := [
            f"{key} {self.encoding.get(key)!r}, not {value!r}"
            for key, value in encoding.items()
            if self.encoding.get(key) != value
        ]:
            raise DataError(
                f"this support set was made with {'; '.join(differences)}. Use those, or encode the examples again"
            )

    def __add__(self, other: "SupportSet") -> "SupportSet":
        other.check_encoding(self.encoding)
        features, margins, background = (torch.cat([getattr(self, name), getattr(other, name)]) for name in _TENSORS)
        return SupportSet(self.labels + other.labels, features, margins, background, self.encoding)

    def save(self, path: str | Path) -> None:
        path = Path(path)
        if path.suffix != ".safetensors":
            raise DataError(f"{path}: a support set's name must end in .safetensors")
        if path.exists():
            SupportSet.load(path)  # Replace only another support set.
        header = {"format_version": FORMAT_VERSION, "labels": self.labels, "encoding": self.encoding}
        with atomic(path) as draft:
            save_file(
                {name: getattr(self, name).contiguous() for name in _TENSORS}, draft, {_HEADER: json.dumps(header)}
            )

    @classmethod
    def load(cls, path: str | Path) -> "SupportSet":
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})[_HEADER])
                if header["format_version"] > FORMAT_VERSION:
                    raise DataError(f"{path} has format {header['format_version']}; upgrade pfrpn to open it")
                features, margins, background = (file.get_tensor(name).clone() for name in _TENSORS)
                return cls(header["labels"], features, margins, background, header["encoding"])
        except (SafetensorError, KeyError) as error:
            raise DataError(f"{path}: not a support set, or a damaged one") from error


def is_saved_set(examples: Any) -> bool:
    return isinstance(examples, str | Path) and Path(examples).suffix == ".safetensors"


def support_files(path: Path) -> list[Any]:
    """The file, and each annotation file and image that it leads to."""
    if not path.exists():
        raise DataError(f"{path}: no such file or folder")
    records = [] if is_saved_set(path) else Source(str(path)).records()
    named = (part for record in records for part in (record.origin, record.image) if isinstance(part, str | Path))
    return list(dict.fromkeys([path, *(Path(name) for name in named if Path(name).exists())]))


def _from_python(number: int, example: Any) -> Record:
    try:
        boxes = [[box[key] for key in CORNERS] if isinstance(box, Mapping) else list(box) for box in example["boxes"]]
        record = Record(str(number), example["image"], "examples", boxes, [str(label) for label in example["labels"]])
    except (KeyError, TypeError) as error:
        raise DataError(f"example {number} needs an 'image', corner 'boxes' and their 'labels': {error}") from error
    if isinstance(example["labels"], str) or len(record.labels) != len(boxes):
        raise DataError(f"example {number} needs a list with one label for each of its {len(boxes)} boxes")
    return record


def read_examples(examples: str | Path | Source | Mapping[str, Any] | Iterable[Mapping[str, Any]]) -> list[Record]:
    """Checked records. Every problem names its entry."""
    declared: list[str] = []
    if isinstance(examples, str | Path | Source):
        source = examples if isinstance(examples, Source) else Source(str(examples))
        records, declared, origin = list(source.records()), source.classes, source.path
    elif isinstance(examples, Mapping) and "boxes" not in examples:
        from ..data.readers.coco import read_lists

        origin = "examples"
        records, declared = read_lists(dict(examples), origin, str)
    else:
        listed = [examples] if isinstance(examples, Mapping) else examples
        records, origin = [_from_python(number, example) for number, example in enumerate(listed, 1)], "examples"
    checked = []
    for record in records:
        checked.append(record := record.checked())
        for index, (left, top, right, bottom) in enumerate(record.boxes):
            if right <= left or bottom <= top:
                raise DataError(f"{record.name}: box {index + 1} ('{record.labels[index]}') has no area")
    present = {
        label for record in checked for label, crowd in zip(record.labels, record.crowd, strict=True) if not crowd
    }
    if empty := [name for name in declared if name not in present]:
        raise DataError(f"{origin}: no example box for {', '.join(map(repr, empty))}; add one, or remove the class")
    if not present:
        raise DataError(f"{origin}: no example boxes")
    return checked
