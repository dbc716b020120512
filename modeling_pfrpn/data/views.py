"""A training picture on its way through augmentation."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from .records import Record

MODEL_LABEL_WEIGHT = 0.7
"""A model's box at full confidence counts this much beside a person's."""
MASK_MARGIN = 0.025, 0.002
"""What people leave on each side of an object, as shares of the box and of the picture, where a mask leaves none."""


@dataclass
class View:
    """Corner boxes in the image's pixels, and a weight for each: 1 for a sure object, 0 for a region to ignore."""

    image: Image.Image
    boxes: Tensor
    weights: Tensor

    def where(self, kept: Tensor) -> "View":
        return View(self.image, self.boxes[kept], self.weights[kept])


def box_weights(record: Record) -> Tensor:
    confidence = torch.tensor(record.confidence, dtype=torch.float32)
    return torch.where(confidence < 1, confidence * MODEL_LABEL_WEIGHT, 1) * ~torch.tensor(
        record.crowd, dtype=torch.bool
    )


def as_people_draw(boxes_xyxy: Tensor, weights: Tensor) -> Tensor:
    """Give the boxes that came from masks, whose weights are below 1, the margin that the others have."""
    margin = MASK_MARGIN[0] * (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) + MASK_MARGIN[1]
    return boxes_xyxy + torch.cat([-margin, margin], 1) * ((weights > 0) & (weights < 1))[:, None]
