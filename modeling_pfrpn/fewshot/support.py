"""A set of examples, and its file."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..common.errors import DataError
from ..common.files import atomic
from ..data.records import NOT_THIS, Record, numbered
from ..images.reading import load_image

FORMAT_VERSION = 2
LEAST_SIDE, LEAST_BOX = 1024, 128
"""An image is reduced only while its sides, and its boxes', keep so many pixels."""
_HEADER = "pfrpn_support_set"


def checked_name(path: Path) -> Path:
    if path.suffix != ".safetensors":
        raise DataError(f"{path}: a support set's name must end in .safetensors")
    return path


def _png(rgb: Image.Image) -> bytes:
    """The pixels, and nothing else that their file held."""
    file = io.BytesIO()
    Image.frombytes("RGB", rgb.size, rgb.tobytes()).save(file, "PNG", compress_level=1)
    return file.getvalue()


@dataclass(frozen=True, eq=False)
class ExampleImage:
    """An image file's bytes, the size at which it is used, and its corner boxes as fractions."""

    file: bytes = field(repr=False)
    original_wh: tuple[int, int]
    size_wh: tuple[int, int]
    boxes: Tensor
    labels: list[str]
    crowds: Tensor
    # Whether all that has no box is background.
    complete: bool

    @classmethod
    def of(cls, record: Record) -> ExampleImage:
        image, record = record.open()
        on_disk = image.path is not None and Path(image.path).is_file()
        corners = torch.tensor(record.boxes, dtype=torch.float32).view(-1, 4)
        crowd = torch.tensor(record.crowd, dtype=torch.bool)
        room = [min(image.size_wh) / LEAST_SIDE, *((corners[:, 2:] - corners[:, :2]).flatten() / LEAST_BOX).tolist()]
        width, height = (side // max(int(min(room)), 1) for side in image.size_wh)
        boxes = corners / torch.tensor(image.size_wh * 2)
        labels = [label for label, many in zip(record.labels, record.crowd, strict=True) if not many]
        file = Path(str(image.path)).read_bytes() if on_disk else _png(image.rgb)
        return cls(file, image.size_wh, (width, height), boxes[~crowd], labels, boxes[crowd], bool(record.complete))

    @property
    def wanted(self) -> Tensor:
        """Which boxes are not negative examples."""
        return torch.tensor([name != NOT_THIS for name in self.labels], dtype=torch.bool)

    @cached_property
    def digest(self) -> str:
        return f"{hashlib.sha256(self.file).hexdigest()} {self.size_wh}"

    def open(self) -> Image.Image:
        return load_image(self.file).rgb.resize(self.size_wh, Image.Resampling.BOX)


@dataclass(frozen=True)
class Encoded:
    """What a method made of some examples, and the checkpoints and settings that made it."""

    encoding: dict[str, Any]
    tensors: dict[str, Tensor]

    def check(self, encoding: dict[str, Any]) -> None:
        if differences := [
            f"{key} {self.encoding.get(key)!r}, not {value!r}"
            for key, value in encoding.items()
            if self.encoding.get(key) != value
        ]:
            raise DataError(
                f"this support set holds no pixels, and was made with {'; '.join(differences)}. "
                "Use those, or encode the examples again"
            )


@dataclass(eq=False)
class SupportSet:
    """Examples with their pixels. Add two sets to extend one with the other.

    Attributes:
        declared: The ids that the examples' file gave its classes, also those with no example.
        encoded: What the last pipeline made of `images`. One with other checkpoints or settings makes its own.
        bare_labels, bare: The examples of format 1, which has their features and no pixels.
    """

    images: list[ExampleImage]
    declared: dict[str, int] = field(default_factory=dict)
    encoded: Encoded | None = None
    bare_labels: list[str] = field(default_factory=list)
    bare: Encoded | None = None

    @property
    def labels(self) -> list[str]:
        """Each example's class, without the negative ones."""
        return self.bare_labels + [label for image in self.images for label in image.labels if label != NOT_THIS]

    @property
    def class_ids(self) -> dict[str, int]:
        return numbered(self.declared, self.labels)

    @property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.labels))

    def __add__(self, other: SupportSet) -> SupportSet:
        return SupportSet.join([self, other])

    @classmethod
    def join(cls, sets: Sequence[SupportSet]) -> SupportSet:
        """All their examples. Classes keep the first set's ids."""
        images, labels = [image for one in sets for image in one.images], [n for one in sets for n in one.bare_labels]
        parts, bare = [one.bare for one in sets if one.bare], None
        for part in parts:
            part.check(parts[0].encoding)
        if parts:
            tensors = {name: torch.cat([part.tensors[name] for part in parts]) for name in parts[0].tensors}
            bare = Encoded(parts[0].encoding, tensors)
        declared = numbered(sets[0].class_ids, (name for one in sets for name in one.class_ids))
        return cls(images, declared, None, labels, bare)

    def save(self, path: str | Path) -> None:
        path = checked_name(Path(path))
        if path.exists():
            SupportSet.load(path)  # Replace only another support set.
        with atomic(path) as draft:
            draft.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        header: dict[str, Any] = {"format_version": FORMAT_VERSION, "declared": self.declared, "images": []}
        header["labels"], tensors = self.bare_labels, dict[str, Tensor]()
        for key, prefix, part in (("encoding", "", self.bare), ("encoded_by", "encoded.", self.encoded)):
            header[key] = part and part.encoding
            tensors |= {
                prefix + name: value.clone().contiguous() for name, value in (part.tensors if part else {}).items()
            }
        for index, image in enumerate(self.images):
            tensors[f"image.{index}"] = torch.frombuffer(bytearray(_png(image.open())), dtype=torch.uint8)
            fields = {name: getattr(image, name) for name in ("original_wh", "size_wh", "labels", "complete")}
            header["images"].append(fields | {"boxes": image.boxes.tolist(), "crowds": image.crowds.tolist()})
        return save(tensors, {_HEADER: json.dumps(header)})

    @classmethod
    def load(cls, path: str | Path) -> SupportSet:
        try:
            with safe_open(path, "pt") as file:
                header = json.loads((file.metadata() or {})[_HEADER])
                if header["format_version"] > FORMAT_VERSION:
                    raise DataError(f"{path} has format {header['format_version']}; upgrade pfrpn to open it")
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            images = [
                ExampleImage(
                    tensors.pop(f"image.{index}").numpy().tobytes(),
                    **entry
                    | {name: tuple(entry[name]) for name in ("original_wh", "size_wh")}
                    | {name: torch.tensor(entry[name]).view(-1, 4) for name in ("boxes", "crowds")},
                )
                for index, entry in enumerate(header.get("images", []))
            ]
            made = {name.removeprefix("encoded."): tensors.pop(name) for name in list(tensors) if "." in name}
            encoded = Encoded(header["encoded_by"], made) if made else None
            bare = Encoded(header["encoding"], tensors) if header["labels"] else None
            return cls(images, header.get("declared", {}), encoded, header["labels"], bare)
        except (SafetensorError, KeyError) as error:
            raise DataError(f"{path}: not a support set, or a damaged one") from error
