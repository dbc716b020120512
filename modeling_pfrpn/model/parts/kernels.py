"""The same arithmetic through faster CPU kernels.

PyTorch sends float32 products, those inside its fused attention too, to MKL, which runs at half speed on processors
that are not Intel's. oneDNN, which PyTorch also ships, runs at full speed on all of them.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Whether branching on a tensor's values is free here: no device to wait for and no graph to break."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def is_eager_inference() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing())


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    large = input.is_cpu and input.numel() * len(weight) > 2**22
    if large and input.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        return torch.ops.mkldnn._linear_pointwise(input.contiguous(), weight.contiguous(), bias, "none", [], "")
    return functional.linear(input, weight, bias)


def attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Long plain attention one head at a time, so that its scores stay in the cache; anything else as usual."""
    plain = HAS_ONEDNN and query.is_cpu and not more and options.get("attn_mask") is None
    plain &= not any(options.get(name) for name in ("dropout_p", "is_causal", "enable_gqa"))
    if not (plain and query.ndim == 4 and query.shape[3] >= 32 and 2**16 < query.shape[2] * key.shape[2] < 2**24):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    scale = options.get("scale") or query.shape[3] ** -0.5
    # Centred keys give the same weights from smaller logits, which a half float rounds less.
    parts = query if scale == 1 else query * scale, key - key.mean(2, keepdim=True), value
    heads = zip(*(part.flatten(0, 1) for part in parts), strict=True)
    outputs = [_linear(_linear(queries, keys).softmax(-1), values.T) for queries, keys, values in heads]
    return torch.stack(outputs).unflatten(0, query.shape[:2])


class _FastKernels(TorchFunctionMode):
    KERNELS: dict[Any, Any] = {functional.linear: _linear, functional.scaled_dot_product_attention: attention}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.KERNELS.get(function, function)(*args, **kwargs or {})


def fast_kernels(like: Tensor) -> AbstractContextManager[Any]:
    """Use them inside the block, in this thread, if it is inference on a CPU. No module is changed."""
    return _FastKernels() if HAS_ONEDNN and like.is_cpu and is_eager_inference() else nullcontext()
