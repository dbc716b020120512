"""A training image on its way through augmentation."""

from dataclasses import dataclass, fields, replace

import torch
from PIL import Image
from torch import Tensor

from ...data.records import Record

MODEL_LABEL_WEIGHT = 0.7
"""A model's box at full confidence counts this much beside a person's."""
MASK_MARGIN = 0.025, 0.002
"""What people leave on each side of an object, as shares of the box and of the image, where a mask leaves none."""


@dataclass
class Targets:
    """Corner boxes, a weight for each (1 for a sure object, 0 for a region to ignore), and which a model made."""

    boxes: Tensor
    weights: Tensor
    model_labelled: Tensor

    def __getitem__(self, kept: Tensor | slice) -> "Targets":
        return Targets(*(getattr(self, field.name)[kept] for field in fields(self)))

    def __add__(self, other: "Targets") -> "Targets":
        return Targets(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))

    def with_boxes(self, boxes: Tensor) -> "Targets":
        return replace(self, boxes=boxes)

    @classmethod
    def of(cls, record: Record) -> "Targets":
        """A checked record's boxes, in the pixels of its original."""
        boxes = torch.tensor(record.boxes, dtype=torch.float32)
        model_labelled = torch.tensor(record.model_labelled, dtype=torch.bool)
        weights = torch.where(model_labelled, torch.tensor(record.confidence) * MODEL_LABEL_WEIGHT, 1)
        assert record.size_wh
        return cls(
            torch.where(model_labelled[:, None], as_people_draw(boxes, record.size_wh), boxes),
            weights * ~torch.tensor(record.crowd, dtype=torch.bool),
            model_labelled,
        )


@dataclass
class View:
    """An image, and targets in its pixels."""

    image: Image.Image
    targets: Targets


def as_people_draw(boxes_xyxy: Tensor, size_wh: tuple[int, int]) -> Tensor:
    """Give boxes that came from masks the margin that people's have."""
    margin = MASK_MARGIN[0] * (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) + MASK_MARGIN[1] * max(size_wh)
    return (boxes_xyxy + torch.cat([-margin, margin], 1)).clamp(torch.zeros(4), torch.tensor(size_wh * 2))
