"""Nested dataclasses of tensors as flat dicts, which safetensors can hold."""

from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from torch import Tensor


def flattened(value: Any, name: str = "") -> dict[str, Tensor]:
    """`value` is a tensor, None, or a list or dataclass of such values."""
    if isinstance(value, Tensor):
        return {name: value}
    parts = {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else None
    items = enumerate(value or []) if parts is None else parts.items()
    return {key: tensor for part, inner in items for key, tensor in flattened(inner, f"{name}/{part}").items()}


def rebuilt(kind: Any, tensors: dict[str, Tensor], name: str = "") -> Any:
    """The value of that annotated type which `flattened` was given."""
    if kind is Tensor:
        return tensors[name]
    below = {key[len(name) + 1 :].split("/")[0] for key in tensors if key.startswith(f"{name}/")}
    if get_origin(kind) is list:
        return [rebuilt(get_args(kind)[0], tensors, f"{name}/{index}") for index in range(len(below))]
    if get_args(kind):
        return rebuilt(get_args(kind)[0], tensors, name) if below else None
    return kind(**{part: rebuilt(inner, tensors, f"{name}/{part}") for part, inner in get_type_hints(kind).items()})
