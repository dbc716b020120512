"""DINO's denoising queries: noisy copies of the true boxes, which the decoder learns to restore or reject."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...boxes.ops import cxcywh_to_xyxy, inverse_sigmoid, xyxy_to_cxcywh


@dataclass
class Denoising:
    """`groups` times M positive then M negative slots, where M is the batch's largest number of boxes."""

    box_logits: Tensor
    used: Tensor
    groups: int

    @classmethod
    def draw(cls, targets: list[Tensor], budget: int) -> Denoising | None:
        most = max(len(boxes) for boxes in targets)
        if not most or not budget:
            return None
        groups = max(1, budget // most)
        box_logits = targets[0].new_zeros(len(targets), groups, 2, most, 4)
        used = torch.zeros_like(box_logits[..., 0], dtype=torch.bool)
        for image, boxes in enumerate(targets):
            distance = torch.rand(groups, 2, *boxes.shape, device=boxes.device)
            distance[:, 1] += 1
            noise = distance * (torch.randint_like(distance, 2) * 2 - 1) * boxes[:, 2:].repeat(1, 2) / 2
            noisy = xyxy_to_cxcywh((cxcywh_to_xyxy(boxes) + noise).clamp(0, 1))
            box_logits[image, :, :, : len(boxes)] = inverse_sigmoid(noisy, 1e-3)
            used[image, :, :, : len(boxes)] = True
        return cls(box_logits.flatten(1, 3), used.flatten(1), groups)

    @property
    def count(self) -> int:
        return self.used.shape[1]

    def attn_mask(self, queries: int) -> Tensor:
        """Which slot may see which: a denoising slot is seen only by its own group, a real query by all."""
        slots = torch.arange(self.count + queries, device=self.used.device)
        group = slots // (self.count // self.groups)
        return (group[:, None] == group) | (slots >= self.count)

    def matches(self, boxes: int) -> tuple[Tensor, Tensor]:
        """The positive slots of an image with this many boxes, and the box that each copies."""
        copied = torch.arange(boxes, device=self.used.device)
        first = torch.arange(0, self.count, self.count // self.groups, device=self.used.device)
        return (first[:, None] + copied).flatten(), copied.repeat(self.groups)
