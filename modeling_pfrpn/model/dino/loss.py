"""The one-to-one loss of the DINO-style head: Hungarian matching, then focal, L1, GIoU and centerness terms."""

import torch
import torch.distributed as distributed
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from ...boxes.ops import centerness, cxcywh_to_xyxy, generalized_iou
from ..configuration_pfrpn import PFRPNConfig
from ..parts.predictions import Predictions
from .denoising import Denoising

Matches = list[tuple[Tensor, Tensor]]
"""For each image, query indices and the index of the box that each is matched with."""


@torch.no_grad()
def match(stage: Predictions, gt_boxes: list[Tensor], config: PFRPNConfig) -> Matches:
    probability, alpha = stage.logits.sigmoid(), config.focal_alpha
    as_object = -alpha * (1 - probability) ** 2 * (probability + 1e-12).log()
    as_background = -(1 - alpha) * probability**2 * (1 - probability + 1e-12).log()
    index = config.object_token_index
    class_costs = as_background.sum(-1) - as_background[..., index] + as_object[..., index]
    matches = []
    for class_cost, boxes, gt in zip(class_costs, stage.boxes, gt_boxes, strict=True):
        cost = (
            config.class_cost * class_cost[:, None]
            + config.bbox_cost * (boxes[:, None] - gt).abs().sum(-1)
            - config.giou_cost * generalized_iou(cxcywh_to_xyxy(boxes)[:, None], cxcywh_to_xyxy(gt))
        )
        # A diverged model should show as a non-finite loss, not as an error in the matcher.
        gt_idx, queries = linear_sum_assignment(cost.nan_to_num(0, 0, 0).T.cpu())
        matches.append((torch.as_tensor(queries, device=boxes.device), torch.as_tensor(gt_idx, device=boxes.device)))
    return matches


def _terms(stage: Predictions, gt_boxes: list[Tensor], matches: Matches, config: PFRPNConfig) -> dict[str, Tensor]:
    images = torch.cat([torch.full_like(queries, image) for image, (queries, _) in enumerate(matches)])
    queries = torch.cat([queries for queries, _ in matches])
    gt = torch.cat([boxes[gt_idx] for boxes, (_, gt_idx) in zip(gt_boxes, matches, strict=True)])
    boxes = stage.boxes[images, queries]
    cls_targets = torch.zeros_like(stage.logits)
    cls_targets[images, queries, config.object_token_index] = 1
    terms = {
        "loss_cls": config.class_loss_coefficient * sigmoid_focal_loss(stage.logits, cls_targets, config.focal_alpha),
        "loss_bbox": config.bbox_loss_coefficient * (boxes - gt).abs(),
        "loss_iou": config.giou_loss_coefficient * (1 - generalized_iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(gt))),
    }
    if config.use_centerness:
        error = stage.centerness_logits[images, queries].sigmoid() - centerness(
            boxes.detach()[:, :2], cxcywh_to_xyxy(gt)
        )
        terms["loss_ctr"] = config.centerness_loss_coefficient * error.abs()
    return {name: values.sum() for name, values in terms.items()}


def _mean_over_processes(count: int, like: Tensor) -> Tensor:
    total = like.new_tensor(count)
    if distributed.is_available() and distributed.is_initialized() and torch.is_grad_enabled():
        distributed.all_reduce(total)
        total = total / distributed.get_world_size()
    return total.clamp(min=1)


def matched_loss(
    stages: dict[str, Predictions],
    denoised: dict[str, Predictions],
    denoising: Denoising | None,
    gt_boxes: list[Tensor],
    config: PFRPNConfig,
) -> dict[str, Tensor]:
    """Weighted terms, each named by its stage's prefix."""
    boxes = stages[""].boxes
    count = _mean_over_processes(sum(min(len(gt), boxes.shape[1]) for gt in gt_boxes), boxes)
    copies = _mean_over_processes(sum(map(len, gt_boxes)) * (denoising.groups if denoising else 0), boxes)
    losses = {}
    for prefix, stage in stages.items():
        terms = _terms(stage, gt_boxes, match(stage, gt_boxes, config), config)
        losses.update({prefix + name: value / count for name, value in terms.items()})
    if denoising:
        known = [denoising.matches(len(gt)) for gt in gt_boxes]
        for prefix, stage in denoised.items():
            losses.update(
                {f"{prefix}dn_{name}": value / copies for name, value in _terms(stage, gt_boxes, known, config).items()}
            )
    return losses
