"""From boxes on a picture to masks and features."""

from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import one_hot

from ..proposal.suppression import suppress_duplicates
from .features import box_masks, hard_grid_masks, pool, soft_grid_masks
from .method import Method
from .segmenter import Segmenter


@dataclass
class Regions:
    """For each box: SAM2's logits and its estimate of their IoU, the mask on the feature grid, and its mean feature."""

    logits: Tensor
    quality: Tensor
    masks: Tensor
    features: Tensor


def describe(segmenter: Segmenter, method: Method, image: Image.Image, features: Tensor, boxes_xyxy: Tensor) -> Regions:
    """Boxes are fractions of the picture, and `features` is its (row, column, channel) map."""
    logits, quality = segmenter.masks_for_boxes(segmenter.encode(image), boxes_xyxy)
    masks = (
        soft_grid_masks(logits, boxes_xyxy, method.grid) if method.soft_masks else hard_grid_masks(logits, method.grid)
    )
    return Regions(logits.cpu(), quality.cpu(), masks.cpu(), pool(features, masks).cpu())


def example_features(
    segmenter: Segmenter, method: Method, image: Image.Image, features: Tensor, boxes_xyxy: Tensor
) -> Tensor:
    """The features of example boxes. The paper drops an example whose mask vanishes; here its box stands in."""
    regions = describe(segmenter, method, image, features, boxes_xyxy)
    return torch.where(
        regions.masks.flatten(1).any(1)[:, None],
        regions.features,
        pool(features, box_masks(boxes_xyxy, method.grid)).cpu(),
    )


def background_features(features: Tensor, boxes_xyxy: Tensor, clusters: int = 16) -> Tensor:
    """The k-means centres of the cells that no box touches."""
    cells = features[box_masks(boxes_xyxy, len(features)).sum(0) == 0]
    centres = cells[torch.linspace(0, len(cells) - 1, min(clusters, len(cells))).long()]
    for _ in range(8 if len(cells) else 0):
        members = one_hot(torch.cdist(cells, centres).argmin(1)).T.float()
        members = members[members.any(1)]
        centres = members @ cells / members.sum(1, keepdim=True)
    return centres


def shortlist(boxes_xyxy: Tensor, promise: Tensor, count: int) -> Tensor:
    """The candidates that are worth a mask, in their own order. Near-copies of a better one wait their turn."""
    return suppress_duplicates(boxes_xyxy, promise.clamp(min=1e-9), count, 0.5)[1].sort().values
