"""COCO run-length masks."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from torch import Tensor
from torch.nn import functional


def encode_mask(logits: Tensor, size_wh: tuple[int, ...]) -> dict[str, Any]:
    """Enlarge one low-resolution mask to the image's size and run-length encode it."""
    # COCO runs go down the columns, so the mask is enlarged transposed.
    columns = functional.interpolate(logits.T[None, None].float().contiguous(), size_wh, mode="bilinear")[0, 0] > 0
    encoded = coco_mask.encode(columns.cpu().numpy().view(np.uint8).T)
    return {"size": [int(side) for side in encoded["size"]], "counts": encoded["counts"].decode()}


def decode_mask(encoded: dict[str, Any]) -> np.ndarray:
    """A boolean (height, width) array."""
    return coco_mask.decode(dict(encoded)).view(bool)


def mask_area(encoded: dict[str, Any]) -> int:
    return int(coco_mask.area(dict(encoded)))
