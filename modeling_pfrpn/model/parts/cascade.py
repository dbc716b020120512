"""Cascade Self-Prompt: the object token absorbs the cells that already resemble it."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import initialization as init

from ..configuration_pfrpn import PFRPNConfig
from .levels import Levels


def similarity(token: Tensor, cells: Tensor, cell_norms: Tensor | None = None) -> Tensor:
    """The cosine (batch, cell) of each image's (batch, channel) token with its cells."""
    cell_norms = cells.norm(dim=-1) if cell_norms is None else cell_norms
    direction = functional.normalize(token.float(), dim=-1).to(cells.dtype)
    return (direction[:, None] @ cells.mT)[:, 0].float() / cell_norms.float().clamp(min=1e-8)


def masked_mean(cells: Tensor, mask: Tensor) -> Tensor:
    """The (batch, channel) mean of the cells under a (batch, cell) mask; zero under an empty one."""
    return ((mask / mask.sum(1, keepdim=True).clamp(min=1))[:, None].to(cells.dtype) @ cells)[:, 0]


class Cascade(nn.Module):
    """As the authors' code has it: fine to coarse, with no gate, reading padding like image."""

    DIRECTION = 1

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config

    def update(self, level: int, cells: Tensor, similar: Tensor, valid: Tensor) -> Tensor:
        return masked_mean(cells, similar)

    def forward(self, token: Tensor, levels: Levels) -> Tensor:
        """The token after each update, as (batch, iterations x levels, channel)."""
        norms = [cells.detach().norm(dim=-1) for cells in levels.cells]
        steps = []
        for level in list(range(len(norms)))[:: self.DIRECTION] * self.config.cascade_iterations:
            cells = levels.cells[level]
            similar = similarity(token.detach(), cells.detach(), norms[level]) > self.config.cascade_threshold
            token = token + self.update(level, cells, similar, levels.masks[level].flatten(1))
            steps.append(token)
        return torch.stack(steps, 1)


class GatedCascade(Cascade):
    """The paper's equations 2 and 3: coarse to fine, through a gate that starts at zero."""

    DIRECTION = -1

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.gate = nn.Parameter(torch.empty(config.num_feature_levels))

    def initialize(self) -> None:
        init.zeros_(self.gate)

    def update(self, level: int, cells: Tensor, similar: Tensor, valid: Tensor) -> Tensor:
        # The cells are evidence, not something that the token should train.
        return self.gate[level] * masked_mean(cells.detach(), similar & valid)


class ContrastCascade(GatedCascade):
    """Adds what sets the similar cells apart from the rest of the image, through a gate that stays positive.

    Their plain mean is mostly what the whole image shares, which makes the background pass too.
    """

    def update(self, level: int, cells: Tensor, similar: Tensor, valid: Tensor) -> Tensor:
        similar = similar & valid
        contrast = masked_mean(cells.detach(), similar) - masked_mean(cells.detach(), valid & ~similar)
        return (self.gate[level] - 2).sigmoid() * contrast * similar.any(1, keepdim=True)
