"""The checks that people's boxes must pass, whichever way they come in."""

from typing import Any

import numpy as np

from ..common.errors import DataError

EDGE_TOLERANCE = 0.1
"""How far, as a share of the image's side, a box may pass the edge and still be clipped instead of refused."""


def checked_boxes(
    given: Any, size_wh: tuple[int, int], name: str, box_format: str = "xyxy", normalized: bool = False
) -> np.ndarray:
    """Clipped (n, 4) corners in pixels. An error starts with `name`."""
    try:
        stated = np.array(given, dtype=np.float64).reshape(len(given), 4)
    except (ValueError, TypeError) as error:
        raise DataError(f"{name}: each box must be four numbers, not {given}") from error
    limits = np.array(size_wh * 2)
    start, end = np.split(stated * (limits if normalized else 1), 2, axis=1)
    if box_format == "cxcywh":
        start = start - end / 2
    boxes = np.hstack([start, end if box_format == "xyxy" else start + end])
    slack = np.maximum(EDGE_TOLERANCE * limits, 2)
    clipped = boxes.clip(0, limits)
    vanished = (clipped[:, 2:] <= clipped[:, :2]).any(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
    outside = ((boxes < -slack) | (boxes > limits + slack)).any(1) | vanished
    looks_normalized = stated.size and 0 < stated.max() <= 1 and not normalized and min(size_wh) > 8
    for problem, found in {
        "is not finite": ~np.isfinite(boxes).all(1),
        "has a negative width or height": (boxes[:, 2:] < boxes[:, :2]).any(1),
        f"lies outside the {size_wh[0]}x{size_wh[1]} image": outside,
        "looks normalised to [0, 1], not in pixels": np.full(len(boxes), bool(looks_normalized)),
    }.items():
        if found.any():
            index, kind = int(found.argmax()), f"{'normalised ' if normalized else ''}{box_format}"
            raise DataError(f"{name}: box {index + 1}, {stated[index].tolist()}, read as {kind}, {problem}")
    return clipped
