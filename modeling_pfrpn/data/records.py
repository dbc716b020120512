"""One labelled image, whatever format it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ..boxes.checks import checked_boxes
from ..common.errors import DataError
from ..images.reading import ImageError, LoadedImage, image_size, load_image

NOT_THIS = "__background__"
"""The class of a negative example."""


@dataclass
class Record:
    """An image that is not decoded yet, and its boxes as the source states them."""

    id: str
    image: Any
    origin: str
    boxes: Any = ()
    labels: list[str] = field(default_factory=list)
    crowd: list[bool] = field(default_factory=list)
    box_format: str = "xyxy"
    normalized: bool = False
    size_wh: tuple[int, int] | None = None
    model_labelled: list[bool] = field(default_factory=list)
    # How sure the model was of each of its boxes. People's boxes count as 1.
    confidence: list[float] = field(default_factory=list)
    # COCO run-length masks over the whole image, at any resolution; None where a box has none.
    masks: list[dict[str, Any] | None] = field(default_factory=list)
    areas: list[float | None] = field(default_factory=list)
    # Whether every object has its box, where the source says.
    complete: bool | None = None
    # Boxes, written like the others, of things that are not wanted.
    negatives: Any = ()

    @property
    def name(self) -> str:
        return f"{self.origin}: image {self.id}"

    def with_negatives(self) -> Record:
        """This record, not yet checked, with its negatives among its boxes as the class `NOT_THIS`."""
        if not len(self.negatives):
            return self
        usual = {"labels": NOT_THIS, "crowd": False, "model_labelled": False, "confidence": 1.0, "areas": None}
        lists: dict[str, Any] = {
            name: (getattr(self, name) or [value] * len(self.boxes)) + [value] * len(self.negatives)
            for name, value in usual.items()
        }
        return replace(self, boxes=[*self.boxes, *self.negatives], negatives=(), **lists)

    def open(self, needed_side: int | None = None) -> tuple[LoadedImage, Record]:
        """The image, and this record with checked corner boxes in the upright original's pixels."""
        try:
            image = load_image(self.image, needed_side)
        except ImageError as error:
            if not self.origin:
                raise
            raise ImageError(f"{self.name}: {error}") from error
        return replace(image, id=self.id), self.checked(image.size_wh)

    def checked(self, size_wh: tuple[int, int] | None = None) -> Record:
        """This record with clipped corner boxes in pixels, and an entry for each box in every list."""
        width, height = size_wh = size_wh or image_size(self.image)
        if self.size_wh and tuple(self.size_wh) != size_wh:
            turned = " once its EXIF rotation is applied" if self.size_wh[::-1] == size_wh else ""
            raise DataError(
                f"{self.name} is stated to be {self.size_wh[0]}x{self.size_wh[1]}, "
                f"but the image is {width}x{height}{turned}"
            )
        clipped = checked_boxes(self.boxes, size_wh, self.name, self.box_format, self.normalized)
        count = len(clipped)
        for name in ("labels", "crowd", "model_labelled", "confidence", "masks", "areas"):
            if len(getattr(self, name)) not in (0, count):
                raise DataError(f"{self.name} has {count} boxes but {len(getattr(self, name))} entries of {name}")
        return replace(
            self,
            boxes=clipped,
            box_format="xyxy",
            normalized=False,
            size_wh=size_wh,
            labels=self.labels or ["object"] * count,
            crowd=self.crowd or [False] * count,
            model_labelled=self.model_labelled or [False] * count,
            confidence=self.confidence or [1.0] * count,
            masks=self.masks or [None] * count,
            areas=self.areas or [None] * count,
        )


@dataclass
class Annotations:
    """What a reader gives: the records, and the classes that the files declare, each with its id as COCO counts."""

    records: list[Record]
    class_ids: dict[str, int] = field(default_factory=dict)


def numbered(class_ids: dict[str, int], names: Iterable[str]) -> dict[str, int]:
    """The classes in the order of their ids. Any of `names` that has none gets the next."""
    ids = dict(sorted(class_ids.items(), key=lambda entry: entry[1]))
    new = (name for name in dict.fromkeys(names) if name not in class_ids)
    return ids | {name: number for number, name in enumerate(new, max(ids.values(), default=0) + 1)}
