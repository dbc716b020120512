"""Building a model from tensors that have another library's names."""

import re
from collections.abc import Callable, Sequence

from torch import Tensor

from ..common.errors import DataError
from ..model.modeling_pfrpn import PFRPNForObjectDetection

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]


def renamed(name: str, rules: Rules) -> str:
    """Apply each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def fill(model: PFRPNForObjectDetection, tensors: dict[str, Tensor], new: str) -> list[str]:
    """Load the tensors and return the names that have no place. Only names that match `new` may be missing."""
    wanted = model.state_dict()
    if missing := [name for name in wanted if name not in tensors and not re.search(new, name)]:
        raise DataError(f"the checkpoint lacks {len(missing)} tensors, such as the one for {missing[0]}")
    for name in wanted.keys() & tensors.keys():
        if tensors[name].shape != wanted[name].shape:
            raise DataError(
                f"the tensor for {name} has shape {list(tensors[name].shape)}, not {list(wanted[name].shape)}"
            )
    return list(model.load_state_dict(tensors, strict=False).unexpected_keys)
