"""A training picture on its way through augmentation."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from .records import Record

MODEL_LABEL_WEIGHT = 0.7
"""A model's box at full confidence counts this much beside a person's."""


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
