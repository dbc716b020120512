"""Images and annotations in, boxes in the images' own pixels out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor

from ..boxes.checks import checked_boxes
from ..boxes.detections import Detections, check_threshold
from ..boxes.ops import cxcywh_to_xyxy, xyxy_to_cxcywh
from ..images.pixels import pad_batch, resized_pixels
from ..images.reading import load_image
from .dense.neck import CELL

RAW_PROPOSALS = 100
RELEASE_SIZE = {"shortest_edge": 800, "longest_edge": 1333}


class PFRPNImageProcessor(BaseImageProcessor):
    """Prepares images for PF-RPN and reads its output.

    Args:
        size: `{"height", "width"}` stretches every image to one size; `{"shortest_edge", "longest_edge"}` keeps
            its shape, as the release does, and pads a batch.
        antialias: The release resizes without.
        duplicate_iou: For dense models, which answer an object several times: the overlap with a better box above
            which a box's score starts to fall. None keeps the model's scores.
    """

    model_input_names = ["pixel_values", "pixel_mask"]

    def __init__(
        self,
        size: dict[str, int] | None = None,
        antialias: bool = False,
        duplicate_iou: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = dict(size or RELEASE_SIZE)
        if set(self.size) not in ({"height", "width"}, set(RELEASE_SIZE), {"max_pixels"}):
            raise ValueError(f"size needs height and width, shortest_edge and longest_edge, or max_pixels, not {size}")
        self.antialias = antialias
        self.duplicate_iou = duplicate_iou

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"auto_map": {"AutoImageProcessor": "image_processing_pfrpn.PFRPNImageProcessor"}}

    @property
    def settings(self) -> dict[str, Any]:
        return {"size": dict(self.size), "antialias": self.antialias, "duplicate_iou": self.duplicate_iou}

    @property
    def needed_side(self) -> int | None:
        """The side that an image must keep when it is decoded at a reduced size; None where it must not be."""
        side = max(self.resized_size((1, 1))) if "max_pixels" in self.size else max(self.size.values())
        return side if self.antialias else None

    def resized_size(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        """The model's input (height, width) for an image of this (width, height)."""
        if "height" in self.size:
            return self.size["height"], self.size["width"]
        if "max_pixels" in self.size:
            cells = self.size["max_pixels"] // CELL**2
            short = max(2, round(math.sqrt(cells * min(size_wh) / max(size_wh))))
            sides = sorted([short * CELL, cells // short * CELL], reverse=size_wh[1] > size_wh[0])
            return sides[0], sides[1]
        scale = min(self.size["longest_edge"] / max(size_wh), self.size["shortest_edge"] / min(size_wh))
        # A sliver is widened until every level of the pyramid has a cell.
        return max(int(size_wh[1] * scale), 32), max(int(size_wh[0] * scale), 32)

    def preprocess(self, images: Any, annotations: Any = None, return_tensors: str = "pt") -> BatchFeature:
        """`pixel_values` and `pixel_mask`, and `labels` if there are annotations.

        Annotations are COCO's, as for Transformers' detectors: a dict an image, with `annotations`, a list of
        dicts whose `bbox` is (x, y, width, height) in pixels. Crowd boxes are not taught as objects.
        """
        if return_tensors != "pt":
            raise ValueError("PF-RPN's image processor returns PyTorch tensors only")
        is_batch = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        images = [load_image(image, self.needed_side) for image in (images if is_batch else [images])]
        pixels = [resized_pixels(one.rgb, self.resized_size(one.size_wh), self.antialias) for one in images]
        batch = BatchFeature(pad_batch(pixels))
        if annotations is not None:
            annotations = [annotations] if isinstance(annotations, dict) else annotations
            batch["labels"] = [
                _labels(entry, one.size_wh, number)
                for number, (entry, one) in enumerate(zip(annotations, images, strict=True), 1)
            ]
        return batch

    def post_process_object_detection(
        self,
        outputs: Any,
        threshold: float = 0.0,
        target_sizes: Sequence[Sequence[int]] | Tensor | None = None,
        top_k: int | None = None,
    ) -> list[dict[str, Tensor]]:
        """For each image its best `scores`, `labels` and corner `boxes`, scaled to its (height, width) if given.

        With no `top_k` these are all that reach the threshold or, with no threshold either, a hundred.
        """
        check_threshold(threshold)
        results = []
        for image in range(len(outputs["scores"])):
            size_hw = (1, 1) if target_sizes is None else torch.as_tensor(target_sizes[image]).tolist()
            found = self.detections(outputs, image, (size_hw[1], size_hw[0]), *box_limits(top_k, threshold))
            found = found[found.scores >= threshold]
            results.append({"scores": found.scores, "labels": found.labels, "boxes": found.boxes})
        return results

    def detections(
        self, outputs: Any, image: int, size_wh: Sequence[int], top_k: int, all_from: float = torch.inf
    ) -> Detections:
        """One image's best `top_k` boxes, and all from a score. The outputs may be tensors or NumPy arrays."""
        boxes, scores = (
            torch.as_tensor(outputs[key][image]).detach().float().cpu() for key in ("pred_boxes", "scores")
        )
        found = Detections.nameless(cxcywh_to_xyxy(boxes).clamp(0, 1), scores).best(top_k, self.duplicate_iou, all_from)
        return replace(found, boxes=found.boxes * torch.tensor([*size_wh] * 2))


def box_limits(top_k: int | None, threshold: float) -> tuple[int, float]:
    """How many boxes to give, and the score from which none is left out. Only the user's own limit drops one."""
    return (RAW_PROPOSALS, threshold or torch.inf) if top_k is None else (int(top_k), torch.inf)


def _labels(entry: dict[str, Any], size_wh: tuple[int, int], number: int) -> dict[str, Tensor]:
    objects = entry["annotations"]
    boxes = checked_boxes([list(item["bbox"]) for item in objects], size_wh, f"image {number} of the batch", "xywh")
    crowd = torch.tensor([bool(item.get("iscrowd")) for item in objects], dtype=torch.bool)
    return make_labels(torch.tensor(boxes, dtype=torch.float32) / torch.tensor(size_wh * 2), (~crowd).float())


def make_labels(boxes_xyxy: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """One image's `labels` from corner boxes as fractions. A box of weight zero is a region to ignore."""
    boxes = xyxy_to_cxcywh(boxes_xyxy.clamp(0, 1))
    taught = (weights > 0) & (boxes[:, 2:] > 0).all(1)
    return {
        "boxes": boxes[taught],
        "class_labels": torch.zeros(int(taught.sum()), dtype=torch.long),
        "weights": weights[taught],
        "ignored_boxes": boxes[weights == 0],
        "box_count": taught.sum()[None],
    }
