"""Choosing the final boxes from many that overlap."""

import numpy as np
import torch
from torch import Tensor


def soft_nms(boxes_xyxy: Tensor, scores: Tensor, top_k: int, start_iou: float | None) -> tuple[Tensor, Tensor]:
    """The scores and indices of the best `top_k` boxes, best first, after soft-NMS if there is a `start_iou`.

    Each chosen box lowers the others' scores, from not at all at `start_iou` to zero for an exact copy. An object's
    second answer so ranks below other objects' first, but still fills a place that nothing else wants.
    Boxes of no area are dropped.
    """
    if start_iou is None:
        best_scores, order = scores.sort(descending=True, stable=True)
        return best_scores[:top_k], order[:top_k]
    left, top, right, bottom = np.ascontiguousarray(boxes_xyxy.numpy().T)
    areas = (right - left) * (bottom - top)
    remaining = np.where(areas > 0, scores.numpy(), 0)
    kept, kept_scores = [], []
    for _ in range(min(top_k, len(remaining))):
        best = int(remaining.argmax())
        if remaining[best] <= 0:
            break
        kept.append(best)
        kept_scores.append(remaining[best])
        shared = np.maximum(np.minimum(right, right[best]) - np.maximum(left, left[best]), 0)
        shared *= np.maximum(np.minimum(bottom, bottom[best]) - np.maximum(top, top[best]), 0)
        remaining *= np.minimum((1 - shared / (areas + areas[best] - shared)) / (1 - start_iou), 1)
        remaining[best] = 0
    return torch.tensor(kept_scores, dtype=torch.float32), torch.tensor(kept, dtype=torch.long)
