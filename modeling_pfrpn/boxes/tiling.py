"""Tiles: where they lie, and one set of boxes from all of them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .detections import Detections
from .nms import Decay, soft_nms

OVERLAP = 0.25
SEAM_MARGIN = 0.01
"""A box that comes this near to a seam, as a share of the tile, is taken to be cut by it."""
MERGE_IOU = 0.3

Window = tuple[int, int, int, int]


def tiles_per_batch(device: torch.device) -> int:
    return 1 if device.type == "cpu" else 8


def tile_grid(size_wh: Tensor, tile_wh: Tensor, overlap: float) -> Tensor:
    """The corners of the fewest evenly spaced tiles that cover an image and overlap by at least that share."""
    spare = (size_wh - tile_wh).clamp(min=0).double()
    steps = (spare / (tile_wh.double() * (1 - overlap))).ceil()
    across, down = (torch.arange(int_of(steps[axis] + 1)) * spare[axis] / steps[axis].clamp(min=1) for axis in (0, 1))
    starts = torch.stack([across + 0 * down[:, None], 0 * across + down[:, None]], -1).flatten(0, 1).round()
    return torch.cat([starts, torch.minimum(starts + tile_wh, size_wh.double())], 1).float()


def int_of(value: Tensor) -> Any:
    """`int(value)`, in the form that can be exported."""
    return value.long().item()


def cover(window: Window, tile_wh: tuple[int, int], overlap: float) -> list[Window]:
    """The same for a part of an image."""
    start, end = torch.tensor(window).chunk(2)
    return list(map(tuple, (tile_grid(end - start, torch.tensor(tile_wh), overlap).long() + start.repeat(2)).tolist()))


def tile_windows(size_wh: tuple[int, int], tile_size: int) -> list[list[Window]]:
    """The tiles of an image that is larger than one, in rounds from the largest.

    An object too large for the overlap may be cut in every tile, so there are tiles three times the size, and so on.
    """
    rounds: list[list[Window]] = []
    while tile_size < max(size_wh) / (1.5 if rounds else 1):
        rounds.insert(0, cover((0, 0, *size_wh), (tile_size, tile_size), OVERLAP))
        tile_size *= 3
    return rounds


def uncut(boxes_xyxy: Tensor, window: Window | Tensor, size_wh: tuple[int, int] | Tensor) -> Tensor:
    """Which boxes, in the image's pixels, stay clear of the window's sides that are inside the image."""
    sides = torch.as_tensor(window)
    seams = sides != torch.nn.functional.pad(torch.as_tensor(size_wh), (2, 0))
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
