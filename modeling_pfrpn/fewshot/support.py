"""Encoded examples, and their file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..common.errors import DataError
from ..common.files import atomic
from ..data.records import numbered

FORMAT_VERSION = 1
_HEADER = "pfrpn_support_set"
_TENSORS = ("features", "margins", "background")


def checked_name(path: Path) -> Path:
    if path.suffix != ".safetensors":
        raise DataError(f"{path}: a support set's name must end in .safetensors")
    return path


@dataclass(frozen=True, eq=False)
class SupportSet:
    """Encoded examples. Add two sets to extend one with the other.

    Attributes:
        labels: Each example's class.
        features: (example, channel).
        margins: (example,), the logarithm of how much larger the box's sides are than its mask's.
        background: (region, channel), features of the rest of the examples' images.
        encoding: The checkpoints and settings that made the features.
        declared: The ids that the examples' file gave its classes, also those with no example.
    """

    labels: list[str]
    features: Tensor
    margins: Tensor
    background: Tensor
    encoding: dict[str, Any]
    declared: dict[str, int] = field(default_factory=dict)

    @property
    def class_ids(self) -> dict[str, int]:
        return numbered(self.declared, self.labels)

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
        return SupportSet.join([self, other])

    @classmethod
    def join(cls, sets: Sequence["SupportSet"]) -> "SupportSet":
        """All their examples. Classes keep the first set's ids."""
        for other in sets[1:]:
            other.check_encoding(sets[0].encoding)
        features, margins, background = (torch.cat([getattr(one, name) for one in sets]) for name in _TENSORS)
        labels = [label for one in sets for label in one.labels]
        return cls(labels, features, margins, background, sets[0].encoding, sets[0].declared)

    def save(self, path: str | Path) -> None:
        path = checked_name(Path(path))
        if path.exists():
            SupportSet.load(path)  # Replace only another support set.
        with atomic(path) as draft:
            draft.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        header = {"format_version": FORMAT_VERSION, "labels": self.labels, "encoding": self.encoding}
        tensors = {name: getattr(self, name).contiguous() for name in _TENSORS}
        return save(tensors, {_HEADER: json.dumps(header | {"declared": self.declared})})

    @classmethod
    def load(cls, path: str | Path) -> "SupportSet":
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})[_HEADER])
                if header["format_version"] > FORMAT_VERSION:
                    raise DataError(f"{path} has format {header['format_version']}; upgrade pfrpn to open it")
                features, margins, background = (file.get_tensor(name).clone() for name in _TENSORS)
                return cls(
                    header["labels"], features, margins, background, header["encoding"], header.get("declared", {})
                )
        except (SafetensorError, KeyError) as error:
            raise DataError(f"{path}: not a support set, or a damaged one") from error
