"""Loading the stock checkpoints that this library builds on."""

from typing import Any


def from_cache_first(kind: Any, name: str | None, **options: Any) -> Any:
    """`kind.from_pretrained`, without asking the Hub once the files are cached.

    With no network, asking costs a wait and retries. It could also change weights that a stored result depends on.
    """
    try:
        return kind.from_pretrained(name, **options | {"local_files_only": True})
    except OSError:
        return kind.from_pretrained(name, **options)
