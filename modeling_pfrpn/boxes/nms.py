"""Soft-NMS: each chosen box lowers the scores of those that overlap it."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Decay = Callable[[np.ndarray], np.ndarray]
"""From IoUs with a chosen box to the factors on the other boxes' scores."""


def linear_decay(start_iou: float, end_iou: float = 1.0) -> Decay:
    """From no effect at `start_iou` to zero at `end_iou`."""
    return lambda overlaps: np.clip((end_iou - overlaps) / (end_iou - start_iou), 0, 1)


def gaussian_decay(sigma: float) -> Decay:
    return lambda overlaps: np.exp(-(overlaps**2) / sigma)


def soft_nms(
    boxes_xyxy: Tensor,
    scores: Tensor,
    decay: Decay,
    top_k: int,
    all_from: float = torch.inf,
    rivals: Callable[[int], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The new scores and the indices of the best `top_k` boxes, and of all that keep `all_from`, best first.

    An object's second box so ranks below other objects' first, but still fills a place that nothing else wants.
    `rivals` says which boxes a box may lower: by default all. Boxes with no area or no score left are dropped.
    """
    left, top, right, bottom = np.ascontiguousarray(boxes_xyxy.numpy().T)
    areas = (right - left) * (bottom - top)
    remaining = np.where(areas > 0, scores.numpy(), 0)
    kept: list[int] = []
    kept_scores = []
    for _ in range(len(remaining)):
        best = int(remaining.argmax())
        if remaining[best] <= 0 or (len(kept) >= top_k and remaining[best] < all_from):
            break
        kept.append(best)
        kept_scores.append(remaining[best])
        shared = np.maximum(np.minimum(right, right[best]) - np.maximum(left, left[best]), 0)
        shared *= np.maximum(np.minimum(bottom, bottom[best]) - np.maximum(top, top[best]), 0)
        if rivals:
            shared *= rivals(best).numpy()
        remaining *= decay(shared / (areas + areas[best] - shared))
        remaining[best] = 0
    return torch.tensor(kept_scores, dtype=torch.float32), torch.tensor(kept, dtype=torch.long)
