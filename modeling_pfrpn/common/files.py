"""Writing files so that a crash never leaves half of one under the final name, and naming them on any system."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WINDOWS_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³])(?= *(\.|$))")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and move the file or folder written there into place at the end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{_last_bytes(path.name, 200)}.unfinished")
    _remove(draft)
    try:
        yield draft
        if draft.is_file():
            make_readable(draft)
        try:
            os.replace(draft, path)
        except PermissionError as error:
            # Windows does not replace a file that is open.
            raise PermissionError(f"{path} cannot be replaced; close any program that has it open") from error
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def make_readable(file: Path) -> None:
    """Give a file the permissions of any new file there. Safetensors makes its own private."""
    probe = file.with_name(f".{os.getpid()}.mode")
    probe.touch()
    shutil.copymode(probe, file)
    probe.unlink()


def relative_path(path: str | Path, start: str | Path) -> str:
    """The way from `start` to `path`, with forward slashes; the whole path where they are on different drives."""
    try:
        return os.path.relpath(path, start).replace(os.sep, "/")
    except ValueError:
        return os.path.abspath(path).replace(os.sep, "/")


def _last_bytes(text: str, count: int) -> str:
    return text.encode(errors="replace")[-count:].decode(errors="ignore")


def plain_name(text: str) -> str:
    """The text, changed only as far as it must be to make one visible path component on any system."""
    name = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]|^[. ]|[. ]$', "_", _last_bytes(text, 180))
    return WINDOWS_DEVICE.sub(r"\1_", name) or "_"
