"""From the name that an annotation gives to the image on this machine."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from unicodedata import normalize
from urllib.parse import parse_qs, unquote, urlsplit

from ...common.errors import DataError
from ..description import SourceDescription
from ..splits import USUAL, split_names

IMAGE_FOLDERS = ("images", "JPEGImages", "img", "imgs", "data")
LABEL_FOLDERS = ("annotations", "annotation", "ann", "labels")
_FROM_ELSEWHERE = re.compile(r"/|[A-Za-z]:|\w+://|\.\./|data/")
"""How a name starts that holds the folders of the machine or the server that the tool ran on."""


def tails(name: str) -> Iterator[str]:
    """The name and, if it is from elsewhere, its ends, longest first."""
    name = name.replace("\\", "/")
    yield name
    if _FROM_ELSEWHERE.match(name):
        if "://" in name or "?d=" in name:
            name = parse_qs(urlsplit(name).query).get("d", [unquote(urlsplit(name).path)])[0]
        parts = name.split("/")
        yield from (tail for start in range(len(parts)) if not _FROM_ELSEWHERE.match(tail := "/".join(parts[start:])))
        if "upload" in parts:
            # Label Studio puts eight hexadecimal digits before the name of an uploaded file.
            yield re.sub(r"^[0-9a-f]{8}-", "", unquote(parts[-1]))


class ImageFinder:
    """Tries each of a few folders in turn, and then the folders directly in them."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
        self._names: dict[str, str] = {}

    @classmethod
    def beside(cls, file: Path, source: SourceDescription, *first: Path) -> ImageFinder:
        """For an annotation file, where the usual layouts keep its images."""
        if source.images:
            return cls([Path(source.images)])
        roots = [file.parent]
        roots += [
            Path(os.path.normpath(file.parent / up))
            for up, folder in zip(("..", "../.."), file.absolute().parents, strict=False)
            if folder.name.lower() in LABEL_FOLDERS
        ]
        places = [place for root in roots for place in (root, *(root / name for name in IMAGE_FOLDERS))]
        subsets = [file.stem.removeprefix("instances_"), file.parent.name]
        return cls([*first, *(place / name for place in places for name in subsets if name), *places])

    @cached_property
    def _inner_folders(self) -> list[str]:
        folders = {os.path.normpath(entry) for folder in self.folders for entry in os.scandir(folder) if entry.is_dir()}
        return sorted(folder for folder in folders if not os.path.basename(folder).startswith("."))

    def _search(self, name: str) -> str | None:
        spellings = [form for tail in tails(name) for form in (tail, normalize("NFC", tail), normalize("NFD", tail))]
        for spelling in dict.fromkeys(spellings):
            for folder in self.folders:
                if os.path.isfile(path := os.path.join(folder, spelling)):
                    return path
        for spelling in dict.fromkeys(spellings):
            found = [path for folder in self._inner_folders if os.path.isfile(path := os.path.join(folder, spelling))]
            if len(found) > 1:
                raise DataError(f"'{name}' could be {' or '.join(found[:2])}; set `images` to the right folder")
            if found:
                return found[0]
        return None

    def __call__(self, name: str) -> str:
        """Where the image is; if nowhere, where it was first looked for."""
        path = self._search(name)
        if path is None:
            return os.path.join(self.folders[0] if self.folders else "", name.replace("\\", "/"))
        if (other := self._names.setdefault(path, name)) != name and os.path.dirname(other) != os.path.dirname(name):
            raise DataError(
                f"'{other}' and '{name}' both lead to {path}; set `images` to the folder that they start in"
            )
        return path


def is_usual_folder(name: str) -> bool:
    """Whether layouts give this name to a part of a data set."""
    return name in (*IMAGE_FOLDERS, "default") or name.lower() in LABEL_FOLDERS or bool(split_names(name) & USUAL)
