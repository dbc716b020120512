"""Looking closer: which parts of an image get a pass of their own, and what each pass is believed about."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import box_area

from ..boxes.detections import CONFIDENT, Detections
from ..boxes.tiling import Window, cover
from ..model.image_processing_pfrpn import RAW_PROPOSALS

SMALL = 28
"""The side, in a pass's own input pixels, below which a closer pass sees an object better."""
LARGE = 56
"""The side, in the same pixels, from which the closer pass's box counts for nothing: it is mostly of a part."""
SUPERSEDED = 0.9
"""What is left of a small box's score where a closer pass has looked."""
OVERLAP = 0.15
LONG = 3
MOST_ENLARGEMENT = 3
LEAST_SCORE = 0.35
LEAST_SHARE = 0.5
LEAST_EVIDENCE = 0.01


@dataclass
class Pass:
    """A window, its boxes in the image's pixels, and the network's input pixels for each of the image's."""

    window: Window
    scale: float
    found: Detections

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.window[2] - self.window[0], self.window[3] - self.window[1]

    @property
    def is_long(self) -> bool:
        return max(self.size_wh) >= LONG * min(self.size_wh)

    @property
    def reach(self) -> float:
        """The scale by which closer passes leave objects to this one. A long one has too few rows to be trusted."""
        return self.scale / 2 if self.is_long else self.scale

    @property
    def sides(self) -> Tensor:
        return box_area(self.found.boxes).sqrt() * self.scale

    def within(self, window: Window) -> Tensor:
        centres = (self.found.boxes[:, :2] + self.found.boxes[:, 2:]) / 2
        return ((centres >= torch.tensor(window[:2])) & (centres <= torch.tensor(window[2:]))).all(1)

    def believed(self, wider_scale: float, closer: list[Window]) -> Detections:
        """Its boxes, lowered where a wider pass was near enough to judge them or a closer one sees them better."""
        weights = ((LARGE - self.sides * wider_scale / self.scale) / (LARGE - SMALL)).clamp(0, 1)
        if closer:
            covered = torch.stack([self.within(window) for window in closer]).any(0)
            weights = weights * torch.where(covered & (self.sides < SMALL), SUPERSEDED, 1)
        return replace(self.found, scores=self.found.scores * weights)[weights > 0]


def _parts(seen: Pass) -> list[Window]:
    """Four quarters that overlap or, of a long window, a row of tiles."""
    sides = seen.size_wh
    counts = [round(side / min(sides) / 1.2) for side in sides] if seen.is_long else [2, 2]
    width, height = (
        math.ceil(side / (count - OVERLAP * (count - 1))) for side, count in zip(sides, counts, strict=True)
    )
    return cover(seen.window, (width, height), OVERLAP - 0.01)


def _round_the_objects(seen: Pass) -> list[Window]:
    """One window, if all that a much shrunken pass is sure of fits in a small part. It may be a group of objects."""
    boxes = seen.found.boxes[seen.found.scores >= CONFIDENT]
    if seen.scale > 0.5 or not len(boxes):
        return []
    start, end, sides = boxes[:, :2].amin(0), boxes[:, 2:].amax(0), torch.tensor(seen.size_wh)
    share = max(1.3 * float(((end - start) / sides).max()), seen.scale)
    origin, size = torch.tensor(seen.window[:2]), (share * sides).round()
    left, top = ((start + end - size) / 2).clamp(origin, origin + sides - size).int().tolist()
    return [(left, top, left + int(size[0]), top + int(size[1]))] if share <= 0.5 else []


def closer_windows(seen: Pass) -> list[Window]:
    """All parts of a long image; the parts that hold small objects, if most of the pass's are small; or their place."""
    parts = _parts(seen)
    whole, part = box_area(torch.tensor([seen.window, parts[0]])).tolist()
    if seen.scale * math.sqrt(whole / part) > MOST_ENLARGEMENT:
        return []
    if seen.is_long and seen.scale < 1:
        return parts
    seen = replace(seen, found=seen.found[:RAW_PROPOSALS])
    weights = (seen.found.scores - LEAST_SCORE).clamp(min=0).square()
    small = weights * (seen.sides < SMALL)
    if small.sum() < LEAST_SHARE * weights.sum():
        return _round_the_objects(seen)
    return [window for window in parts if small[seen.within(window)].sum() > LEAST_EVIDENCE]
