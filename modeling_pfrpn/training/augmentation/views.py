"""A training image on its way through augmentation."""

from dataclasses import dataclass, fields, replace

import torch
from PIL import Image
from torch import Tensor

from ...common.digests import fingerprint
from ...data.records import NOT_THIS, Record

MODEL_LABEL_WEIGHT = 0.7
"""A model's box at full confidence counts this much beside a person's."""
MASK_MARGIN = 0.025, 0.002
"""What people leave on each side of an object, as shares of the box and of the image, where a mask leaves none."""


def name_code(name: str) -> int:
    """A positive number that stands for a class wherever it comes from, so that cached views need no list."""
    return int(fingerprint(name), 16) % 2**62 + 1


@dataclass
class Targets:
    """Corner boxes, a weight for each (1 for a sure object, 0 to ignore, -1 if unwanted), and which a model made.

    `names` has the `name_code` of each box's class, and its negative once the image has been mirrored.
    """

    boxes: Tensor
    weights: Tensor
    model_labelled: Tensor
    names: Tensor

    @classmethod
    def nameless(cls, boxes: Tensor, weights: Tensor, model_labelled: bool) -> Targets:
        return cls(boxes, weights, torch.full((len(boxes),), model_labelled), torch.zeros(len(boxes), dtype=torch.long))

    def __getitem__(self, kept: Tensor | slice) -> Targets:
        return Targets(*(getattr(self, field.name)[kept] for field in fields(self)))

    def __add__(self, other: Targets) -> Targets:
        return Targets(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))

    def with_boxes(self, boxes: Tensor) -> Targets:
        return replace(self, boxes=boxes)

    @classmethod
    def of(cls, record: Record, from_masks: bool = True) -> Targets:
        """A checked record's boxes, in the pixels of its original. The rest of a partly labelled image is ignored."""
        boxes = torch.tensor(record.boxes, dtype=torch.float32)
        model_labelled = torch.tensor(record.model_labelled, dtype=torch.bool)
        weights = torch.where(model_labelled, torch.tensor(record.confidence) * MODEL_LABEL_WEIGHT, 1)
        assert record.size_wh
        names = torch.tensor(list(map(name_code, record.labels)), dtype=torch.long)
        targets = cls(
            torch.where((model_labelled & from_masks)[:, None], as_people_draw(boxes, record.size_wh), boxes),
            (weights * ~torch.tensor(record.crowd, dtype=torch.bool)).masked_fill(names == name_code(NOT_THIS), -1),
            model_labelled,
            names,
        )
        rest = cls.nameless(torch.tensor([[0.0, 0, *record.size_wh]]), torch.zeros(1), False)
        return targets + rest if record.complete is False else targets


@dataclass
class View:
    """An image, and targets in its pixels."""

    image: Image.Image
    targets: Targets


def as_people_draw(boxes_xyxy: Tensor, size_wh: tuple[int, int]) -> Tensor:
    """Give boxes that came from masks the margin that people's have."""
    margin = MASK_MARGIN[0] * (boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]) + MASK_MARGIN[1] * max(size_wh)
    return (boxes_xyxy + torch.cat([-margin, margin], 1)).clamp(torch.zeros(4), torch.tensor(size_wh * 2))
