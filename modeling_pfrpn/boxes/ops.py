"""Box arithmetic. Every function broadcasts over leading dimensions."""

import torch
from torch import Tensor


def cxcywh_to_xyxy(cxcywh: Tensor) -> Tensor:
    centre, size = cxcywh[..., :2], cxcywh[..., 2:]
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def xyxy_to_cxcywh(xyxy: Tensor) -> Tensor:
    start, end = xyxy[..., :2], xyxy[..., 2:]
    return torch.cat([(start + end) / 2, end - start], -1)


def inverse_sigmoid(values: Tensor, eps: float) -> Tensor:
    values = values.clamp(0, 1)
    return (values.clamp(min=eps) / (1 - values).clamp(min=eps)).log()


def shift_and_scale(cxcywh: Tensor, delta: Tensor) -> Tensor:
    """Move and resize boxes in proportion to their own size. A zero delta changes nothing."""
    size = cxcywh[..., 2:]
    return torch.cat([cxcywh[..., :2] + delta[..., :2] * size / 2, size * delta[..., 2:].clamp(-4, 4).exp()], -1)


def area(xyxy: Tensor) -> Tensor:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])


def intersection(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    width, height = (
        torch.minimum(first_xyxy[..., axis + 2], second_xyxy[..., axis + 2])
        - torch.maximum(first_xyxy[..., axis], second_xyxy[..., axis])
        for axis in (0, 1)
    )
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    shared = intersection(first_xyxy, second_xyxy)
    return shared / (area(first_xyxy) + area(second_xyxy) - shared).clamp(min=1e-12)


def generalized_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    shared = intersection(first_xyxy, second_xyxy)
    union = (area(first_xyxy) + area(second_xyxy) - shared).clamp(min=1e-12)
    hull = torch.maximum(first_xyxy[..., 2:], second_xyxy[..., 2:]) - torch.minimum(
        first_xyxy[..., :2], second_xyxy[..., :2]
    )
    return shared / union - 1 + union / (hull[..., 0] * hull[..., 1]).clamp(min=1e-12)


def centerness(points_xy: Tensor, xyxy: Tensor) -> Tensor:
    """1 at the middle of a box, falling to 0 at its sides (the paper's equation 4)."""
    before, after = (points_xy - xyxy[..., :2]).clamp(min=0), (xyxy[..., 2:] - points_xy).clamp(min=0)
    return (torch.minimum(before, after) / torch.maximum(before, after).clamp(min=1e-12)).prod(-1).sqrt()
