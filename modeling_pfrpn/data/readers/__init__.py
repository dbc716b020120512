"""One reader a file format. Each gives the records, and the class names that the files declare."""

from collections.abc import Callable
from pathlib import Path

from ...images.folders import images_under
from ..records import Record
from ..sources import Source
from .coco import read_coco_or_lists
from .voc import read_voc
from .yolo import read_yolo


def read_images(source: Source) -> tuple[list[Record], list[str]]:
    root = Path(source.path)
    return [Record(path.relative_to(root).as_posix(), path, source.path) for path in images_under(root)], []


READERS: dict[str, Callable[[Source], tuple[list[Record], list[str]]]] = {
    "json": read_coco_or_lists,
    "yolo": read_yolo,
    "voc": read_voc,
    "images": read_images,
}
