"""From what a user calls a model to a folder or Hub id that Transformers can load."""

from pathlib import Path

from filelock import FileLock
from huggingface_hub import cached_assets_path
from transformers import AutoConfig, PreTrainedModel

from ..common.digests import file_state, fingerprint, weights_digest
from ..common.hub import reachable
from .conversion import RELEASED_FILES, convert

DEFAULT_MODEL = str(Path(__file__).parents[1] / "weights")


def resolve_model(name: str | Path | None = None) -> str:
    """None or "default" is the model in this package. A foreign checkpoint is converted once, and cached."""
    if name in (None, "default"):
        return DEFAULT_MODEL
    name, path = str(name), Path(str(name))
    if not path.exists() and (path.is_absolute() or name.startswith(".") or path.suffix in (".pth", ".pt")):
        raise FileNotFoundError(f"{name}: no such model file or folder")
    folder = cached_assets_path("pfrpn", "converted") / fingerprint(file_state(path) if path.exists() else name)
    try:
        foreign = folder.exists() or name in RELEASED_FILES or path.is_file()
        if (
            not foreign
            and AutoConfig.from_pretrained(name := reachable(name), trust_remote_code=False).model_type == "pfrpn"
        ):
            return name
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                convert(name, folder)
    except OSError as error:
        raise OSError(f"cannot load the model {name}: {error}") from error
    return str(folder)


def model_state(model: PreTrainedModel) -> str:
    """A digest of a model's weights and settings."""
    settings = {key: value for key, value in model.config.to_diff_dict().items() if key != "_name_or_path"}
    return fingerprint([settings, weights_digest(model)])
