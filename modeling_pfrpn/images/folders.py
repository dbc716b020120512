"""Finding the files and images in folders."""

import os
from pathlib import Path

from ..common.errors import DataError
from ..common.written import FOLDER_LIST, WrittenFiles
from .reading import IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES


def files_under(folder: Path) -> list[Path]:
    """Every file below `folder`, sorted, hidden ones aside."""
    found, visited = [], {folder.resolve()}

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in visited]
        visited.update(targets)
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(found)


def is_image(path: Path) -> bool:
    """Videos and the like count too, so that the loader names them instead of their being passed over."""
    return (suffix := path.suffix.lower()) in IMAGE_SUFFIXES or suffix in UNSUPPORTED_SUFFIXES


def images_under(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if is_image(path)]


def without_outputs(images: list[Path], folder: Path | None) -> list[Path]:
    """The images without what pfrpn made: drawings, crops, and copies of the other images.

    Its lists are looked for up to `folder`, or else beside the images. If there is nothing else, they were meant.
    """
    made, places = set(), {image.parent for image in images}
    places |= {parent for place in places for parent in place.parents if folder and parent.is_relative_to(folder)}
    entries = [(place, entry) for place in places for entry in WrittenFiles(place / FOLDER_LIST).entries.values()]
    given = {os.path.abspath(image) for image in images} if entries else set()
    for place, entry in entries:
        needed = entry.owner.startswith("copy") and os.path.abspath(place / entry.source) not in given
        if not needed and (file := place / entry.file).is_file() and entry.size in (None, file.stat().st_size):
            made.add(file)
    return [image for image in images if image not in made] or images
