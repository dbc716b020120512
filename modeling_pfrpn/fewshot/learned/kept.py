"""What serves from one fit to the next, for a caller who edits the examples and searches the same images."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from weakref import WeakKeyDictionary, WeakSet

import torch
from cachetools import LRUCache
from torch import Tensor
from torchvision.ops import box_iou

from .samples import Sampler, Samples
from .views import NEGATIVE, LabelledView, View

ZOOM_TOLERANCE = 0.2
MOST_NEW_SHARE, EXAMPLES_TOLERANCE = 0.25, 0.33
"""A sampler serves until that share of the views is new to it, or there are many more examples or another class."""
SAME_CROP_IOU, VIEWS_WITH_CROPS = 0.88, 16
LEVELS, COMPLETE_VIEWS = 4, 48


def _class_count(some: Sequence[LabelledView]) -> int:
    return len({label for seen in some for label in seen.labels.tolist()} - {NEGATIVE})


class _KeptSampler(Sampler):
    """It describes a view again only when its boxes have changed."""

    def __init__(self, some: Sequence[LabelledView], views: int, examples: int) -> None:
        super().__init__(**vars(Sampler.fit(some, views, examples)))
        self._fitted_to, self._classes = WeakSet(seen.view for seen in some), _class_count(some)
        self._described = WeakKeyDictionary[View, tuple[list[object], Samples]]()

    def serves(self, some: Sequence[LabelledView], examples: int) -> bool:
        new = [seen for seen in some if seen.view not in self._fitted_to]
        # The image that is being edited is not counted, so that the wait comes once it is finished.
        edited = len(new) < len(some) and not all(seen.complete for seen in new)
        as_many = math.isclose(examples, self.examples, rel_tol=EXAMPLES_TOLERANCE)
        return len(new) - edited < MOST_NEW_SHARE * len(some) and as_many and _class_count(some) <= self._classes

    def __call__(self, seen: LabelledView) -> Samples:
        marks = [seen.complete, *(part.tolist() for part in (seen.boxes, seen.labels == NEGATIVE, seen.others))]
        if seen.view not in self._described or self._described[seen.view][0] != marks:
            self._described[seen.view] = marks, super().__call__(seen)
        return self._described[seen.view][1]


class Kept:
    """The last `views` of any image, by their pixels, and the `false_boxes` in the background of complete ones."""

    def __init__(self, views: int) -> None:
        self.views = LRUCache[bytes, View](views)
        self.false_boxes = LRUCache[Hashable, Tensor](COMPLETE_VIEWS)
        self._samplers = deque[_KeptSampler](maxlen=LEVELS)
        self._crops = LRUCache[View, tuple[Tensor, Tensor]](VIEWS_WITH_CROPS)
        self._zooms: list[float] = []

    def steady(self, zooms: list[float]) -> list[float]:
        """The last zooms, if these are near them. Each new example would otherwise move every tile."""
        near = (math.isclose(*pair, rel_tol=ZOOM_TOLERANCE) for pair in zip(zooms, self._zooms, strict=True))
        if len(zooms) != len(self._zooms) or not all(near):
            self._zooms = zooms
        return self._zooms

    def sampler(self, some: Sequence[LabelledView], views: int, examples: int) -> Sampler:
        """As `Sampler.fit`."""
        if not (sampler := next((one for one in self._samplers if one.serves(some, examples)), None)):
            self._samplers.appendleft(sampler := _KeptSampler(some, views, examples))
        return sampler

    def crops(self, view: View, crop: Callable[[Tensor], Tensor], boxes: Tensor) -> Tensor:
        """`crop(boxes)`, but that a box which has barely moved since the view's last search keeps its row."""
        known, rows = self._crops.get(view, (torch.zeros(0, 4), torch.zeros(0)))
        if (new := (box_iou(boxes, known) < SAME_CROP_IOU).all(1)).any():
            known, rows = torch.cat([known, boxes[new]]), torch.cat([rows, crop(boxes[new])])
        nearest = box_iou(boxes, known).argmax(1)
        self._crops[view] = known[nearest], rows[nearest]
        return self._crops[view][1]
