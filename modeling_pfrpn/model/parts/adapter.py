"""The Sparse Image-Aware Adapter: the embedding reads the k levels that a router picks."""

import torch
from torch import Tensor, nn
from transformers import initialization as init

from ..configuration_pfrpn import PFRPNConfig
from .attention import folded_logits, read_cells
from .levels import Levels


def route(logits: Tensor, top_k: int) -> Tensor:
    """(batch, level) weights: a softmax over the k largest logits, and zero for the rest.

    The balance loss can make the logits equal, and `topk` breaks ties differently on each engine. Here the coarser
    level wins.
    """
    levels = torch.arange(logits.shape[1], device=logits.device)
    own, other = logits.float()[:, :, None], logits.float()[:, None]
    rank = ((other > own) | ((other == own) & (levels > levels[:, None]))).long().sum(-1)
    return logits.float().masked_fill(rank >= top_k, -torch.inf).softmax(-1).to(logits.dtype)


class TokenAttention(nn.Module):
    def __init__(self, width: int, heads: int, bias: bool = False) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, width, bias) for _ in range(3))
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor, cells: Tensor, valid: Tensor | None = None) -> Tensor:
        logits = folded_logits(self.q_proj(tokens).unflatten(-1, (self.heads, -1)), self.k_proj, cells)
        return self.proj(read_cells(logits, self.v_proj, cells, valid))


class PaperAdapter(nn.Module):
    """The paper's equation 1, added to the embedding through a gate that starts at zero."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        width = config.d_model
        self.top_k = config.router_top_k
        self.router = nn.Sequential(nn.Linear(width, width // 4), nn.ReLU(), nn.Linear(width // 4, 1))
        self.attention = TokenAttention(width, config.adapter_attention_heads)
        self.gate = nn.Parameter(torch.empty(width))

    def initialize(self) -> None:
        init.zeros_(self.gate)

    def forward(self, embedding: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
        """The adapted embedding and the router's (batch, level) logits."""
        means, readings = [], []
        for cells, mask in zip(levels.cells, levels.masks, strict=True):
            valid = mask.flatten(1)
            means.append((valid / valid.sum(1, keepdim=True))[:, None].to(cells.dtype) @ cells)
            valid = torch.cat([valid[:, :1], valid], 1)
            readings.append(self.attention(embedding, torch.cat([means[-1].to(cells.dtype), cells], 1), valid))
        logits = self.router(torch.cat(means, 1))[..., 0]
        update = (route(logits, self.top_k)[..., None, None] * torch.stack(readings, 1)).sum(1)
        return embedding + self.gate * update, logits
