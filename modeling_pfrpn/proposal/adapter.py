"""The Sparse Image-Aware Adapter: the embedding reads the k levels that a router picks."""

import torch
from torch import Tensor, nn

from .attention import attend, folded_logits, read_cells
from .configuration_pfrpn import PFRPNConfig
from .kernels import is_eager_on_cpu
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


class ReleaseAdapterLayer(nn.Module):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        width, hidden = config.d_model, config.adapter_ffn_dim
        self.self_attn, self.cross_attn = (TokenAttention(width, config.adapter_attention_heads) for _ in range(2))
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width) for _ in range(3))
        self.dropout = nn.Dropout(config.adapter_dropout)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), self.dropout, nn.Linear(hidden, width))

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        tokens = tokens + self.dropout(self.self_attn(normed, normed))
        tokens = tokens + self.dropout(self.cross_attn(self.norm2(tokens), memory))
        return tokens + self.dropout(self.mlp(self.norm3(tokens)))


class ReleaseAdapter(nn.Module):
    """The authors' code: attention pooling, a linear router and a small decoder. Padding is read like picture."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        width = config.d_model
        self.top_k = config.router_top_k
        self.positions = nn.Parameter(torch.empty(config.pool_position_rows, width))
        self.pool = TokenAttention(width, config.pool_attention_heads, bias=True)
        self.router = nn.Linear(width, 1)
        self.memory_proj = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.LayerNorm(width))
        self.text_proj, self.out_proj = (nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)) for _ in range(2))
        self.layers = nn.ModuleList(ReleaseAdapterLayer(config) for _ in range(config.adapter_layers))

    def forward(self, embedding: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
        """The adapted embedding and the router's (batch, level) logits."""
        if levels.counts[0] >= len(self.positions):
            raise ValueError(f"the input is too large: the adapter takes {len(self.positions) - 1} cells a level")
        placed = [
            torch.cat([cells.mean(1, keepdim=True), cells], 1) + self.positions[: cells.shape[1] + 1]
            for cells in levels.cells
        ]
        # Routing needs only the summary row of each level's self-attention.
        logits = torch.cat([self.router(self.pool(cells[:, :1], cells))[..., 0] for cells in placed], 1)
        weights = route(logits, self.top_k)
        start = self.text_proj(embedding)
        adapted = torch.zeros_like(start)
        for level, cells in enumerate(placed):
            chosen = weights[:, level].any()
            if torch.compiler.is_exporting():
                reading = torch.cond(chosen, self._read, lambda tokens, _: torch.zeros_like(tokens), (start, cells))
            elif is_eager_on_cpu(cells) and not chosen:
                continue
            else:
                # A GPU reads every level sooner than it would wait to learn which were chosen.
                reading = self._read(start, cells)
            adapted = adapted + weights[:, level, None, None] * reading
        return adapted, logits

    def _read(self, tokens: Tensor, cells: Tensor) -> Tensor:
        pool = self.pool
        # An ONNX engine may hold all the scores of one attention at once, so it gets one head at a time.
        pieces = pool.heads if torch.compiler.is_exporting() and cells.shape[1] > 2000 else 1
        parts = zip(
            *(projection(cells).chunk(pieces, -1) for projection in (pool.q_proj, pool.k_proj, pool.v_proj)),
            strict=True,
        )
        memory = self.memory_proj(
            pool.proj(torch.cat([attend(q, k, v, pool.heads // pieces) for q, k, v in parts], -1))
        )
        for layer in self.layers:
            tokens = layer(tokens, memory)
        return self.out_proj(tokens)
