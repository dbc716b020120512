"""Parse, run, and turn a failure into one line."""

import atexit
import gc
import os
import sqlite3
import sys
import warnings
from collections.abc import Sequence

from .arguments import parser

QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    **({} if sys.stderr.isatty() else {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}),
}


def main(words: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(words)
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    try:
        # Collecting garbage while PyTorch's million objects are imported costs half a second.
        gc.disable()
        from . import commands

        gc.freeze()
        gc.enable()
        # Triton reports all its objects as leaks if they are never collected.
        atexit.register(gc.unfreeze)
        return int(getattr(commands, arguments.command.replace("-", "_"))(arguments) > 0)
    except KeyboardInterrupt:
        print("pfrpn: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, FloatingPointError, sqlite3.Error) as error:
        print(f"pfrpn: {' '.join(str(error).split())}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
