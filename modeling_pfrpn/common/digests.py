"""Short values that change when settings, files or weights do."""

import hashlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

import torch


def fingerprint(value: Any) -> str:
    """A digest of JSON-like settings."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_state(path: str | os.PathLike[str]) -> list[Any]:
    """What changes when the file, or a file directly in the folder, is replaced. It reads none of them."""
    path = Path(path).absolute()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [str(path), *([file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in files if file.is_file())]


def file_digest(path: str | os.PathLike[str]) -> str:
    """A digest of all of a file's bytes."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def weights_digest(model: torch.nn.Module) -> str:
    digest = 0
    for tensor in model.state_dict().values():
        digest = zlib.crc32(tensor.cpu().reshape(-1).view(torch.uint8).numpy(), digest)
    return f"{digest:08x}"
