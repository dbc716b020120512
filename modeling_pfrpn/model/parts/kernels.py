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

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
WEIGHTS_AT_ONCE = 2**21
SHIFT, LARGEST_SUM = 60, 1e-6
"""The sigmoid of a logit less the first is its exponential, to float32's precision, until it reaches the second."""


def is_eager_on_cpu(tensor: Tensor) -> bool:
    """Whether branching on a tensor's values is free here: no device to wait for and no graph to break."""
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.jit.is_tracing()


def is_eager_inference() -> bool:
    return not (torch.is_grad_enabled() or torch.compiler.is_compiling() or torch.jit.is_tracing())


def is_autocast(like: Tensor) -> bool:
    return torch.amp.is_autocast_available(like.device.type) and torch.is_autocast_enabled(like.device.type)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def keep_freed_memory() -> None:
    """glibc gives blocks back to the system, and faults them in again for the next image, until it has freed a larger.

    That is a sixth of a pass's time. This block is never touched, and is the largest that counts.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def suits_onednn(tensor: Tensor) -> bool:
    if not (_HAS_ONEDNN and tensor.is_cpu):
        return False
    return tensor.dtype == torch.float32 or (tensor.dtype == torch.bfloat16 and has_fast_bfloat16(tensor.device))


def packed(weight: Tensor, rows: int) -> Tensor:
    """In oneDNN's own layout for about so many rows, which it would otherwise make on every call."""
    return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """oneDNN's linear layer, which applies the activation as it goes."""
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, activation, [], "none")


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    large = input.is_cpu and input.numel() * len(weight) > 2**22
    if large and input.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        # It reads a transposed matrix in place, which is quicker than copying it.
        return product(input.contiguous(), weight if weight.t().is_contiguous() else weight.contiguous(), bias)
    return functional.linear(input, weight, bias)


def _weighted_sums(queries: Tensor, keys: Tensor, values: Tensor, shift: Tensor) -> Tensor:
    """One head's, a few rows at a time, so that its weights stay in the cache."""
    chunks = queries.chunk(-(-len(queries) * len(keys) // WEIGHTS_AT_ONCE))
    if len(chunks) > 1:
        keys, values = packed(keys, len(chunks[0])), packed(values, len(chunks[0]))
    return torch.cat([product(product(chunk, keys, shift, "sigmoid"), values) for chunk in chunks])


def attention(query: Tensor, key: Tensor, value: Tensor, *more: Any, **options: Any) -> Tensor:
    """Long plain attention with no softmax of its own; anything else as usual.

    Far below zero the sigmoid is the exponential, and oneDNN applies it as it multiplies. Centred keys give the same
    weights, and make each query's largest logit at least zero, so that one shift serves all but a few queries.
    """
    plain = suits_onednn(query) and query.ndim == 4 and not more and options.get("attn_mask") is None
    plain &= not any(options.get(name) for name in ("dropout_p", "is_causal", "enable_gqa"))
    if not (plain and query.shape[2] * key.shape[2] * query.shape[3] > 2**22):
        return functional.scaled_dot_product_attention(query, key, value, *more, **options)
    scale = options.get("scale") or query.shape[3] ** -0.5
    with_ones = functional.pad(value.mT, (0, 0, 0, 1), value=1)
    parts = query if scale == 1 else query * scale, key - key.mean(2, keepdim=True), with_ones
    queries, keys, values = (part.flatten(0, 1).contiguous() for part in parts)
    shift = keys.new_full(keys.shape[1:2], -SHIFT)
    sums = torch.stack([_weighted_sums(*head, shift) for head in zip(queries, keys, values, strict=True)])
    outputs, too_large = sums[..., :-1] / sums[..., -1:], sums[..., -1] > LARGEST_SUM
    for head in too_large.any(1).nonzero()[:, 0].tolist():
        weights = _linear(queries[head, too_large[head]].float(), keys[head].float()).softmax(1)
        outputs[head, too_large[head]] = _linear(weights, values[head, :-1].float()).to(outputs.dtype)
    return outputs.unflatten(0, query.shape[:2])


class _FastKernels(TorchFunctionMode):
    KERNELS: dict[Any, Any] = {functional.linear: _linear, functional.scaled_dot_product_attention: attention}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.KERNELS.get(function, function)(*args, **kwargs or {})


def fast_kernels(like: Tensor) -> AbstractContextManager[Any]:
    """Use them inside the block, in this thread, if it is inference on a CPU. No module is changed."""
    return _FastKernels() if _HAS_ONEDNN and like.is_cpu and is_eager_inference() else nullcontext()
