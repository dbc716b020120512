"""Graph diffusion and the paper's comparisons to it, behind one call."""

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ..boxes.nms import gaussian_decay, soft_nms
from .diffusion import coverage_graph, graph_diffusion
from .method import Method

NMS_IOU = 0.5
SOFT_NMS_SIGMA = 0.5


def refine(
    method: Method, boxes: Tensor, masks: Tensor, scores: Tensor, labels: Tensor, rank: Tensor, features: Tensor
) -> Tensor:
    """New scores for one image's detections. `rank` orders them for diffusion, and `features` have unit length."""
    if method.refinement == "diffusion":
        return graph_diffusion(masks, scores, rank, labels, method.alpha, method.strength)
    if method.refinement == "nms":
        kept = batched_nms(boxes, scores, labels, NMS_IOU)
        return torch.zeros_like(scores).index_copy(0, kept, scores[kept])
    if method.refinement == "soft-nms":
        decay = gaussian_decay(SOFT_NMS_SIGMA)
        lowered, kept = soft_nms(boxes, scores, decay, len(scores), rivals=lambda best: labels == labels[best])
        return torch.zeros_like(scores).index_copy(0, kept, lowered)
    if method.refinement == "soft-merge":
        # Coverage by a better-scoring mask, weighted by how alike the two look.
        covered = coverage_graph(masks, scores, labels) * (features @ features.T).clamp(0, 1)
        return scores * (1 - covered.amax(1)).sqrt()
    return scores
