"""Tiles: where they lie, and one set of boxes from all of them."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..boxes.detections import Detections
from ..boxes.nms import Decay, soft_nms

OVERLAP = 0.25
SEAM_MARGIN = 0.01
"""A box that comes this near to a seam, as a share of the tile, is taken to be cut by it."""
MERGE_IOU = 0.3

Window = tuple[int, int, int, int]


def cover(window: Window, tile_wh: tuple[int, int], overlap: float) -> list[Window]:
    """The fewest evenly spaced tiles that cover the window and overlap by at least that share."""
    spans = []
    for start, end, side in zip(window[:2], window[2:], tile_wh, strict=True):
        spare = max(end - start - side, 0)
        steps = math.ceil(spare / (side * (1 - overlap)))
        starts = [start + round(spare * step / max(steps, 1)) for step in range(steps + 1)]
        spans.append([(first, min(first + side, end)) for first in starts])
    return [(left, top, right, bottom) for top, bottom in spans[1] for left, right in spans[0]]


def tile_windows(size_wh: tuple[int, int], tile_size: int) -> list[list[Window]]:
    """The tiles of an image that is larger than one, in rounds from the largest.

    An object too large for the overlap may be cut in every tile, so there are tiles three times the size, and so on.
    """
    rounds: list[list[Window]] = []
    while tile_size < max(size_wh) / (1.5 if rounds else 1):
        rounds.insert(0, cover((0, 0, *size_wh), (tile_size, tile_size), OVERLAP))
        tile_size *= 3
    return rounds


def uncut(boxes_xyxy: Tensor, window: Window, size_wh: tuple[int, int]) -> Tensor:
    """Which boxes, in the image's pixels, stay clear of the window's sides that are inside the image."""
    sides = torch.tensor(window)
    seams = sides != torch.tensor([0, 0, *size_wh])
    return ~(((boxes_xyxy - sides).abs() < SEAM_MARGIN * (sides[2:] - sides[:2]).repeat(2)) & seams).any(1)


def in_image(found: Detections, window: Window, size_wh: tuple[int, int]) -> Detections:
    """A tile's boxes in the image's pixels, without those that its seams cut."""
    found = replace(found, boxes=found.boxes + torch.tensor(window[:2] * 2))
    return found[uncut(found.boxes, window, size_wh)]


def merged(parts: list[Detections], decay: Decay, top_k: int, all_from: float) -> Detections:
    """Soft-NMS between passes. Within each, it has been done already."""
    found = Detections.join(parts)
    passes = torch.arange(len(parts)).repeat_interleave(torch.tensor([len(part) for part in parts]))
    scores, kept = soft_nms(found.boxes, found.scores, decay, top_k, all_from, lambda best: passes != passes[best])
    return replace(found[kept], scores=scores)
