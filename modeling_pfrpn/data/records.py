"""One labelled image, whatever format it came from, and the checks that its boxes must pass."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..common.errors import DataError
from ..images.reading import ImageError, LoadedImage, image_size, load_image

BOX_FORMATS = ("xywh", "xyxy", "cxcywh")
EDGE_TOLERANCE = 0.1
"""How far, as a share of the image's side, a box may pass the edge and still be clipped instead of refused."""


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

    @property
    def name(self) -> str:
        return f"{self.origin}: image {self.id}"

    def open(self, needed_side: int | None = None) -> tuple[LoadedImage, "Record"]:
        """The image, and this record with checked corner boxes in the upright original's pixels."""
        try:
            image = load_image(self.image, needed_side)
        except ImageError as error:
            if not self.origin:
                raise
            raise ImageError(f"{self.name}: {error}") from error
        return image, self.checked(image.size_wh)

    def checked(self, size_wh: tuple[int, int] | None = None) -> "Record":
        """This record with clipped corner boxes in pixels, and an entry for each box in every list."""
        width, height = size_wh = size_wh or image_size(self.image)
        if self.size_wh and tuple(self.size_wh) != size_wh:
            turned = " once its EXIF rotation is applied" if self.size_wh[::-1] == size_wh else ""
            raise DataError(
                f"{self.name} is stated to be {self.size_wh[0]}x{self.size_wh[1]}, "
                f"but the image is {width}x{height}{turned}"
            )
        try:
            stated = np.array(self.boxes, dtype=np.float64).reshape(len(self.boxes), 4)
        except (ValueError, TypeError) as error:
            raise DataError(f"{self.name}: each box must be four numbers, not {self.boxes}") from error
        limits = np.array(size_wh * 2)
        start, end = np.split(stated * (limits if self.normalized else 1), 2, axis=1)
        if self.box_format == "cxcywh":
            start = start - end / 2
        boxes = np.hstack([start, end if self.box_format == "xyxy" else start + end])
        slack = np.maximum(EDGE_TOLERANCE * limits, 2)
        clipped = boxes.clip(0, limits)
        vanished = (clipped[:, 2:] <= clipped[:, :2]).any(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        looks_normalized = stated.size and 0 < stated.max() <= 1 and not self.normalized and min(size_wh) > 8
        for problem, found in {
            "is not finite": ~np.isfinite(boxes).all(1),
            "has a negative width or height": (boxes[:, 2:] < boxes[:, :2]).any(1),
            f"lies outside the {width}x{height} image": ((boxes < -slack) | (boxes > limits + slack)).any(1) | vanished,
            "looks normalised to [0, 1], not in pixels": np.full(len(boxes), bool(looks_normalized)),
        }.items():
            if found.any():
                index = int(found.argmax())
                kind = f"{'normalised ' if self.normalized else ''}{self.box_format}"
                raise DataError(f"{self.name}: box {index + 1}, {stated[index].tolist()}, read as {kind}, {problem}")
        count = len(boxes)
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
