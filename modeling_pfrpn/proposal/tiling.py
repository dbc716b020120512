"""Large images: overlapping tiles, and one set of boxes from all of them."""

import math

import torch
from torch import Tensor

from ..boxes.nms import soft_nms

OVERLAP = 0.25
SEAM_MARGIN = 0.01
"""A box that comes this near to a seam, as a share of the tile, is taken to be cut by it."""
MERGE_IOU = 0.3

Window = tuple[int, int, int, int]


def tile_windows(size_wh: tuple[int, int], tile_size: int) -> list[Window]:
    """The whole image, then evenly spaced tiles if it is larger than one.

    An object too large for the overlap may be cut in every tile, so tiles three times the size follow, and so on.
    """
    windows = [(0, 0, *size_wh)]
    while tile_size < max(size_wh) / (1 if len(windows) == 1 else 1.5):
        spans = []
        for side in size_wh:
            spare = max(side - tile_size, 0)
            steps = math.ceil(spare / (tile_size * (1 - OVERLAP)))
            starts = [round(spare * step / max(steps, 1)) for step in range(steps + 1)]
            spans.append([(start, min(start + tile_size, side)) for start in starts])
        windows += [(left, top, right, bottom) for top, bottom in spans[1] for left, right in spans[0]]
        tile_size *= 3
    return windows


def uncut(boxes_xyxy: Tensor, window: Window, size_wh: tuple[int, int]) -> Tensor:
    """Which boxes, in the image's pixels, stay clear of the window's sides that are inside the image."""
    sides = torch.tensor(window)
    seams = sides != torch.tensor([0, 0, *size_wh])
    return ~(((boxes_xyxy - sides).abs() < SEAM_MARGIN * (sides[2:] - sides[:2]).repeat(2)) & seams).any(1)


def merge_tiles(results: list[dict[str, Tensor]], windows: list[Window], top_k: int) -> dict[str, Tensor]:
    """Join each window's boxes, given in its own pixels. The first window is the whole image."""
    all_boxes, all_scores = [], []
    for result, window in zip(results, windows, strict=True):
        boxes = result["boxes"] + torch.tensor(window[:2] * 2)
        kept = uncut(boxes, window, windows[0][2:])
        all_boxes.append(boxes[kept])
        all_scores.append(result["scores"][kept])
    boxes = torch.cat(all_boxes)
    scores, kept = soft_nms(boxes, torch.cat(all_scores), top_k, MERGE_IOU)
    return {"scores": scores, "boxes": boxes[kept]}
