"""What serves from one fit to the next, for a caller who edits the examples and searches the same images."""

import math
from collections import deque
from collections.abc import Hashable, Sequence
from weakref import WeakKeyDictionary, WeakSet

from cachetools import LRUCache
from torch import Tensor

from .samples import Sampler, Samples
from .views import NEGATIVE, LabelledView, View

ZOOM_TOLERANCE = 0.2
LEAST_KNOWN_SHARE, EXAMPLES_TOLERANCE = 0.75, 0.33
"""A sampler serves if it was fitted to that share of the views, about as many examples and no fewer classes."""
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
        known = sum(seen.view in self._fitted_to for seen in some) / len(some)
        as_many = math.isclose(examples, self.examples, rel_tol=EXAMPLES_TOLERANCE)
        return known >= LEAST_KNOWN_SHARE and as_many and _class_count(some) <= self._classes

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
