"""Centerness-Guided Query Selection: a box and a score for every cell, and the cells that become queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .boxes import iou, shift_and_scale, to_corners
from .configuration_pfrpn import PFRPNConfig
from .heads import Head, Predictions
from .levels import Levels

ANCHOR_CELLS = 3
"""The side of a dense model's anchors, in cells of their level."""
NEIGHBOUR_IOU = 0.7
COPY_DISCOUNT = 0.4


class QuerySelection(nn.Module):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        self.projection = nn.Linear(config.d_model, config.d_model)
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.head = Head(config, initial_bias=-3.5 if config.dense else 0.0)

    def forward(self, memory: Tensor, prompt: Tensor, levels: Levels) -> tuple[Tensor, Predictions, Tensor]:
        """Every cell's features and predictions, and the (batch, query) indices of the chosen cells."""
        config = self.config
        anchors = self._anchors(levels)
        if config.dense:
            features = self.norm(self.projection(memory))
            logits, delta, centerness = self.head(features, prompt)
            cells = Predictions(logits, shift_and_scale(anchors, delta), centerness)
            count = config.num_training_queries if self.training else config.num_queries
            rank = _rank_distinct(cells.scores(config).detach(), cells.boxes.detach(), levels)
            return features, cells, rank.topk(min(count, rank.shape[1])).indices

        usable = ((anchors > 0.01) & (anchors < 0.99)).all(-1, keepdim=True) & levels.valid[..., None]
        features = self.norm(self.projection(memory * usable))
        logits, delta, centerness = self.head(features, prompt)
        anchor_logits = torch.where(usable, (anchors / (1 - anchors)).log(), torch.inf)
        cells = Predictions(logits, (delta + anchor_logits).sigmoid(), centerness)
        count = min(config.num_queries, memory.shape[1])
        by_class = logits.detach().amax(-1)
        if not config.use_centerness:
            return features, cells, by_class.topk(count).indices
        if not config.follows_release:
            # The logarithm of the combined score, which does not saturate as the score does.
            share = config.centerness_score_share
            combined = functional.logsigmoid(by_class).lerp(functional.logsigmoid(centerness.detach()), share)
            order = by_class.argsort(dim=1, descending=True)
            ties_by_class = combined.gather(1, order).argsort(dim=1, descending=True, stable=True)
            return features, cells, order.gather(1, ties_by_class[:, :count])
        central = centerness.topk(count // 2).indices
        others = by_class.scatter(1, central, -torch.inf).topk(count - count // 2).indices
        return features, cells, torch.cat([central, others], 1)

    def _anchors(self, levels: Levels) -> Tensor:
        sizes, anchors = levels.valid_sizes, []
        for level, centres in enumerate(levels.centres()):
            if self.config.dense:
                sides = (ANCHOR_CELLS / sizes[:, level, None]).expand_as(centres)
            else:
                sides = torch.full_like(centres, 0.05 * 2**level)
            anchors.append(torch.cat([centres, sides], -1))
        return torch.cat(anchors, 1)


def _rank_distinct(scores: Tensor, boxes: Tensor, levels: Levels) -> Tensor:
    """The scores, lowered where a neighbouring cell predicts much the same box with a higher one."""
    ranks = []
    cells = torch.cat([to_corners(boxes), scores[..., None]], -1).mT
    for level, (rows, columns) in zip(cells.split(levels.counts, 2), levels.shapes, strict=True):
        own = level.unflatten(2, (rows, columns))
        padded = functional.pad(own, (1, 1, 1, 1))
        around = [padded[..., y : y + rows, x : x + columns] for y in range(3) for x in range(3) if (y, x) != (1, 1)]
        others, own = torch.stack(around).movedim(2, -1), own.movedim(1, -1)
        beaten = ((others[..., 4] > own[..., 4]) & (iou(others, own) > NEIGHBOUR_IOU)).any(0)
        ranks.append(torch.where(beaten, own[..., 4] * COPY_DISCOUNT, own[..., 4]).flatten(1))
    return torch.cat(ranks, 1).masked_fill(~levels.valid, -1)
