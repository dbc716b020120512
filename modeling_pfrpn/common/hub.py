"""Loading checkpoints from the Hub: quietly, from the cache if it has them, and with no long wait if it is far."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_url, is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from transformers.utils import logging

SECONDS_TO_ANSWER = 10


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Transformers shows one for reading weights, which takes a moment. Those of downloads stay."""
    hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(hook)


@contextmanager
def quietly() -> Iterator[None]:
    """Keep Transformers from reporting on a load that the user did not ask for and cannot change."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(max(verbosity, logging.ERROR))
    try:
        with no_progress_bars():
            yield
    finally:
        logging.set_verbosity(verbosity)


def require_hub(name: str) -> None:
    """Ask once whether the Hub answers. The loaders would retry for minutes, and then blame the name."""
    if is_offline_mode():
        raise ConnectionError(f"{name} is not on this machine, and HF_HUB_OFFLINE forbids downloading it")
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=SECONDS_TO_ANSWER)
    except Exception as error:  # The HTTP client, and so its errors, change with the version of huggingface_hub.
        answered = isinstance(error, HfHubHTTPError) and error.response.status_code < 500
        # What is wrong with a name, the loader will say.
        if not (answered or isinstance(error, HFValidationError)):
            raise ConnectionError(
                f"{name} is not on this machine, and the Hugging Face Hub cannot be reached ({error}). "
                "Run this once with a network, or copy the cache from a machine that has one"
            ) from error


def reachable(name: str) -> str:
    """A local path as it is; a Hub id if the Hub answers, or else the folder of its cached copy."""
    try:
        if not Path(name).exists():
            require_hub(name)
    except ConnectionError:
        if not isinstance(cached := try_to_load_from_cache(name, "config.json"), str):
            raise
        return str(Path(cached).parent)
    return name


def from_cache_first(kind: Any, name: str, **options: Any) -> Any:
    """`kind.from_pretrained`, without asking the Hub once the files are cached.

    With no network, asking costs a wait and retries. It could also change weights that a stored result depends on.
    """
    with quietly():
        try:
            return kind.from_pretrained(name, **options | {"local_files_only": True})
        except OSError:
            if options.get("local_files_only") or Path(name).exists():
                raise
            require_hub(name)
            return kind.from_pretrained(name, **options)
