"""One set of boxes from two looks at the same pixels."""

from dataclasses import replace

import torch
from torch import Tensor
from torchvision.ops import box_iou

from .detections import Detections
from .nms import Decay
from .tiling import merged

SAME_BOX_IOU = 0.7
OTHERS_SHARE, ALONE = 0.2, 0.95
"""A box's score takes so much from its match's or, with no match, keeps so much of its own."""


def _weights(found: Detections) -> Tensor:
    return found.scores[:, None] / (torch.ones(1, 4) if found.errors is None else found.errors.square())


def _helped(own: Detections, other: Detections) -> Detections:
    """Each side of each box, moved towards its match's by how sure the two looks are of it."""
    if not len(own) or not len(other):
        return replace(own, scores=own.scores * ALONE)
    overlap = box_iou(own.boxes, other.boxes)
    fit, nearest = (overlap * (overlap > SAME_BOX_IOU) * other.scores.sqrt()).max(1)
    matched, match = fit > 0, other[nearest]
    share = torch.where(matched[:, None], _weights(match) / (_weights(own) + _weights(match)), 0)
    return replace(
        own,
        boxes=own.boxes.lerp(match.boxes, share),
        scores=torch.where(matched, own.scores.lerp(match.scores, OTHERS_SHARE), own.scores * ALONE),
        errors=None if own.errors is None or match.errors is None else own.errors.lerp(match.errors, share),
    )


def agreed(looks: list[Detections], decay: Decay) -> Detections:
    """`decay` lowers what the two have in common. One look stays as it is."""
    if len(looks) == 1:
        return looks[0]
    first, second = looks
    return merged([_helped(first, second), _helped(second, first)], decay, len(first) + len(second), torch.inf)
