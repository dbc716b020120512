"""The one-to-many loss of a dense model, which converges in minutes where one-to-one matching takes days.

Several cells, and every query that is near enough, answer each box. Class scores learn the answer's IoU times the
box's weight. Centerness learns how well a box is placed, and only near objects: it never sees background, so it
cannot learn that an unlabelled object is background.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from .boxes import centerness, generalized_iou, iou, to_corners
from .cascade import similarity
from .configuration_pfrpn import PFRPNConfig
from .heads import Predictions, take_rows
from .levels import Levels
from .selection import ANCHOR_CELLS

CELLS_A_BOX = 7
QUERY_IOU = 0.4


@dataclass
class Targets:
    """Boxes (batch, box, 4) as cxcywh, padded with boxes of weight zero, and the regions that teach nothing."""

    boxes: Tensor
    weights: Tensor
    ignored: Tensor

    @classmethod
    def pad(cls, labels: list[dict[str, Tensor]]) -> "Targets":
        def padded(rows: list[Tensor]) -> Tensor:
            return pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1].float()

        return cls(
            padded([label["boxes"] for label in labels]),
            padded([label.get("weights", torch.ones_like(label["boxes"][:, 0])) for label in labels]),
            padded([label.get("ignored_boxes", label["boxes"][:0]) for label in labels]),
        )


@torch.no_grad()
def assign_cells(boxes: Tensor, targets: Targets, levels: Levels) -> tuple[Tensor, Tensor]:
    """For each cell, the box that it answers and how well it suits it: 1 for a box's best cell, 0 for background.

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
    predicted = to_corners(take_rows(boxes, index.flatten(1))).unflatten(1, index.shape[1:])
    fit = prior.flatten(2) * (0.1 + iou(predicted, to_corners(targets.boxes)[:, :, None]))
    fit, best = (fit * (targets.weights > 0)[..., None]).nan_to_num().topk(CELLS_A_BOX)
    fit, index = (fit / fit[..., :1].clamp(min=1e-9)).flatten(1), index.gather(2, best).flatten(1)
    # A cell that two boxes want goes to the one that it suits more, a surer box before a less sure one.
    claim = (fit * (fit > 0.15) * (1 + targets.weights.repeat_interleave(CELLS_A_BOX, 1)) * 1000).long()
    winner = torch.zeros_like(boxes[..., 0], dtype=torch.long).scatter_reduce(
        1, index, claim * claim.shape[1] + torch.arange(claim.shape[1], device=boxes.device), "amax"
    )
    slot = winner % claim.shape[1]
    return slot // CELLS_A_BOX, fit.gather(1, slot) * (winner >= claim.shape[1])


@torch.no_grad()
def assign_queries(boxes: Tensor, targets: Targets, least_iou: float = QUERY_IOU) -> tuple[Tensor, Tensor]:
    """For each query, the box that it overlaps most, and 1 if that is enough to answer it."""
    overlap, answered = iou(to_corners(boxes)[:, :, None], to_corners(targets.boxes)[:, None]).max(-1)
    return answered, (overlap > least_iou).float()


class _Pairs:
    """The predictions that answer a box, each with its box and its share of the loss."""

    def __init__(self, stage: Predictions, targets: Targets, answered: Tensor, fit: Tensor) -> None:
        self.stage, self.fit = stage, fit
        self.chosen = chosen = (fit > 0).nonzero(as_tuple=True)
        self.boxes, self.truth = stage.boxes[chosen], targets.boxes[chosen[0], answered[chosen]]
        self.sureness = targets.weights[chosen[0], answered[chosen]]
        # A crowded picture counts for more than an empty one, but not in proportion.
        picture_shares = (targets.weights.sum(1, keepdim=True) + 4).rsqrt()
        shares = fit[chosen] * self.sureness * picture_shares[chosen[0], 0]
        total = shares.sum().clamp(min=1)
        self.shares, self.picture_shares = shares / total, picture_shares / total

    def box_terms(self, config: PFRPNConfig) -> dict[str, Tensor]:
        corners, truth = to_corners(self.boxes), to_corners(self.truth)
        edge_error = ((corners - truth).abs() / (self.truth[:, 2:].repeat(1, 2) + 0.01)).clamp(max=1).mean(-1)
        return {
            "loss_bbox": config.bbox_loss_coefficient * edge_error @ self.shares,
            "loss_iou": config.giou_loss_coefficient * (1 - generalized_iou(corners, truth)) @ self.shares,
        }

    def score_terms(self, ignored_boxes: Tensor, config: PFRPNConfig) -> dict[str, Tensor]:
        boxes, truth, logits = self.boxes.detach(), to_corners(self.truth), self.stage.logits[..., 0]
        overlap = iou(to_corners(boxes), truth)
        wanted = torch.zeros_like(logits).index_put(
            self.chosen, overlap * self.sureness * self.fit[self.chosen] ** 0.25
        )
        offset = (self.stage.boxes.detach()[:, :, None, :2] - ignored_boxes[:, None, :, :2]).abs()
        ignored = (offset < ignored_boxes[:, None, :, 2:] / 2).all(-1).any(-1)
        focus = (logits.sigmoid() - wanted).square() * torch.where(self.fit > 0, 1, config.background_weight * ~ignored)
        errors = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        terms = {"loss_cls": config.class_loss_coefficient * (errors * focus * self.picture_shares).sum()}
        if config.use_centerness:
            placement = (centerness(boxes[:, :2], truth) * overlap).sqrt()
            error = (self.stage.centerness_logits[self.chosen].sigmoid() - placement).abs()
            terms["loss_ctr"] = config.centerness_loss_coefficient * error @ self.shares
        return terms


def _prompt_loss(token: Tensor, targets: Targets, levels: Levels, threshold: float) -> Tensor:
    """Teach the token to pass the cascade's threshold on the middles of boxes, and nowhere else."""
    losses = []
    for cells, centres, mask, (_, columns) in zip(
        levels.cells, levels.centres(), levels.masks, levels.shapes, strict=True
    ):
        x, y = (
            ((along[:, None] - targets.boxes[..., axis, None]).abs() < 0.4 * targets.boxes[..., axis + 2, None]).float()
            for axis, along in enumerate((centres[:, :columns, 0], centres[:, ::columns, 1]))
        )
        inside = ((y * targets.weights[..., None]).mT @ x).float().clamp(max=1).flatten(1)
        logits = 10 * (similarity(token, cells) - threshold)
        losses.append(functional.binary_cross_entropy_with_logits(logits, inside, mask.flatten(1).float()))
    return 0.3 * torch.stack(losses).mean()


def dense_loss(
    cells: Predictions,
    first_boxes: Tensor,
    stages: dict[str, Predictions],
    token: Tensor,
    levels: Levels,
    labels: list[dict[str, Tensor]],
    config: PFRPNConfig,
) -> dict[str, Tensor]:
    """Weighted terms, each named by its stage's prefix."""
    targets = Targets.pad(labels)
    pairs = _Pairs(cells, targets, *assign_cells(cells.boxes, targets, levels))
    terms = pairs.score_terms(targets.ignored, config) | pairs.box_terms(config)
    losses = {f"enc_{name}": value for name, value in terms.items()}
    before = first_boxes
    for layer, (prefix, stage) in enumerate(stages.items()):
        pairs = _Pairs(stage, targets, *assign_queries(stage.boxes, targets))
        terms = pairs.score_terms(targets.ignored, config)
        if config.anchored_queries:
            # A query improves the box that it came with, or else stays. Left free, one on a faint or unlabelled
            # object slides onto a plainer neighbour and that object is lost. Later layers ask for a closer start.
            pairs = _Pairs(stage, targets, *assign_queries(before, targets, min(QUERY_IOU + 0.15 * layer, 0.7)))
            drift = 1 - generalized_iou(to_corners(stage.boxes), to_corners(before))
            terms["loss_drift"] = (drift * (pairs.fit == 0)).mean()
        losses.update({prefix + name: value for name, value in (terms | pairs.box_terms(config)).items()})
        before = stage.boxes.detach()
    if config.use_cascade:
        losses["loss_prompt"] = _prompt_loss(token, targets, levels, config.cascade_threshold)
    return losses
