"""Cascade Self-Prompt: the object token absorbs the cells that already resemble it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_pfrpn import PFRPNConfig
from .levels import Levels


def similarity(token: Tensor, cells: Tensor, cell_norms: Tensor | None = None) -> Tensor:
    """The cosine (batch, cell) of each image's (batch, channel) token with its cells."""
    cell_norms = cells.norm(dim=-1) if cell_norms is None else cell_norms
    direction = functional.normalize(token.float(), dim=-1).to(cells.dtype)
    return (direction[:, None] @ cells.mT)[:, 0].float() / cell_norms.float().clamp(min=1e-8)


class Cascade(nn.Module):
    """The paper's equations 2 and 3: coarse to fine, through a gate that starts at zero.

    The release goes fine to coarse, has no gate, and reads padding like picture.
    """

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        self.gate = None if config.follows_release else nn.Parameter(torch.empty(config.num_feature_levels))

    def forward(self, token: Tensor, levels: Levels) -> Tensor:
        """The token at the start and after each update, as (batch, 1 + iterations x levels, channel)."""
        order = list(range(len(levels.cells)))[:: 1 if self.gate is None else -1]
        norms = [cells.detach().norm(dim=-1) for cells in levels.cells]
        steps = [token]
        for level in order * self.config.cascade_iterations:
            cells = levels.cells[level]
            mask = similarity(token.detach(), cells.detach(), norms[level]) > self.config.cascade_threshold
            if self.gate is not None:
                mask = mask & levels.masks[level].flatten(1)
            shares = mask / mask.sum(1, keepdim=True).clamp(min=1)
            # In the paper's form the cells are evidence, not something that the token should train.
            mean = (shares[:, None].to(cells.dtype) @ (cells if self.gate is None else cells.detach()))[:, 0]
            token = token + (mean if self.gate is None else self.gate[level] * mean)
            steps.append(token)
        return torch.stack(steps, 1)
