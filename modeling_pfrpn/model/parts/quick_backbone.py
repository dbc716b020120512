"""Copies of a transformer backbone for inference, which stop early or multiply in a lower precision.

The model keeps its own float32 weights, so it saves and trains as ever.
"""

import copy
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .kernels import HAS_ONEDNN

USUAL_ROWS = 1024
_copies: WeakKeyDictionary[nn.Module, tuple[Any, dict[Any, nn.Module]]] = WeakKeyDictionary()


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


class _PackedLinear(nn.Module):
    """Its weights are in oneDNN's own layout, which a plain layer's are put into on every call."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight, USUAL_ROWS), layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.bias, "none", [], "")


def _lowered(backbone: Any) -> Any:
    lowered = copy.deepcopy(backbone).bfloat16()
    if HAS_ONEDNN and backbone.device.type == "cpu":
        for name, layer in list(lowered.named_modules()):
            if isinstance(layer, nn.Linear):
                lowered.set_submodule(name, _PackedLinear(layer))
    return lowered


def _shortened(backbone: Any, blocks: int) -> Any:
    """It shares the backbone's weights."""
    shared = [*backbone.parameters(), *(layer for layer in backbone.modules() if isinstance(layer, _PackedLinear))]
    short, depth = copy.deepcopy(backbone, {id(part): part for part in shared}), backbone.config.num_hidden_layers
    del next(part for part in short.modules() if isinstance(part, nn.ModuleList) and len(part) == depth)[blocks:]
    return short


def quick_backbone(backbone: Any, maps: int, lowers: bool) -> Any:
    """One that gives the first so many maps. It is made again when the weights have changed."""
    state = [(part.data_ptr(), part.is_inference() or part._version) for part in backbone.parameters()]
    if backbone not in _copies or _copies[backbone][0] != state:
        _copies[backbone] = state, {}
    made, whole = _copies[backbone][1], len(backbone.out_indices)
    if (maps, lowers) not in made:
        if maps < whole:
            made[maps, lowers] = _shortened(quick_backbone(backbone, whole, lowers), backbone.out_indices[maps - 1])
        elif lowers:
            made[maps, lowers] = _lowered(backbone)
    return made.get((maps, lowers), backbone)
