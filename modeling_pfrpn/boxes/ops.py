"""Box arithmetic that broadcasts over leading dimensions, where torchvision's pairs every box with every other."""

from functools import partial

import torch
from torch import Tensor
from torchvision.ops import box_area, box_convert

cxcywh_to_xyxy = partial(box_convert, in_fmt="cxcywh", out_fmt="xyxy")
xyxy_to_cxcywh = partial(box_convert, in_fmt="xyxy", out_fmt="cxcywh")


def inverse_sigmoid(values: Tensor, eps: float) -> Tensor:
    values = values.clamp(0, 1)
    return (values.clamp(min=eps) / (1 - values).clamp(min=eps)).log()


def shift_and_scale(cxcywh: Tensor, delta: Tensor) -> Tensor:
    """Move and resize boxes in proportion to their own size. A zero delta changes nothing."""
    size = cxcywh[..., 2:]
    return torch.cat([cxcywh[..., :2] + delta[..., :2] * size / 2, size * delta[..., 2:].clamp(-4, 4).exp()], -1)


def to_window(boxes_xyxy: Tensor, windows_xyxy: Tensor) -> Tensor:
    """Boxes as fractions of their windows."""
    origin = windows_xyxy[..., :2].tile(2)
    return (boxes_xyxy - origin) / (windows_xyxy[..., 2:].tile(2) - origin)


def from_window(fractions_xyxy: Tensor, windows_xyxy: Tensor) -> Tensor:
    origin = windows_xyxy[..., :2].tile(2)
    return origin + fractions_xyxy * (windows_xyxy[..., 2:].tile(2) - origin)


def intersection(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    width, height = (
        torch.minimum(first_xyxy[..., axis + 2], second_xyxy[..., axis + 2])
        - torch.maximum(first_xyxy[..., axis], second_xyxy[..., axis])
        for axis in (0, 1)
    )
    return width.clamp(min=0) * height.clamp(min=0)


def iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    shared = intersection(first_xyxy, second_xyxy)
    return shared / (box_area(first_xyxy) + box_area(second_xyxy) - shared).clamp(min=1e-12)


def generalized_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    shared = intersection(first_xyxy, second_xyxy)
    union = (box_area(first_xyxy) + box_area(second_xyxy) - shared).clamp(min=1e-12)
    hull = torch.maximum(first_xyxy[..., 2:], second_xyxy[..., 2:]) - torch.minimum(
        first_xyxy[..., :2], second_xyxy[..., :2]
    )
    return shared / union - 1 + union / (hull[..., 0] * hull[..., 1]).clamp(min=1e-12)


def centerness(points_xy: Tensor, xyxy: Tensor) -> Tensor:
    """1 at the middle of a box, falling to 0 at its sides (the paper's equation 4)."""
    before, after = (points_xy - xyxy[..., :2]).clamp(min=0), (xyxy[..., 2:] - points_xy).clamp(min=0)
    return (torch.minimum(before, after) / torch.maximum(before, after).clamp(min=1e-12)).prod(-1).sqrt()
