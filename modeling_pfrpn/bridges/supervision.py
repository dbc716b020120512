"""Results for Roboflow's `supervision`, which draws, tracks and counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..boxes.detections import Detections, Result
from ..boxes.masks import decode_mask


def to_supervision(results: Sequence[Result], classes: Sequence[str] | None = None) -> Any:
    """One image's results as `supervision.Detections`, with their masks of either kind.

    `class_id` counts through `classes`, such as a pipeline's. Without them it counts through this image's names.
    """
    import supervision

    found = Detections.from_results(results)
    numbers = {name: number for number, name in enumerate(sorted(found.classes) if classes is None else classes)}
    if unknown := set(found.classes) - numbers.keys():
        raise ValueError(f"'{min(unknown)}' is not among the classes")
    masks = [result["mask"] for result in results if "mask" in result]
    masks = [decode_mask(mask) if isinstance(mask, dict) else mask for mask in masks]
    return supervision.Detections(
        xyxy=found.boxes.float().numpy(),
        mask=np.stack(masks) if masks else None,
        confidence=found.scores.float().numpy(),
        class_id=np.array([numbers[name] for name in found.names], dtype=int),
        data={"class_name": np.array(found.names, dtype=str)},
    )
