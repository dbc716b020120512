"""From boxes on an image to masks and features."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from ...boxes.nms import linear_decay, soft_nms
from ...boxes.ops import xyxy_to_cxcywh
from ..features import box_masks, hard_grid_masks, pool, soft_grid_masks
from ..method import Method
from ..segmenter import Segmenter, mask_boxes


@dataclass
class Regions:
    """For each box: SAM2's logits, the mask on the feature grid, and its mean feature."""

    logits: Tensor
    masks: Tensor
    features: Tensor


def describe(segmenter: Segmenter, method: Method, image: Image.Image, features: Tensor, boxes_xyxy: Tensor) -> Regions:
    """Boxes are fractions of the image, and `features` is its (row, column, channel) map."""
    logits, _ = segmenter.masks_for_boxes(segmenter.encode(image), boxes_xyxy)
    masks = (
        soft_grid_masks(logits, boxes_xyxy, features.shape[:2])
        if method.soft_masks
        else hard_grid_masks(logits, features.shape[:2])
    )
    return Regions(logits.cpu(), masks.cpu(), pool(features, masks).cpu())


def describe_examples(
    segmenter: Segmenter, method: Method, image: Image.Image, features: Tensor, boxes_xyxy: Tensor
) -> tuple[Tensor, Tensor]:
    """Example boxes' features and margins. The paper drops an example whose mask vanishes; here its box stands in."""
    regions = describe(segmenter, method, image, features, boxes_xyxy)
    under_boxes = pool(features, box_masks(boxes_xyxy, features.shape[:2])).cpu()
    drawn, tight = (xyxy_to_cxcywh(boxes)[:, 2:] for boxes in (boxes_xyxy.cpu(), mask_boxes(regions.logits)))
    margins = (drawn / tight.clamp(min=1e-3)).log().clamp(-0.1, 0.4).mean(1)
    return torch.where(regions.masks.flatten(1).any(1)[:, None], regions.features, under_boxes), margins


def look_alikes(features: Tensor, boxes_xyxy: Tensor, examples: Tensor) -> Tensor:
    """The boxes whose contents resemble an example: likely instances that nobody boxed, and so not background."""
    pooled = pool(features, box_masks(boxes_xyxy, features.shape[:2]))
    return boxes_xyxy[(normalize(pooled) @ normalize(examples).to(pooled.device).T).amax(1) > 0.5]


def background_features(features: Tensor, boxes_xyxy: Tensor, clusters: int = 16) -> Tensor:
    """The k-means centres of the cells that no box touches."""
    cells = features[box_masks(boxes_xyxy, features.shape[:2]).sum(0) == 0]
    centres = cells[torch.linspace(0, len(cells) - 1, min(clusters, len(cells))).long()]
    for _ in range(8 if len(cells) else 0):
        members = one_hot(torch.cdist(cells, centres).argmin(1)).T.float()
        members = members[members.any(1)]
        centres = members @ cells / members.sum(1, keepdim=True)
    return centres


def shortlist(boxes_xyxy: Tensor, promise: Tensor, count: int, all_from: float) -> Tensor:
    """The candidates that are worth a mask, in their own order. Near-copies of a better one wait their turn."""
    return soft_nms(boxes_xyxy, promise.clamp(min=1e-9), linear_decay(0.5), count, all_from)[1].sort().values
