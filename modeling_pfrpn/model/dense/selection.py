"""Centerness-Guided Query Selection: a box and a score for every cell, and the cells that become queries."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...boxes.ops import cxcywh_to_xyxy, iou, shift_and_scale
from ..configuration_pfrpn import PFRPNConfig
from ..parts.cascade import similarity
from ..parts.levels import Levels
from ..parts.predictions import PredictionHeads, Predictions, Prompt, Selection

ANCHOR_CELLS = 3
"""The side of an anchor, in cells of its level."""
NEIGHBOUR_IOU = 0.7
COPY_DISCOUNT = 0.4


def dense_heads(config: PFRPNConfig, bias: float = 0.0) -> PredictionHeads:
    return PredictionHeads(config.d_model, 2, config.d_model // 2, bias, -math.log(config.d_model / 2))


class DenseSelection(nn.Module):
    """The cells with the best combined score, with neighbours' copies of a box ranked lower."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        self.projection = nn.Linear(config.d_model, config.d_model)
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.head = dense_heads(config, bias=-3.5)

    def project(self, memory: Tensor, prompt: Prompt, levels: Levels) -> Tensor:
        return self.projection(memory)

    def forward(self, memory: Tensor, prompt: Prompt, levels: Levels, count: int | None = None) -> Selection:
        config, sizes = self.config, levels.valid_sizes
        anchors = [
            torch.cat([centres, (ANCHOR_CELLS / sizes[:, level, None]).expand_as(centres)], -1)
            for level, centres in enumerate(levels.centres())
        ]
        features = self.norm(self.project(memory, prompt, levels))
        logits, delta, centerness = self.head(features, prompt.tokens[:, config.object_token_index, None])
        cells = Predictions(logits, shift_and_scale(torch.cat(anchors, 1), delta), centerness)
        count = config.num_training_queries if self.training else count or config.num_queries
        rank = _rank_distinct(cells.scores(config).detach(), cells.boxes.detach(), levels)
        return Selection(features, cells, rank.topk(min(count, rank.shape[1])).indices)


class PromptedSelection(DenseSelection):
    """Each cell is also told how much it resembles the object token, as learnt and as this image has made it.

    The cascade works in the neck's space and the class head in its own, so the token alone cannot carry that.
    """

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.evidence = nn.Linear(2, config.d_model, bias=False)

    def project(self, memory: Tensor, prompt: Prompt, levels: Levels) -> Tensor:
        cells = torch.cat(levels.cells, 1).detach()
        norms = cells.norm(dim=-1)
        learnt, adapted = (similarity(prompt.steps[:, step], cells, norms) for step in (0, -1))
        return self.projection(memory) + self.evidence(torch.stack([learnt, adapted], -1).to(memory.dtype))


def _rank_distinct(scores: Tensor, boxes: Tensor, levels: Levels) -> Tensor:
    """The scores, lowered where a neighbouring cell predicts much the same box with a higher one."""
    ranks = []
    cells = torch.cat([cxcywh_to_xyxy(boxes), scores[..., None]], -1).mT
    for level, (rows, columns) in zip(cells.split(levels.counts, 2), levels.shapes, strict=True):
        own = level.unflatten(2, (rows, columns))
        padded = functional.pad(own, (1, 1, 1, 1))
        around = [padded[..., y : y + rows, x : x + columns] for y in range(3) for x in range(3) if (y, x) != (1, 1)]
        others, own = torch.stack(around).movedim(2, -1), own.movedim(1, -1)
        beaten = ((others[..., 4] > own[..., 4]) & (iou(others, own) > NEIGHBOUR_IOU)).any(0)
        ranks.append(torch.where(beaten, own[..., 4] * COPY_DISCOUNT, own[..., 4]).flatten(1))
    return torch.cat(ranks, 1).masked_fill(~levels.valid, -1)
