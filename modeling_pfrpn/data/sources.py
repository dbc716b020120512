"""One description of labelled images, for training, evaluation and few-shot supports alike."""

import hashlib
import os
import random
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow.parquet

from ..common.digests import fingerprint
from ..common.errors import DataError
from ..common.settings import validated
from .description import Format, SourceDescription
from .readers.choice import find_format, read_annotations
from .readers.hub import declared_classes, parquet_files, stream_records
from .readers.listing import PROJECT_FILE, Listing
from .records import Annotations, Record


@dataclass
class Source(SourceDescription):
    """Labelled images in any of the formats in `docs/data.md`."""

    @cached_property
    def _listing(self) -> Listing:
        if not Path(self.path).exists():
            raise DataError(f"{self.path}: no such file or folder")
        project = Path(self.path, PROJECT_FILE)
        return Listing(project if self.format == "auto" and os.path.isfile(project) else Path(self.path))

    @cached_property
    def resolved_format(self) -> Format:
        if self.format != "auto":
            return self.format
        names_a_file = Path(self.path).suffix.lower() in (".json", ".jsonl", ".yaml", ".yml", ".xml")
        return find_format(self._listing) if names_a_file or os.path.exists(self.path) else "hub"

    @cached_property
    def _annotations(self) -> Annotations:
        return read_annotations(self, self._listing, self.resolved_format)

    @property
    def class_ids(self) -> dict[str, int]:
        """The classes that the annotations declare, used or not, with their ids. All but COCO count from 1."""
        if self.resolved_format == "hub":
            return {name: number for number, name in enumerate(declared_classes(self), 1)}
        return self._annotations.class_ids

    @property
    def classes(self) -> list[str]:
        return list(self.class_ids)

    def records(self, shuffle_seed: int | None = None) -> Iterator[Record]:
        """One pass over the chosen fraction, which depends only on `seed` and each image's id."""
        records: Iterator[Record]
        if self.resolved_format == "hub":
            records = stream_records(self, shuffle_seed)
        else:
            records = in_order(self._annotations.records, shuffle_seed)
        return records if self.fraction == 1 else filter(self._is_chosen, records)

    def _is_chosen(self, record: Record) -> bool:
        digest = hashlib.sha256(f"{self.seed} {record.id}".encode(errors="surrogateescape")).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.fraction

    @cached_property
    def state(self) -> str:
        """A digest of all labels and of a sample of each image file. Moving or copying the data leaves it the same.

        What is streamed from elsewhere cannot be checked.
        """
        if self.resolved_format == "hub":
            return fingerprint([[_sample(file), self._label_digest(file)] for file in parquet_files(self)])
        return fingerprint([_stated(record) for record in self.records()])

    def _label_digest(self, file: Path) -> int:
        digest = 0
        with pyarrow.parquet.ParquetFile(file) as table:
            columns = [name for name in table.schema_arrow.names if name != self.image_column]
            for batch in table.iter_batches(columns=columns):
                digest = zlib.crc32(batch.serialize(), digest)
        return digest


def in_order(records: list[Record], shuffle_seed: int | None) -> Iterator[Record]:
    return iter(records if shuffle_seed is None else random.Random(shuffle_seed).sample(records, len(records)))


def _stated(record: Record) -> dict[str, Any]:
    """Runs store a digest of this, so fields that most sources lack count only where they are given."""
    fields = vars(record) | {"origin": None, "image": _sample(record.image)}
    return {
        name: value
        for name, value in fields.items()
        if name not in ("complete", "negatives") or value not in (None, ())
    }


def _sample(image: Any) -> tuple[int, int] | None:
    """A file's size, and a checksum of its middle."""
    if isinstance(image, bytes):
        return len(image), zlib.crc32(image)
    if not isinstance(image, str | os.PathLike) or not os.path.isfile(image):
        return None
    with open(image, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size // 2 - 2048))
        return size, zlib.crc32(file.read(4096))


def describe_source(path: str | Path, fields: Sequence[str] = ()) -> Source:
    """A source from the command line, where `fields` are written `name=value`."""
    pairs = (field.partition("=") for field in fields)
    return validated(
        Source, {"path": str(path)} | {name: None if value == "null" else value for name, _, value in pairs}, "--set"
    )
