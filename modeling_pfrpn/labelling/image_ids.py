"""The ids that a COCO file gives to a job's images."""

from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from ..common.errors import DataError
from ..common.settings import read_json
from ..data.readers.coco import is_coco
from ..data.readers.entries import naming
from ..data.readers.finder import tails


def image_ids(file: Path, images: dict[str, Path]) -> dict[str, Any]:
    """By their names in the job, those images that the file lists. Each of its entries must lead to one of its own."""
    if not is_coco(content := read_json(file)):
        raise DataError(f"{file}: not a COCO file")
    namesakes, ids = defaultdict(list), dict[str, Any]()
    for name, path in images.items():
        namesakes[path.name].append(name)
    for number, entry in enumerate(content["images"], 1):
        with naming(f"{file}: entry {number} of images"):
            ends = [PurePosixPath(tail).parts for tail in tails(entry["file_name"])]
            fits = (
                [name for name in namesakes[end[-1]] if images[name].absolute().parts[-len(end) :] == end]
                for end in ends
            )
            found = next(filter(None, fits), namesakes[ends[0][-1]])
            found = [name for name in found if name == entry["file_name"]] or found
            if len(found) != 1 or found[0] in ids:
                raise ValueError(f"'{entry['file_name']}' is {'ambiguous' if found else 'not'} among the images")
            ids[found[0]] = entry["id"]
    return ids
