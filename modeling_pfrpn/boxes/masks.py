"""COCO run-length masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from torch import Tensor
from torch.nn import functional

from .detections import Detections, Result


def _columns(logits: Tensor, window: Sequence[int]) -> np.ndarray:
    """The mask at the window's size, transposed, since COCO's runs go down the columns."""
    size_wh = window[2] - window[0], window[3] - window[1]
    enlarged = functional.interpolate(logits.T[None, None].float().contiguous(), size_wh, mode="bilinear")
    return (enlarged[0, 0] > 0).cpu().numpy()


def encode_mask(logits: Tensor, size_wh: tuple[int, ...], window: Sequence[int] | None = None) -> dict[str, Any]:
    """Enlarge one low-resolution mask to its window, by default the whole image, and run-length encode it."""
    (width, height), window = size_wh, window or (0, 0, *size_wh)
    edges = np.diff(_columns(logits, window), prepend=False, append=False)
    columns, rows = np.divmod(np.flatnonzero(edges), edges.shape[1])
    # A run that ends one column and starts the next has two edges in one place, and so none.
    places, counts = np.unique((columns + window[0]) * height + rows + window[1], return_counts=True)
    runs = np.diff(np.union1d(places[counts == 1], [width * height]), prepend=0)
    encoded = coco_mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}


def full_mask(logits: Tensor, size_wh: tuple[int, ...], window: Sequence[int]) -> np.ndarray:
    """The same as a boolean (height, width) array. Its untouched pages take no memory."""
    mask = np.zeros(size_wh[::-1], dtype=bool)
    np.copyto(mask[window[1] : window[3], window[0] : window[2]], True, where=_columns(logits, window).T)
    return mask


def decode_mask(encoded: dict[str, Any]) -> np.ndarray:
    """A boolean (height, width) array."""
    return coco_mask.decode(dict(encoded)).view(bool)


def mask_area(encoded: dict[str, Any]) -> int:
    return int(coco_mask.area(dict(encoded)))


def masked_results(found: Detections, size_wh: tuple[int, int], masks: bool | str) -> list[Result]:
    """With `masks`, each result has a boolean array of the image's size or, for "rle", a run-length mask."""
    results, make = found.to_results(), encode_mask if masks == "rle" else full_mask
    if masks and found.mask_logits is not None and found.windows is not None:
        for result, logits, window in zip(results, found.mask_logits, found.windows.tolist(), strict=True):
            result["mask"] = make(logits, size_wh, window)
    return results
