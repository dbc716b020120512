"""The same arithmetic through faster CPU kernels.

PyTorch sends float32 products, those inside its fused attention too, to MKL, which runs at half speed on processors
that are not Intel's. oneDNN, which PyTorch also ships, runs at full speed on all of them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_ATTENTION = "pfrpn"
_WITH_LONG_ATTENTION = ("dinov2", "dinov2_with_registers", "dinov3_vit", "sam2_hiera_det_model")


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Whether branching on a tensor's values is free here: no device to wait for and no graph to break."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def _is_cpu_inference(tensor: Tensor) -> bool:
    return _HAS_ONEDNN and is_eager_on_cpu(tensor) and not torch.is_grad_enabled()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    large = _is_cpu_inference(inputs) and inputs.numel() * len(weight) > 2**22
    if large and inputs.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight.contiguous(), bias, "none", [], "")
    return nn.functional.linear(inputs, weight, bias)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    **options: Any,
) -> tuple[Tensor, None]:
    """Long unmasked attention one head at a time, so that its scores stay in the cache; anything else as usual."""
    if (
        attention_mask is not None
        or module.training
        or not _is_cpu_inference(query)
        or not 2**17 < query.shape[2] * key.shape[2] < 2**22
    ):
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **options)
    heads = zip((query * scaling).flatten(0, 1), key.flatten(0, 1), value.flatten(0, 1), strict=True)
    outputs = [linear(linear(queries, keys).softmax(-1), values.T) for queries, keys, values in heads]
    return torch.stack(outputs).unflatten(0, query.shape[:2]).transpose(1, 2), None


AttentionInterface.register(_ATTENTION, _attention)


def use_fast_kernels(model: nn.Module) -> None:
    """Switch a model's linear layers, and the attention of the Transformers models in it, to these kernels."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
        elif isinstance(module, PreTrainedModel) and module.config.model_type in _WITH_LONG_ATTENTION:
            module.config._attn_implementation = _ATTENTION
