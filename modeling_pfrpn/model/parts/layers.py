"""Transformers' Grounding DINO layers, with their three kinds of attention computed more cheaply."""

from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.grounding_dino import modeling_grounding_dino as stock

from ..configuration_pfrpn import PFRPNConfig
from .attention import attend, folded_logits, read_cells, read_tokens
from .kernels import is_eager_on_cpu

Shapes = list[tuple[int, int]]
QUERIES_PER_CHUNK = 1024


class FusionAttention(stock.GroundingDinoBiMultiHeadAttention):
    def forward(
        self, vision_features: Tensor, text_features: Tensor, vision_attention_mask: Tensor, **_: Any
    ) -> tuple[tuple[Tensor, None], tuple[Tensor, None]]:
        dropout = self.dropout if self.training else 0.0
        keys = self.text_proj(text_features).unflatten(-1, (self.num_heads, -1))
        values = self.values_text_proj(text_features).unflatten(-1, (self.num_heads, -1))
        logits = folded_logits(keys, self.vision_proj, vision_features)
        gathered = read_cells(logits, self.values_vision_proj, vision_features, ~vision_attention_mask, dropout)
        return (read_tokens(logits, values, self.out_vision_proj, dropout), None), (self.out_text_proj(gathered), None)


class QueryAttention(stock.GroundingDinoMultiheadAttention):
    """Here a mask is boolean, and True lets a query see a key."""

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        projected = self.query(queries), self.key(keys), self.value(values)
        dropout = self.dropout.p if self.training else 0.0
        return self.out_proj(attend(*projected, self.num_attention_heads, attention_mask, dropout)), None


class DeformableAttention(stock.GroundingDinoMultiscaleDeformableAttention):
    """Sampling positions stay in float32 whatever the model's dtype."""

    def forward(
        self,
        hidden_states: Tensor,
        attention_mask: Tensor,
        encoder_hidden_states: Tensor,
        position_embeddings: Tensor,
        reference_points: Tensor,
        spatial_shapes_list: Shapes,
        **_: Any,
    ) -> tuple[Tensor, None]:
        queries = hidden_states + position_embeddings
        values = self.value_proj(encoder_hidden_states)
        if not (is_eager_on_cpu(values) and attention_mask.all()):
            values = values * attention_mask[..., None]
        values = values.unflatten(-1, (self.n_heads, -1))
        layout = (self.n_heads, self.n_levels, self.n_points)
        offsets = self.sampling_offsets(queries).unflatten(-1, (*layout, 2)).float()
        weights = self.attention_weights(queries).unflatten(-1, (self.n_heads, -1)).float().softmax(-1)
        weights = weights.unflatten(-1, layout[1:])
        reference = reference_points[:, :, None, :, None]
        if reference.shape[-1] == 2:
            step = torch.stack(
                [torch.stack([offsets.new_full((), 1 / side) for side in hw[::-1]]) for hw in spatial_shapes_list]
            )[:, None]
        else:
            step = reference[..., 2:] * (0.5 / self.n_points)
        locations = torch.addcmul(reference[..., :2], offsets, step)
        if is_eager_on_cpu(values) and not torch.is_grad_enabled():
            sampled = sample_by_lookup(values.float(), spatial_shapes_list, locations, weights)
        else:
            sampled = sample_by_grid(values, spatial_shapes_list, locations, weights)
        return self.output_proj(sampled.to(values.dtype)), None


def sample_by_grid(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """Deformable sampling, level by level, with the queries innermost so that every product vectorises.

    `values` is (batch, cell, head, channel), `weights` is (batch, query, head, level, point), and `locations` adds
    (x, y) as fractions.
    """
    grids = (2 * locations - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2).contiguous().unbind()
    shares = weights.permute(3, 0, 2, 4, 1).flatten(1, 2).contiguous().unbind()
    levels = values.permute(0, 2, 3, 1).flatten(0, 1).split([rows * columns for rows, columns in shapes], 2)
    sampled = (
        functional.grid_sample(level.float().unflatten(2, shape), grid, align_corners=False) * share[:, None]
        for level, shape, grid, share in zip(levels, shapes, grids, shares, strict=True)
    )
    return reduce(torch.add, sampled).sum(2).reshape(len(values), -1, weights.shape[1]).mT.contiguous()


def sample_by_lookup(values: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """The same as weighted sums of table rows, which a CPU does several times faster when no gradient is needed.

    Each level gets a border of zeros, so that no corner needs a bounds check.
    """
    batch, _, heads, width = values.shape
    points = weights.shape[-1]
    starts = [0, *accumulate((rows + 3) * (columns + 3) for rows, columns in shapes)]
    table = values.new_zeros(batch, heads, starts[-1], width)
    levels = values.split([rows * columns for rows, columns in shapes], 1)
    for level, (rows, columns), start, end in zip(levels, shapes, starts, starts[1:], strict=False):
        bordered = table[:, :, start:end].unflatten(2, (rows + 3, columns + 3))
        bordered[:, :, 1:-2, 1:-2] = level.transpose(1, 2).unflatten(2, (rows, columns))
    rows_each, columns_each = torch.tensor(shapes, dtype=torch.float32).repeat_interleave(points, 0).T.contiguous()
    stride = (columns_each + 3).int()
    origin = torch.arange(batch * heads).view(batch, 1, heads, 1) * starts[-1]
    origin = (origin + torch.tensor(starts[:-1]).repeat_interleave(points)).int()
    sampled = []
    for where, weight in zip(
        locations.flatten(3, 4).split(QUERIES_PER_CHUNK, 1), weights.flatten(3).split(QUERIES_PER_CHUNK, 1), strict=True
    ):
        x = (where[..., 0] * columns_each).add_(0.5).nan_to_num_().clamp_(min=0).clamp_(max=columns_each + 1)
        y = (where[..., 1] * rows_each).add_(0.5).nan_to_num_().clamp_(min=0).clamp_(max=rows_each + 1)
        first = y.int().mul_(stride).add_(x.int()).add_(origin)
        lower = weight * y.frac_()
        vertical = torch.stack([weight - lower, lower], -2)
        right = vertical * x.frac_()[..., None, :]
        left = torch.stack([first, first + stride], -2)
        corners, shares = torch.cat([left, left + 1], -2), torch.cat([vertical - right, right], -2)
        count = 4 * first.shape[-1]
        sums = functional.embedding_bag(
            corners.view(-1, count), table.view(-1, width), mode="sum", per_sample_weights=shares.view(-1, count)
        )
        sampled.append(sums.view(batch, -1, heads * width))
    return torch.cat(sampled, 1)


class EncoderLayer(GradientCheckpointingLayer, stock.GroundingDinoEncoderLayer):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.fusion_layer.attn = FusionAttention(config)
        self.deformable_layer.self_attn = DeformableAttention(
            config, config.encoder_attention_heads, config.encoder_n_points
        )


class DecoderLayer(GradientCheckpointingLayer, stock.GroundingDinoDecoderLayer):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.self_attn = QueryAttention(config, config.decoder_attention_heads)
        self.encoder_attn_text = QueryAttention(config, config.decoder_attention_heads)
        self.encoder_attn = DeformableAttention(config, config.decoder_attention_heads, config.decoder_n_points)
