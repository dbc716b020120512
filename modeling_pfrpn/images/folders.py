"""Finding the images in files and folders."""

import os
from collections.abc import Iterable
from pathlib import Path
from unicodedata import normalize

from ..common.errors import DataError
from .reading import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES


def images_under(folder: Path) -> list[Path]:
    """Every image below `folder`, sorted, hidden ones aside.

    Videos and the like are listed too, so that the loader names them instead of their being passed over.
    """
    found = []
    suffixes = IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES.keys()
    visited = {folder.resolve()}

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in visited]
        visited.update(targets)
        found += [Path(parent, n) for n in names if os.path.splitext(n)[1].lower() in suffixes and n[0] != "."]
    return sorted(found)


class ImageFinder:
    """Finds the image that an annotation names, trying each of a few folders in turn."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = [str(folder) for folder in folders if folder.is_dir()]

    def __call__(self, name: str) -> str:
        """Where the image is; if nowhere, where it was first looked for."""
        name = name.replace("\\", "/")
        # An absolute path is from the machine that the tool ran on, and only its end may still hold.
        parts = name.split("/")
        starts = range(len(parts) if name.startswith("/") or parts[0].endswith(":") else 1)
        for tail in ("/".join(parts[start:]) for start in starts):
            for spelling in dict.fromkeys((tail, normalize("NFC", tail), normalize("NFD", tail))):
                for folder in self.folders:
                    if os.path.isfile(path := os.path.join(folder, spelling)):
                        return path
        return os.path.join(self.folders[0] if self.folders else "", name)
