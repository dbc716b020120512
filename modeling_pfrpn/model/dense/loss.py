"""The one-to-many loss of a dense model, which converges in minutes where one-to-one matching takes days.

Several cells, and every query that is near enough, are matched with each box. Class scores learn the IoU times the
box's weight, by Quality Focal Loss. Centerness learns how well a box is placed, and only near objects: it never
sees background, so it cannot learn that an unlabelled object is background.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...boxes.ops import centerness, cxcywh_to_xyxy, generalized_iou, iou
from ..configuration_pfrpn import PFRPNConfig
from ..parts.levels import Levels
from ..parts.predictions import Decoded, Predictions, Selection, by_prefix, take_rows
from .selection import ANCHOR_CELLS

TOPK_PER_GT = 7
QUERY_IOU = 0.4


@dataclass
class PaddedTargets:
    """Boxes (batch, box, 4) as cxcywh, padded with boxes of weight zero, and the regions that teach nothing."""

    boxes: Tensor
    weights: Tensor
    ignored: Tensor

    @classmethod
    def pad(cls, labels: list[dict[str, Tensor]]) -> PaddedTargets:
        def padded(rows: list[Tensor]) -> Tensor:
            return pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1].float()

        return cls(
            padded([label["boxes"] for label in labels]),
            padded([label.get("weights", torch.ones_like(label["boxes"][:, 0])) for label in labels]),
            padded([label.get("ignored_boxes", label["boxes"][:0]) for label in labels]),
        )


@torch.no_grad()
def assign_cells(boxes: Tensor, targets: PaddedTargets, levels: Levels) -> tuple[Tensor, Tensor]:
    """Top-k assignment: each cell's box and how well it suits it, 1 for a box's best cell and 0 for background.

    The candidates are the 3x3 cells round a box's centre on every level.
    """
    sizes = levels.valid_sizes[:, None, :, None]
    centre, extent = (part[:, :, None, None] * sizes for part in targets.boxes.split(2, -1))
    steps = torch.arange(-1, 2, device=boxes.device)
    cell = centre.floor() + torch.cartesian_prod(steps, steps)
    distance = ((cell + 0.5 - centre) / (0.25 * extent + 0.35)).square().sum(-1)
    misfit = (extent.prod(-1).sqrt().clamp(min=1e-3) / ANCHOR_CELLS).log2()
    misfit = misfit.abs() - misfit.abs().amin(2, keepdim=True)
    prior = (-distance / 2 - misfit.square()).exp() * ((cell >= 0) & (cell < sizes)).all(-1)
    counts, columns = boxes.new_tensor([levels.counts, [columns for _, columns in levels.shapes]])[..., None]
    index = counts.cumsum(0) - counts + cell[..., 1] * columns + cell[..., 0]
    index = index.long().clamp(0, boxes.shape[1] - 1).flatten(2)
    predicted = cxcywh_to_xyxy(take_rows(boxes, index.flatten(1))).unflatten(1, index.shape[1:])
    fit = prior.flatten(2) * (0.1 + iou(predicted, cxcywh_to_xyxy(targets.boxes)[:, :, None]))
    fit, best = (fit * (targets.weights > 0)[..., None]).nan_to_num().topk(TOPK_PER_GT)
    fit, index = (fit / fit[..., :1].clamp(min=1e-9)).flatten(1), index.gather(2, best).flatten(1)
    # A cell that two boxes want goes to the one that it suits more, a surer box before a less sure one.
    claim = (fit * (fit > 0.15) * (1 + targets.weights.repeat_interleave(TOPK_PER_GT, 1)) * 1000).long()
    winner = torch.zeros_like(boxes[..., 0], dtype=torch.long).scatter_reduce(
        1, index, claim * claim.shape[1] + torch.arange(claim.shape[1], device=boxes.device), "amax"
    )
    slot = winner % claim.shape[1]
    return slot // TOPK_PER_GT, fit.gather(1, slot) * (winner >= claim.shape[1])


@torch.no_grad()
def assign_queries(boxes: Tensor, targets: PaddedTargets, least_iou: float = QUERY_IOU) -> tuple[Tensor, Tensor]:
    """For each query, the box that it overlaps most, and 1 if that is enough for a match."""
    overlap, matched_gt_idx = iou(cxcywh_to_xyxy(boxes)[:, :, None], cxcywh_to_xyxy(targets.boxes)[:, None]).max(-1)
    return matched_gt_idx, (overlap > least_iou).float()


class MatchedPairs:
    """The predictions that are matched with a box, each with its box and its share of the loss."""

    def __init__(self, stage: Predictions, targets: PaddedTargets, matched_gt_idx: Tensor, fit: Tensor) -> None:
        self.stage, self.fit = stage, fit
        self.chosen = chosen = (fit > 0).nonzero(as_tuple=True)
        self.boxes, self.gt_boxes = stage.boxes[chosen], targets.boxes[chosen[0], matched_gt_idx[chosen]]
        self.gt_weights = targets.weights[chosen[0], matched_gt_idx[chosen]]
        # A crowded image counts for more than an empty one, but not in proportion.
        image_shares = (targets.weights.sum(1, keepdim=True) + 4).rsqrt()
        shares = fit[chosen] * self.gt_weights * image_shares[chosen[0], 0]
        total = shares.sum().clamp(min=1)
        self.shares, self.image_shares = shares / total, image_shares / total

    def box_terms(self, config: PFRPNConfig) -> dict[str, Tensor]:
        corners, gt_boxes = cxcywh_to_xyxy(self.boxes), cxcywh_to_xyxy(self.gt_boxes)
        edge_error = ((corners - gt_boxes).abs() / (self.gt_boxes[:, 2:].repeat(1, 2) + 0.01)).clamp(max=1).mean(-1)
        return {
            "loss_bbox": config.bbox_loss_coefficient * edge_error @ self.shares,
            "loss_iou": config.giou_loss_coefficient * (1 - generalized_iou(corners, gt_boxes)) @ self.shares,
        }

    def score_terms(self, ignored_boxes: Tensor, config: PFRPNConfig) -> dict[str, Tensor]:
        boxes, gt_boxes, logits = self.boxes.detach(), cxcywh_to_xyxy(self.gt_boxes), self.stage.logits[..., 0]
        overlap = iou(cxcywh_to_xyxy(boxes), gt_boxes)
        cls_targets = torch.zeros_like(logits).index_put(
            self.chosen, overlap * self.gt_weights * self.fit[self.chosen] ** 0.25
        )
        offset = (self.stage.boxes.detach()[:, :, None, :2] - ignored_boxes[:, None, :, :2]).abs()
        ignored = (offset < ignored_boxes[:, None, :, 2:] / 2).all(-1).any(-1)
        focus = (logits.sigmoid() - cls_targets).square() * torch.where(
            self.fit > 0, 1, config.background_weight * ~ignored
        )
        errors = functional.binary_cross_entropy_with_logits(logits, cls_targets, reduction="none")
        terms = {"loss_cls": config.class_loss_coefficient * (errors * focus * self.image_shares).sum()}
        if config.use_centerness:
            placement = (centerness(boxes[:, :2], gt_boxes) * overlap).sqrt()
            error = (self.stage.centerness_logits[self.chosen].sigmoid() - placement).abs()
            terms["loss_ctr"] = config.centerness_loss_coefficient * error @ self.shares
        return terms

    def error_term(self, box_errors: Tensor) -> Tensor:
        """The Laplace likelihood of each side's error, on people's boxes: a model's say nothing of people's habits."""
        boxes, expected = self.boxes.detach(), box_errors[self.chosen]
        errors = (cxcywh_to_xyxy(boxes) - cxcywh_to_xyxy(self.gt_boxes)).abs() / boxes[:, 2:].repeat(1, 2)
        return (errors.clamp(max=1) / expected + expected.log()).mean(-1) @ (self.shares * (self.gt_weights == 1))


def level_shares(targets: PaddedTargets, levels: Levels) -> Tensor:
    """(batch, level): the share of an image's boxes whose size suits each level. Zero where it has none."""
    extents = targets.boxes[:, :, None, 2:] * levels.valid_sizes[:, None]
    misfit = (extents.prod(-1).sqrt().clamp(min=1e-3) / ANCHOR_CELLS).log2()
    totals = ((-misfit.square()).softmax(-1) * targets.weights[..., None]).sum(1)
    return totals / totals.sum(1, keepdim=True).clamp(min=1e-6)


def prompt_loss(tokens: Tensor, targets: PaddedTargets, levels: Levels, threshold: float) -> Tensor:
    """Teach each (batch, step, channel) token to pass the cascade's threshold on the middles of boxes alone."""
    losses = []
    for cells, centres, mask, (_, columns) in zip(
        levels.cells, levels.centres(), levels.masks, levels.shapes, strict=True
    ):
        x, y = (
            ((along[:, None] - targets.boxes[..., axis, None]).abs() < 0.4 * targets.boxes[..., axis + 2, None]).float()
            for axis, along in enumerate((centres[:, :columns, 0], centres[:, ::columns, 1]))
        )
        inside = ((y * targets.weights[..., None]).mT @ x).float().clamp(max=1).flatten(1)
        products = cells @ functional.normalize(tokens.float(), dim=-1).to(cells.dtype).mT
        logits = 10 * (products.float() / cells.norm(dim=-1, keepdim=True).float().clamp(min=1e-8) - threshold)
        inside, valid = (part[..., None].expand_as(logits) for part in (inside, mask.flatten(1).float()))
        losses.append(functional.binary_cross_entropy_with_logits(logits, inside, valid))
    return 0.3 * torch.stack(losses).mean()


def dense_loss(
    targets: PaddedTargets, levels: Levels, selection: Selection, start: Tensor, decoded: Decoded, config: PFRPNConfig
) -> dict[str, Tensor]:
    """The terms of the first stage and of each layer. `start` has the boxes that the decoder was given."""
    pairs = MatchedPairs(selection.cells, targets, *assign_cells(selection.cells.boxes, targets, levels))
    terms = pairs.score_terms(targets.ignored, config) | pairs.box_terms(config)
    losses = {f"enc_{name}": value for name, value in terms.items()}
    before = start.detach()
    for layer, (prefix, stage) in enumerate(by_prefix(decoded.layers).items()):
        pairs = ending = MatchedPairs(stage, targets, *assign_queries(stage.boxes, targets))
        terms = pairs.score_terms(targets.ignored, config)
        if config.anchored_queries:
            # A query improves the box that it came with, or else stays. Left free, one on a faint or unlabelled
            # object slides onto a plainer neighbour and that object is lost. Later layers ask for a closer start.
            pairs = MatchedPairs(stage, targets, *assign_queries(before, targets, min(QUERY_IOU + 0.15 * layer, 0.7)))
            drift = 1 - generalized_iou(cxcywh_to_xyxy(stage.boxes), cxcywh_to_xyxy(before))
            terms["loss_drift"] = (drift * (pairs.fit == 0)).mean()
        losses.update({prefix + name: value for name, value in (terms | pairs.box_terms(config)).items()})
        before = stage.boxes.detach()
    if decoded.box_errors is not None:
        losses["loss_error"] = 0.2 * ending.error_term(decoded.box_errors)
    return losses
