"""One description of labelled images, for training, evaluation and few-shot supports alike."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from ..common.errors import DataError
from ..common.settings import validated
from .records import Record

Format = Literal["auto", "hub", "json", "yolo", "voc", "images"]


@dataclass
class Source:
    """Where the images are and how their boxes are written. `docs/data.md` describes each field."""

    path: str
    format: Format = "auto"
    split: str | None = None
    images: str | None = None
    fraction: float = 1.0
    seed: int = 0
    # For Hub data sets and Parquet files, which do not say how they are laid out.
    name: str | None = None
    image_column: str = "image"
    id_column: str = "image_id"
    boxes_column: str | None = "objects.bbox"
    category_column: str = "objects.category"
    crowd_column: str = "objects.iscrowd"
    box_format: Literal["xywh", "xyxy", "cxcywh"] = "xywh"
    normalized: bool = False

    def __post_init__(self) -> None:
        self.path = str(self.path)
        if not 0 < self.fraction <= 1:
            raise DataError(f"{self.path}: fraction must be above 0 and at most 1, not {self.fraction}")

    @cached_property
    def resolved_format(self) -> Format:
        path = Path(self.path)
        if self.format != "auto":
            return self.format
        if path.suffix.lower() == ".json":
            return "json"
        if path.suffix.lower() in (".yaml", ".yml"):
            return "yolo"
        if not path.is_dir():
            return "hub"
        if (
            (path / "data.yaml").exists()
            or (path / "classes.txt").exists()
            or any((folder / "labels").is_dir() for folder in (path, path / "train"))
        ):
            return "yolo"
        if (path / "Annotations").is_dir() or any(path.glob("*.xml")):
            return "voc"
        if any(path.glob("*.parquet")) or any(path.glob("*/*.parquet")):
            return "hub"
        return "json" if any(path.glob("*.coco.json")) or any(path.glob("*/*.coco.json")) else "images"

    @cached_property
    def _annotations(self) -> tuple[list[Record], list[str]]:
        from .readers import READERS

        if not Path(self.path).exists():
            raise DataError(f"{self.path}: no such file or folder")
        return READERS[self.resolved_format](self)

    @cached_property
    def state(self) -> list[tuple[str, int]]:
        path = Path(self.path)
        return [
            (file.name, file.stat().st_size) for file in (sorted(path.rglob("*.parquet")) if path.is_dir() else [path])
        ]

    @property
    def classes(self) -> list[str]:
        """The class names that the annotations declare, used or not. A stream declares none."""
        return [] if self.resolved_format == "hub" else self._annotations[1]

    def records(self, shuffle_seed: int | None = None) -> Iterator[Record]:
        """One pass over the chosen fraction, which depends only on `seed` and each image's id."""
        records: Iterator[Record]
        if self.resolved_format == "hub":
            from .readers.hub import stream_records

            records = stream_records(self, shuffle_seed)
        else:
            listed = self._annotations[0]
            records = iter(listed if shuffle_seed is None else random.Random(shuffle_seed).sample(listed, len(listed)))
        return records if self.fraction == 1 else filter(self._is_chosen, records)

    def _is_chosen(self, record: Record) -> bool:
        digest = hashlib.sha256(f"{self.seed} {record.id}".encode(errors="surrogateescape")).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.fraction


def describe_source(path: str, fields: Sequence[str] = ()) -> Source:
    """A source from the command line, where `fields` are written `name=value`."""
    pairs = (field.partition("=") for field in fields)
    return validated(
        Source, {"path": path} | {name: None if value == "null" else value for name, _, value in pairs}, "--set"
    )
