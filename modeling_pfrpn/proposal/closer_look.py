"""Looking closer: which parts of an image get a pass of their own, and what each pass is believed about."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torchvision.ops import box_area

from ..boxes.detections import Detections
from .tiling import Window, cover

SMALL = 28
"""The side, in a pass's own input pixels, below which a closer pass sees an object better."""
LARGE = 56
"""The side, in the same pixels, from which the closer pass's box counts for nothing: it is mostly of a part."""
SUPERSEDED = 0.75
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


def _parts(window: Window) -> list[Window]:
    """Four quarters that overlap or, of a long window, a row of tiles."""
    sides = [window[2] - window[0], window[3] - window[1]]
    aspect = max(sides) / min(sides)
    counts = [2, 2] if aspect < LONG else [round(aspect / 1.2) if side == max(sides) else 1 for side in sides]
    width, height = (
        math.ceil(side / (count - OVERLAP * (count - 1))) for side, count in zip(sides, counts, strict=True)
    )
    return cover(window, (width, height), OVERLAP - 0.01)


def closer_windows(seen: Pass) -> list[Window]:
    """The parts that hold small objects, if most of the pass's objects are small; all parts of a long image."""
    parts = _parts(seen.window)
    whole, part = box_area(torch.tensor([seen.window, parts[0]])).tolist()
    if seen.scale * math.sqrt(whole / part) > MOST_ENLARGEMENT:
        return []
    if seen.scale < 1 and (parts[0][1::2] == seen.window[1::2] or parts[0][::2] == seen.window[::2]):
        return parts
    weights = (seen.found.scores - LEAST_SCORE).clamp(min=0).square()
    small = weights * (seen.sides < SMALL)
    if small.sum() < LEAST_SHARE * weights.sum():
        return []
    return [window for window in parts if small[seen.within(window)].sum() > LEAST_EVIDENCE]
