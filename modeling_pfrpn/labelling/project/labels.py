"""What people have said about a project's images. A change makes a new `Labels`, so readers need no lock."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Literal

import torch
from torchvision.ops import box_iou

from ...boxes.detections import CORNERS, Detections, Result
from ...common.digests import fingerprint

Corners = tuple[float, float, float, float]
Origin = Literal["drawn", "accepted", "corrected", "imported"]
"""The second and the third began as a model's suggestions."""
SAME_OBJECT = 0.4


@dataclass(frozen=True)
class Box:
    """Corners in the upright image's pixels. A box that is not saved yet has no `id`."""

    box: Corners
    class_id: int
    origin: Origin = "drawn"
    id: int | None = None
    crowd: bool = False


@dataclass(frozen=True)
class ImageLabels:
    """`complete` is None until the image is edited. `edited` counts the project's edits up to this image's last."""

    id: int
    size_wh: tuple[int, int] | None = None
    boxes: tuple[Box, ...] = ()
    rejected: tuple[Corners, ...] = ()
    complete: bool | None = None
    removed: bool = False
    edited: int = 0

    @cached_property
    def revision(self) -> str:
        return fingerprint(asdict(self))

    @property
    def teaches(self) -> bool:
        return bool(any(not box.crowd for box in self.boxes) or self.negatives or self.complete)

    @cached_property
    def negatives(self) -> list[Corners]:
        """The rejected boxes, but for those that were only badly placed: a confirmed box has taken their place."""
        if not self.rejected:
            return []
        free = _apart(list(self.rejected), [box.box for box in self.boxes], SAME_OBJECT / 2)
        return [box for box, kept in zip(self.rejected, free, strict=True) if kept]

    def open_questions(self, found: list[Result]) -> list[Result]:
        """Those of a model's boxes on which nobody has decided."""
        decided = [*(box.box for box in self.boxes), *self.rejected]
        if self.complete or not decided:
            return [] if self.complete else found
        free = _apart(Detections.from_results(found).boxes.tolist(), decided, SAME_OBJECT)
        return [result for result, kept in zip(found, free, strict=True) if kept]


def _apart(boxes: list[Corners], others: list[Corners], iou: float) -> list[bool]:
    first, second = (torch.tensor(part, dtype=torch.float32).view(-1, 4) for part in (boxes, others))
    return (~(box_iou(first, second) >= iou)).all(1).tolist()


@dataclass(frozen=True)
class Labels:
    """Class names by id, and images by their paths from the project's folder. No id is given twice.

    Attributes:
        merged: The class that each vanished one became.
        detector: The ids of the classes that the project's detector knows, by the names that it has for them.
    """

    classes: dict[int, str] = field(default_factory=dict)
    images: dict[str, ImageLabels] = field(default_factory=dict)
    last_class_id: int = 0
    last_box_id: int = 0
    edits: int = 0
    merged: dict[int, int] = field(default_factory=dict)
    detector: dict[str, int] = field(default_factory=dict)

    def class_now(self, class_id: int) -> int | None:
        if class_id in self.classes:
            return class_id
        return self.class_now(self.merged[class_id]) if class_id in self.merged else None

    def examples(self, names: list[str], most: int | None = None) -> list[str]:
        """Those of the images that teach something: the last edited, and in any case the last with each class."""
        images = {name: self.images[name] for name in names}
        latest = sorted((name for name in names if images[name].teaches), key=lambda name: -images[name].edited)
        first = {box.class_id: name for name in reversed(latest) for box in images[name].boxes if not box.crowd}
        return sorted({*latest[:most], *first.values()})

    @property
    def class_ids(self) -> dict[str, int]:
        return {name: number for number, name in sorted(self.classes.items())}

    def results(self, name: str) -> list[Result]:
        """An image's confirmed boxes as the pipelines would give them."""
        return [
            {"score": 1.0, "label": self.classes[box.class_id], "box": dict(zip(CORNERS, box.box, strict=True))}
            for box in self.images[name].boxes
            if not box.crowd
        ]

    @cached_property
    def counts(self) -> Counter[int]:
        return Counter(box.class_id for image in self.images.values() if not image.removed for box in image.boxes)

    @cached_property
    def agreement(self) -> Counter[str]:
        """The boxes of finished images by their origin, and those that were `rejected` there."""
        finished = [image for image in self.images.values() if image.complete and not image.removed]
        counts = Counter[str](box.origin for image in finished for box in image.boxes)
        return counts + Counter(rejected=sum(len(image.rejected) for image in finished))
