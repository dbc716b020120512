"""Images and annotations in, boxes in the images' own pixels out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.image_processing_utils import BaseImageProcessor

from ..boxes.alternatives import with_alternatives
from ..boxes.checks import checked_boxes
from ..boxes.detections import Detections, check_threshold
from ..boxes.ops import cxcywh_to_xyxy, xyxy_to_cxcywh
from ..images.pixels import pad_batch, resized_pixels
from ..images.reading import load_image
from .dense.neck import CELL, whole_cells

SETTINGS = {
    "size": dict,
    "antialias": bool,
    "duplicate_iou": float | None,
    "alternatives": bool,
    "looks_closer": bool,
    "for_detector": bool,
}
RAW_PROPOSALS = 100
RELEASE_SIZE = {"shortest_edge": 800, "longest_edge": 1333}


@dataclass(frozen=True)
class Limits:
    """An image's result is its best `top_k` boxes and all from the score `all_from`, but none below `threshold`."""

    top_k: int
    threshold: float
    all_from: float

    @classmethod
    def of(cls, top_k: int | None, threshold: float = 0.0, all_from: float = torch.inf) -> Limits:
        """Only the user's own `top_k` drops a box that reaches the threshold."""
        check_threshold(threshold)
        if top_k is None:
            return cls(RAW_PROPOSALS, threshold, min(threshold or torch.inf, all_from))
        return cls(int(top_k), threshold, all_from)


class PFRPNImageProcessor(BaseImageProcessor):
    """Prepares images for PF-RPN and reads its output.

    Args:
        size: `{"height", "width"}` stretches every image to one size; `{"shortest_edge", "longest_edge"}` keeps
            its shape, as the release does, and pads a batch; so does `{"max_pixels"}`, in whole patches.
        antialias: The release resizes without.
        duplicate_iou: For dense models, which answer an object several times: the overlap with a better box above
            which a box's score starts to fall. None keeps the model's scores.
        alternatives: Whether raw proposals also have looser and tighter boxes, if the model estimates its errors.
        looks_closer: Whether the pipelines run tiles on their own where an image is long or its objects are small.
        for_detector: Whether the model has classes. It is then given the `images` too, and chooses its own passes.
    """

    model_input_names = ["pixel_values", "pixel_mask"]

    def __init__(
        self,
        size: dict[str, int] | None = None,
        antialias: bool = False,
        duplicate_iou: float | None = None,
        alternatives: bool = False,
        looks_closer: bool = False,
        for_detector: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = dict(size or RELEASE_SIZE)
        if set(self.size) not in ({"height", "width"}, set(RELEASE_SIZE), {"max_pixels"}):
            raise ValueError(f"size needs height and width, shortest_edge and longest_edge, or max_pixels, not {size}")
        self.antialias = antialias
        self.duplicate_iou = duplicate_iou
        self.alternatives = alternatives
        self.looks_closer = looks_closer
        self.for_detector = for_detector

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"auto_map": {"AutoImageProcessor": "image_processing_pfrpn.PFRPNImageProcessor"}}

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS} | {"size": dict(self.size)}

    @property
    def in_whole_cells(self) -> bool:
        """Whether inputs have any shape that is made of a dense model's cells."""
        return "max_pixels" in self.size

    @property
    def needed_side(self) -> int | None:
        """The side that an image must keep when it is decoded at a reduced size; None where it must not be."""
        side = max(self.resized_size((1, 1))) if self.in_whole_cells else max(self.size.values())
        return side if self.antialias else None

    def scaled(self, side: float) -> PFRPNImageProcessor:
        """One whose inputs' sides are so many times as long."""
        if side == 1:
            return self
        other, power = copy.copy(self), 2 if self.in_whole_cells else 1
        other.size = {key: max(round(value * side**power / CELL), 2) * CELL for key, value in self.size.items()}
        return other

    def resized_size(self, size_wh: tuple[int, int]) -> tuple[int, int]:
        """The model's input (height, width) for an image of this (width, height)."""
        if "height" in self.size:
            return self.size["height"], self.size["width"]
        if self.in_whole_cells:
            height, width = whole_cells(torch.tensor(size_wh), torch.tensor(self.size["max_pixels"])).tolist()
            return int(height), int(width)
        scale = min(self.size["longest_edge"] / max(size_wh), self.size["shortest_edge"] / min(size_wh))
        # A sliver is widened until every level of the pyramid has a cell.
        return max(int(size_wh[1] * scale), 32), max(int(size_wh[0] * scale), 32)

    def preprocess(self, images: Any, annotations: Any = None, return_tensors: str = "pt") -> BatchFeature:
        """`pixel_values` and `pixel_mask`, and `labels` if there are annotations.

        Annotations are COCO's, as for Transformers' detectors: a dict an image, with `annotations`, a list of
        dicts whose `bbox` is (x, y, width, height) in pixels. Crowd boxes are not taught as objects. A detector
        also reads each `category_id`, the class's number in its `id2label`.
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
                _labels(entry, one.size_wh, number, self.for_detector)
                for number, (entry, one) in enumerate(zip(annotations, images, strict=True), 1)
            ]
        elif self.for_detector:
            batch["images"] = images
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
        results = []
        for image in range(len(outputs["scores"])):
            size_hw = (1, 1) if target_sizes is None else torch.as_tensor(target_sizes[image]).tolist()
            size_wh, limits = (size_hw[1], size_hw[0]), Limits.of(top_k, threshold)
            if self.for_detector:
                boxes = cxcywh_to_xyxy(outputs["pred_boxes"][image].detach().float().cpu()).clamp(0, 1)
                scores = outputs["logits"][image].detach().float().cpu().sigmoid()
                found = Detections.named(boxes * torch.tensor(size_wh * 2), scores).as_labels(threshold, top_k)
            else:
                found = self.finished(self.detections(outputs, image, size_wh, limits), size_wh, limits)
            results.append({"scores": found.scores, "labels": found.labels, "boxes": found.boxes})
        return results

    def detections(self, outputs: Any, image: int, size_wh: tuple[int, int], limits: Limits) -> Detections:
        """One image's best boxes, a hundred at least, in its pixels. The outputs may be tensors or NumPy arrays."""
        keys = [key for key in ("pred_boxes", "scores", "box_errors") if outputs.get(key) is not None]
        boxes, *more = (torch.as_tensor(outputs[key][image]).detach().float().cpu() for key in keys)
        found = Detections.nameless(cxcywh_to_xyxy(boxes).clamp(0, 1), *more)
        found = found.best(max(limits.top_k, RAW_PROPOSALS), self.duplicate_iou, limits.all_from)
        return replace(found, boxes=found.boxes * torch.tensor(size_wh * 2))

    def finished(self, found: Detections, size_wh: tuple[int, int], limits: Limits) -> Detections:
        """The boxes that reach the threshold or, as raw proposals, the best among them and their alternatives."""
        if self.alternatives and not limits.threshold:
            found = with_alternatives(found, size_wh)
        return found[found.scores >= limits.threshold].best(limits.top_k, None, limits.all_from)


def _labels(entry: dict[str, Any], size_wh: tuple[int, int], number: int, named: bool) -> dict[str, Tensor]:
    objects = entry["annotations"]
    boxes = checked_boxes([list(item["bbox"]) for item in objects], size_wh, f"image {number} of the batch", "xywh")
    crowd = torch.tensor([bool(item.get("iscrowd")) for item in objects], dtype=torch.bool)
    if named and not all("category_id" in item for item in objects):
        raise ValueError(f"image {number} of the batch: a detector needs a category_id for each box")
    classes = torch.tensor([item["category_id"] if named else 0 for item in objects], dtype=torch.long)
    return make_labels(torch.tensor(boxes, dtype=torch.float32) / torch.tensor(size_wh * 2), (~crowd).float(), classes)


def make_labels(boxes_xyxy: Tensor, weights: Tensor, classes: Tensor | None = None) -> dict[str, Tensor]:
    """One image's `labels` from corner boxes as fractions. A box of weight zero is a region to ignore."""
    boxes = xyxy_to_cxcywh(boxes_xyxy.clamp(0, 1))
    taught = (weights > 0) & (boxes[:, 2:] > 0).all(1)
    return {
        "boxes": boxes[taught],
        "class_labels": (torch.zeros_like(weights, dtype=torch.long) if classes is None else classes)[taught],
        "weights": weights[taught],
        "ignored_boxes": boxes[weights == 0],
        "box_count": taught.sum()[None],
    }
