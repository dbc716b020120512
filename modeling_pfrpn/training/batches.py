"""A training batch on its way from a worker to the model.

It travels as bytes and in a few tensors: each tensor costs a message between processes and a copy to the device.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..images.pixels import normalize
from ..model.image_processing_pfrpn import make_labels
from .augmentation.views import Targets

LABEL_KEYS = ("boxes", "class_labels", "weights", "ignored_boxes")


@dataclass
class Sample:
    """uint8 pixels, targets as fractions, perhaps the frozen backbone's features, and the teacher of its source."""

    image_id: str
    pixels: Tensor
    targets: Targets
    features: Tensor | None = None
    teacher: str | None = None


def packed(samples: list[Sample]) -> dict[str, Any]:
    sizes = [tuple(sample.pixels.shape[1:]) for sample in samples]
    pixels = torch.zeros(len(samples), *map(max, zip(*sizes, strict=True)), 3, dtype=torch.uint8)
    for row, sample, (height, width) in zip(pixels, samples, sizes, strict=True):
        row[:height, :width] = sample.pixels.permute(1, 2, 0)
    labels = [make_labels(sample.targets.boxes, sample.targets.weights) for sample in samples]
    features = [sample.features for sample in samples if sample.features is not None]
    return {
        "pixels": pixels,
        "sizes": sizes,
        "joined": {key: torch.cat([label[key] for label in labels]) for key in LABEL_KEYS},
        "counts": {key: [len(label[key]) for label in labels] for key in LABEL_KEYS},
        "features": torch.stack(features) if len(features) == len(samples) else None,
        "image_ids": [sample.image_id for sample in samples],
        "teachers": [sample.teacher for sample in samples],
    }


def model_inputs(batch: dict[str, Any]) -> dict[str, Any]:
    """The model's arguments, on the device that the packed batch is on."""
    pixels, columns = batch["pixels"], (batch["joined"][key].split(batch["counts"][key]) for key in LABEL_KEYS)
    inputs: dict[str, Any] = {
        "pixel_values": normalize(pixels.permute(0, 3, 1, 2)),
        "labels": [dict(zip(LABEL_KEYS, row, strict=True)) for row in zip(*columns, strict=True)],
    }
    if len({tuple(size) for size in batch["sizes"]}) > 1:
        inputs["pixel_mask"] = mask = pixels.new_zeros(pixels.shape[:3], dtype=torch.long)
        for row, (height, width) in zip(mask, batch["sizes"], strict=True):
            row[:height, :width] = 1
        inputs["pixel_values"] *= mask[:, None]
    if batch["features"] is not None:
        inputs["backbone_features"] = (batch["features"].permute(0, 3, 1, 2),)
    return inputs
