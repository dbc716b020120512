"""Reading the tensors of a PyTorch checkpoint without running anything in it."""

import pickle
import types
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..common.errors import DataError


class _Inert:
    """Stands in for every class and function that a checkpoint names, and does nothing."""

    def __new__(cls, *_: Any, **__: Any) -> _Inert:
        return super().__new__(cls)

    def _ignore(self, *_: Any, **__: Any) -> None:
        return None

    __init__ = __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # A new function each time, because a pickle can set attributes on what it is given.
            return lambda storage, offset, size, stride, *_: torch._utils._rebuild_tensor(storage, offset, size, stride)
        return type("Inert", (_Inert,), {})


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The checkpoint's `state_dict`, or its top-level tensors."""
    with path.open("rb") as file:
        # The format before zip files is read partly by `pickle.load`, whatever unpickler is given.
        if file.read(4) != b"PK\x03\x04" or not zipfile.is_zipfile(file):
            raise DataError(f"{path}: not a PyTorch checkpoint in the zip format of PyTorch 1.6 and later")
        if any(name.endswith("constants.pkl") for name in zipfile.ZipFile(file).namelist()):
            raise DataError(f"{path}: a TorchScript program, not a checkpoint")
    restricted = types.ModuleType("restricted_pickle")
    restricted.__dict__["Unpickler"] = _Unpickler
    try:
        content = torch.load(path, map_location="cpu", pickle_module=restricted, weights_only=False)
    except (pickle.UnpicklingError, RuntimeError, EOFError, TypeError, AttributeError) as error:
        raise DataError(f"{path}: cannot be read as a checkpoint: {error}") from error
    content = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(content, dict):
        raise DataError(f"{path}: holds no state_dict")
    return {str(name).removeprefix("module."): value for name, value in content.items() if isinstance(value, Tensor)}
