"""Attention between a few tokens and many image cells, without projecting the cells.

A projection of the cells is folded into the tokens instead, which gives the same numbers for a small part of the work.
Cells are (batch, cell, channel), or (cell, channel) where the batch shares them. Tokens are already projected, and
split as (batch, token, head, channel).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def folded_logits(tokens: Tensor, cell_projection: nn.Linear, cells: Tensor) -> Tensor:
    """Scaled products (batch, head, token, cell) of the tokens with the projected cells."""
    heads, width = tokens.shape[-2:]
    tokens = tokens * width**-0.5
    folded = torch.einsum("bthd,hdc->bhtc", tokens, cell_projection.weight.unflatten(0, (heads, width)))
    logits = (folded.flatten(1, 2) @ cells.mT).unflatten(1, (heads, -1))
    if cell_projection.bias is None:
        return logits
    return logits + (tokens * cell_projection.bias.view(heads, width)).sum(-1).mT[..., None].to(logits.dtype)


def read_cells(
    logits: Tensor, value_projection: nn.Linear, cells: Tensor, valid: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """What each token gathers from the cells, as (batch, token, head x channel), before any output projection."""
    heads = logits.shape[1]
    if valid is not None:
        logits = logits.masked_fill(~valid[:, None, None], -torch.inf)
    weights = functional.dropout(logits.softmax(-1), dropout, dropout > 0)
    pooled = (weights.flatten(1, 2) @ cells).unflatten(1, (heads, -1))
    values = torch.einsum("bhtc,hdc->bthd", pooled, value_projection.weight.unflatten(0, (heads, -1)))
    if value_projection.bias is not None:
        total = weights.sum(-1).mT[..., None] if dropout else 1
        values = values + total * value_projection.bias.view(heads, -1)
    return values.flatten(2)


def read_tokens(logits: Tensor, values: Tensor, output_projection: nn.Linear, dropout: float = 0.0) -> Tensor:
    """What each cell gathers from the tokens' `values`, as (batch, cell, channel), after the output projection."""
    weights = functional.dropout(logits.softmax(2), dropout, dropout > 0)
    folded = torch.einsum("bthd,chd->bhtc", values, output_projection.weight.unflatten(1, values.shape[-2:]))
    return torch.baddbmm(output_projection.bias, weights.flatten(1, 2).mT, folded.flatten(1, 2))


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, heads: int, mask: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """Ordinary multi-head attention on projected (batch, token, channel) inputs."""
    queries, keys, values = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in (queries, keys, values))
    outputs = functional.scaled_dot_product_attention(queries, keys, values, attn_mask=mask, dropout_p=dropout)
    return outputs.transpose(1, 2).flatten(2)
