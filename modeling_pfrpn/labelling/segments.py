"""Boxes for everything that SAM2 can cut out of an image."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import nms

from ..fewshot.segmenter import EncodedImage, Segmenter, mask_boxes

GRID = 24
ROUNDS = 4
POINTS_PER_ROUND = 24


def segment_everything(segmenter: Segmenter, image: EncodedImage) -> tuple[Tensor, Tensor, Tensor]:
    """Corner boxes as fractions, confidences and mask logits, best first.

    Each round prompts the grid cells that lie furthest from earlier prompts and outside the small masks found so
    far, and favours busy cells, so that a hundred prompts reach small objects too.
    """
    centres = (torch.arange(GRID) + 0.5) / GRID
    points = torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1).flatten(0, 1)
    cells = image.cells.float().T.reshape(1, -1, image.side, image.side).cpu()
    contrast = (cells - functional.avg_pool2d(cells, 5, 1, 2, count_include_pad=False)).norm(dim=1, keepdim=True)
    interest = functional.interpolate(contrast, (GRID, GRID), mode="bilinear").flatten() ** 2
    distance = torch.ones(GRID**2)
    found = []
    for _ in range(ROUNDS):
        chosen = []
        for _ in range(POINTS_PER_ROUND):
            chosen.append(points[(distance * interest).argmax()])
            distance = torch.minimum(distance, (points - chosen[-1]).norm(dim=1))
        logits, quality = segmenter.masks_for_points(image, torch.stack(chosen))
        found.append(_object_like(logits[quality > 0.55].cpu(), quality[quality > 0.55].cpu()))
        masks = (found[-1][2] > 0).float()
        small = masks[masks.mean((1, 2)) < 0.05].sum(0).clamp(max=1)
        interest = interest * (1 - 0.8 * functional.adaptive_avg_pool2d(small[None], GRID).flatten())
    boxes, confidence, logits = (torch.cat(parts) for parts in zip(*found, strict=True))
    keep = nms(boxes, confidence, 0.6)
    return boxes[keep], confidence[keep], logits[keep]


def _object_like(logits: Tensor, quality: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Drop unstable and scattered masks, specks, and backgrounds: masks that run along the image's edges."""
    boxes = mask_boxes(logits)
    area, core, halo = ((logits > level).sum((1, 2)) for level in (0, 0.7, -0.7))
    stability = core / halo.clamp(min=1)
    sides = (boxes[:, 2:] - boxes[:, :2]) * logits.shape[-1]
    rim = torch.cat([logits[:, 0], logits[:, -1], logits[:, :, 0], logits[:, :, -1]], 1)
    keep = (stability > 0.78) & (area >= 5) & (area > 0.2 * sides.prod(1)) & ((rim > 0).float().mean(1) < 0.2)
    # The boxes of what is left must not hang on stray pixels.
    keep &= ((mask_boxes(logits - 0.7) - boxes).abs() * logits.shape[-1] < 1 + 0.1 * sides.repeat(1, 2)).all(1)
    return boxes[keep], (quality * stability)[keep], logits[keep]
