"""What a source's folder holds. It is walked once, for choosing the reader and for reading."""

import re
from functools import cached_property
from pathlib import Path

from ...common.errors import DataError
from ...images.folders import files_under, is_image

PROJECT_FILE = "pfrpn-labels.json"
"""Where the page keeps a folder's labels. It includes, and may correct, any others that the folder has."""
ANNOTATION_SUFFIXES = {".json", ".jsonl", ".ndjson", ".geojson", ".xml", ".txt", ".csv", ".tsv", ".xlsx", ".yaml"}
ANNOTATION_SUFFIXES |= {".yml", ".mat", ".tfrecord", ".record", ".roi", ".parquet", ".names"}
_PROSE = re.compile(r"(?i)(readme|licen[cs]e|copying|sources?|credits|notice)\b.*|.*\.aux\.xml")


class Listing:
    """`file` is the source's path if that is a file, and `root` the folder that it is or is in."""

    def __init__(self, path: Path) -> None:
        self.file = None if path.is_dir() else path
        self.root = path.parent if self.file else path

    @cached_property
    def files(self) -> list[Path]:
        return files_under(self.root)

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self.files if is_image(file)]

    @cached_property
    def annotation_files(self) -> list[Path]:
        """The files that could hold boxes."""
        files = [self.file] if self.file else self.files
        return [
            file for file in files if file.suffix.lower() in ANNOTATION_SUFFIXES and not _PROSE.fullmatch(file.name)
        ]

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.annotation_files if file.suffix.lower() in suffixes]

    def not_understood(self) -> DataError:
        names = [file.relative_to(self.root).as_posix() for file in self.annotation_files]
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        return DataError(
            f"{self.root}: no annotations that are understood among {listed or 'its files'}. "
            "If the images have no objects or no labels, set format=images"
        )
