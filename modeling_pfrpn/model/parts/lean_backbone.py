"""DINOv2's arithmetic, laid out for inference.

The three projections of attention are one product, and each scale is folded into the weights before it. Products may be
in bfloat16, while the sum that runs through the blocks keeps the backbone's precision. These are copies of the weights,
so the model saves and trains as ever.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

from .kernels import attention, keep_freed_memory, packed, product, suits_onednn

USUAL_ROWS = 1024
STOCK_CODE = ("torch.nn.modules.", "transformers.")


class _Product:
    """Linear layers side by side, with scaled outputs."""

    def __init__(self, layers: Sequence[Any], dtype: torch.dtype, scale: Tensor | None = None, gelu: bool = False):
        weight = torch.cat([layer.weight.flatten(1) for layer in layers]).float()
        bias = torch.cat([layer.bias for layer in layers]).float()
        if scale is not None:
            weight, bias = weight * scale.to(weight)[:, None], bias * scale.to(bias)
        self.weight, self.bias, self.gelu = weight.to(dtype), bias.to(dtype), gelu
        if suits_onednn(self.weight):
            self.weight = packed(self.weight, USUAL_ROWS)

    def __call__(self, rows: Tensor) -> Tensor:
        arguments = rows.to(self.bias.dtype), self.weight, self.bias
        if self.weight.is_mkldnn:
            return product(*arguments, "gelu" if self.gelu else "none")
        return functional.gelu(functional.linear(*arguments)) if self.gelu else functional.linear(*arguments)


class _Block:
    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        own, self.norms, self.heads = layer.attention, (layer.norm1, layer.norm2), layer.attention.num_attention_heads
        scale = torch.tensor([own.scaling, 1, 1]).repeat_interleave(own.q_proj.out_features)
        self.project = _Product([own.q_proj, own.k_proj, own.v_proj], dtype, scale)
        self.mix = _Product([own.o_proj], dtype, layer.layer_scale1.lambda1)
        self.widen = _Product([layer.mlp.fc1], dtype, gelu=True)
        self.narrow = _Product([layer.mlp.fc2], dtype, layer.layer_scale2.lambda1)

    def add_to(self, tokens: Tensor) -> None:
        parts = self.project(self.norms[0](tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        tokens += self.mix(attention(*parts, scale=1.0).transpose(1, 2).flatten(2))
        tokens += self.narrow(self.widen(self.norms[1](tokens)))


class LeanBackbone:
    def __init__(self, backbone: Any, dtype: torch.dtype) -> None:
        self.embeddings, self.norm, self.ends = backbone.embeddings, backbone.layernorm, backbone.out_indices
        self.patches = _Product([self.embeddings.patch_embeddings.projection], dtype)
        self.blocks = [_Block(layer, dtype) for layer in backbone.encoder.layer]
        keep_freed_memory()
        self._start = lru_cache(8)(self._starting_tokens)

    def _starting_tokens(self, rows: int, columns: int) -> Tensor:
        """Before the patches are added: their positions, and the class token."""
        side, like = self.embeddings.patch_size, torch.empty(0, 1 + rows * columns, len(self.norm.weight))
        start = self.embeddings.interpolate_pos_encoding(like, rows * side, columns * side).clone()
        start[:, :1] += self.embeddings.cls_token
        return start

    def __call__(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The backbone's (batch, channel, row, column) maps."""
        side = self.embeddings.patch_size
        patches = pixels.to(self.patches.bias).unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 1, 4, 5)
        grid, maps = patches.shape[1:3], []
        tokens = self._start(*grid).repeat(len(pixels), 1, 1)
        tokens[:, 1:] += self.patches(patches.flatten(3).flatten(1, 2))
        for number, block in enumerate(self.blocks[: self.ends[-1]], 1):
            block.add_to(tokens)
            if number in self.ends:
                maps.append(self.norm(tokens)[:, 1:].unflatten(1, grid).permute(0, 3, 1, 2))
        return tuple(maps)


def suits(backbone: Any) -> bool:
    """Whether it is a DINOv2 as released. One with adapters or quantised layers is not."""
    config = backbone.config
    if config.model_type != "dinov2" or min(backbone.out_indices) < 1:
        return False
    if not all(type(part).__module__.startswith(STOCK_CODE) for part in backbone.modules()):
        return False
    usual = config.qkv_bias and config.apply_layernorm and config.reshape_hidden_states
    return usual and config.hidden_act == "gelu" and not config.use_swiglu_ffn


_made: WeakKeyDictionary[nn.Module, tuple[Any, LeanBackbone]] = WeakKeyDictionary()


def lean_backbone(backbone: Any, dtype: torch.dtype) -> LeanBackbone:
    """It is made again when the backbone's weights have changed."""
    state = [dtype, *((part.data_ptr(), part.is_inference() or part._version) for part in backbone.parameters())]
    if backbone not in _made or _made[backbone][0] != state:
        _made[backbone] = state, LeanBackbone(backbone, dtype)
    return _made[backbone][1]


def forget(backbone: Any) -> None:
    """For one that is being trained: some optimisers change weights without leaving a mark."""
    _made.pop(backbone, None)
