"""The fields of a source, which is all that its readers know of it."""

from dataclasses import dataclass
from typing import Literal

from ..common.errors import DataError

Format = Literal["auto", "hub", "json", "yolo", "voc", "cvat", "imagefolder", "images"]


@dataclass
class SourceDescription:
    """Where the images are and how their boxes are written. `docs/data.md` describes each field."""

    path: str
    format: Format = "auto"
    split: str | None = None
    images: str | None = None
    fraction: float = 1.0
    seed: int = 0
    # For Hub data sets, Parquet files and image folders, which do not say how they are laid out.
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
