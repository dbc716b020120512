"""Where the authors' released code differs from their paper."""

import math

import torch
from torch import Tensor, nn
from transformers import initialization as init

from ..configuration_pfrpn import PFRPNConfig
from ..parts.adapter import TokenAttention, route
from ..parts.attention import attend
from ..parts.cascade import Cascade
from ..parts.kernels import is_eager_on_cpu
from ..parts.levels import Levels
from ..parts.predictions import Labels, Predictions
from .head import DinoDecoder, DinoDesign, DinoSelection

RELEASE_SCORE_RANGE = (0.5, 1 + 1 / (1 + math.exp(-1)))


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
    """The authors' code: attention pooling, a linear router and a small decoder. Padding is read like image."""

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

    def initialize(self) -> None:
        init.normal_(self.positions, std=self.positions.shape[1] ** -0.5)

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


class ReleaseSelection(DinoSelection):
    """Half of the queries by centerness alone, and half by class."""

    CLASS_BIAS = None

    def choose(self, class_logits: Tensor, centerness_logits: Tensor, count: int) -> Tensor:
        central = centerness_logits.topk(count // 2).indices
        others = class_logits.scatter(1, central, -torch.inf).topk(count - count // 2).indices
        return torch.cat([central, others], 1)


class ReleaseDecoder(DinoDecoder):
    CLASS_BIAS = None
    REFERENCE_EPS = 1e-3


class ReleaseDesign(DinoDesign):
    adapter = ReleaseAdapter
    cascade = Cascade
    selection = ReleaseSelection
    decoder = ReleaseDecoder

    def router_loss(self, router_logits: Tensor, labels: Labels, levels: Levels) -> Tensor:
        return (self.config.decoder_layers + 1) * router_logits.std()

    def scores(self, predictions: Predictions) -> Tensor:
        if not self.config.use_centerness:
            return super().scores(predictions)
        # The release squashes centerness twice. Its sum is rescaled, which keeps the order.
        low, high = RELEASE_SCORE_RANGE
        total = predictions.logits.amax(-1).sigmoid() + predictions.centerness_logits.sigmoid().sigmoid()
        return (total - low) / (high - low)
