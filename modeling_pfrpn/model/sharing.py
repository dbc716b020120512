"""What a saved model needs beside its weights: an image processor, the code and a card. And pushing all of that."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, metadata_update
from huggingface_hub.errors import EntryNotFoundError

from ..common.files import make_readable
from .card import is_unedited, model_card
from .configuration_pfrpn import PFRPNConfig
from .image_processing_pfrpn import PFRPNImageProcessor
from .remote_code import flat_sources

CONFIG, PROCESSOR, CARD = "config.json", "preprocessor_config.json", "README.md"
REMOTE_CODE = {
    "auto_map": {
        "AutoConfig": "configuration_pfrpn.PFRPNConfig",
        "AutoModelForObjectDetection": "modeling_pfrpn.PFRPNForObjectDetection",
    },
    "custom_pipelines": {
        "object-proposal": {"impl": "pipeline_pfrpn.ObjectProposalPipeline", "pt": ["AutoModelForObjectDetection"]}
    },
}
UPLOAD_OPTIONS = ("commit_message", "commit_description", "revision", "create_pr")
PUSH_OPTIONS = {*UPLOAD_OPTIONS, "token", "private"}


def _has_own_processor(folder: Path) -> bool:
    """Whether someone saved a processor here that is not the one which came with the folder's model."""
    if not (folder / PROCESSOR).exists():
        return False
    if not (folder / CONFIG).exists():
        return True
    came_with = json.loads((folder / CONFIG).read_bytes()).get("preprocessing") or {}
    saved, defaults = json.loads((folder / PROCESSOR).read_bytes()), PFRPNImageProcessor().settings
    return any(saved.get(name, default) != came_with.get(name, default) for name, default in defaults.items())


def write_card(config: PFRPNConfig, folder: Path, name: str) -> None:
    """A card that someone wrote or edited is left alone."""
    if not (folder / CARD).exists() or is_unedited(folder / CARD):
        (folder / CARD).write_text(model_card(config, name), encoding="utf-8", newline="\n")


@contextmanager
def completing(config: PFRPNConfig, folder: Path, name: str | None = None) -> Iterator[None]:
    """Make a complete repository of the weights and the config that the block saves."""
    keeps_processor = _has_own_processor(folder)
    yield
    if not keeps_processor:
        PFRPNImageProcessor(**(config.preprocessing or {})).save_pretrained(folder)
    for file in folder.glob("model*.safetensors"):
        make_readable(file)
    sources = flat_sources()
    for file_name, text in sources.items():
        (folder / file_name).write_text(text, encoding="utf-8", newline="\n")
    saved = json.loads((folder / CONFIG).read_bytes()) | REMOTE_CODE
    if not (folder / "pipeline_pfrpn.py").exists():
        del saved["custom_pipelines"]
    (folder / CONFIG).write_text(json.dumps(saved, indent=2, sort_keys=True) + "\n", encoding="utf-8")
    write_card(config, folder, name or folder.resolve().name)


def push(
    owner: Any, repo_id: str, saved: Path | None = None, tags: list[str] | str | None = None, **options: Any
) -> Any:
    """Upload what a model or a pipeline saves, in one commit. The repository's own card and processor are kept.

    `saved` is a folder that it was just saved in, whose card and processor come first.
    """
    token, upload = options.pop("token", None), {key: options.pop(key) for key in UPLOAD_OPTIONS if key in options}
    api = HfApi(token=token)
    repo_id = api.create_repo(repo_id, private=options.pop("private", None), exist_ok=True).repo_id
    if upload.get("revision") and not upload["revision"].startswith("refs/pr"):
        api.create_branch(repo_id, branch=upload["revision"], exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name in (CONFIG, PROCESSOR, CARD):
            with suppress(EntryNotFoundError):
                found = api.hf_hub_download(repo_id, name, revision=upload.get("revision"))
                Path(folder, name).write_bytes(Path(found).read_bytes())
            if saved and (name != CARD or not is_unedited(saved / CARD)):
                Path(folder, name).write_bytes((saved / name).read_bytes())
        owner.save_pretrained(folder, repo_id=repo_id, **options)
        commit = api.upload_folder(repo_id=repo_id, folder_path=folder, **upload)
    if tags:
        config = getattr(owner, "model", owner).config
        tags = [
            "pfrpn",
            "object-detection" if config.is_detector else "object-proposal",
            *([tags] if isinstance(tags, str) else tags),
        ]
        metadata_update(repo_id, {"tags": tags}, overwrite=True, token=token, revision=upload.get("revision"))
    return commit
