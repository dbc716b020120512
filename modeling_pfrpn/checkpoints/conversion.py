"""`pfrpn convert`: any supported checkpoint in, an ordinary Transformers folder out."""

import logging
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForZeroShotObjectDetection

from ..common.errors import DataError
from ..common.files import atomic
from ..common.hub import reachable, require_hub
from .grounding_dino import MODEL_TYPES, from_grounding_dino
from .mmdetection import from_mmdetection
from .safe_pickle import read_state_dict

RELEASED_FILES = {"tangqh/PF-RPN": "pf_rpn_swinb_5p_coco_imagenet.pth"}
logger = logging.getLogger(__name__)


def convert(source: str, output: Path) -> None:
    """`source` is a file in the authors' format, their Hub id, or a Grounding DINO folder or Hub id."""
    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise DataError(f"{output} exists and is not an empty folder")
    if source in RELEASED_FILES:
        require_hub(source)
    if source in RELEASED_FILES or Path(source).is_file() or source.endswith((".pth", ".pt")):
        file = hf_hub_download(source, RELEASED_FILES[source]) if source in RELEASED_FILES else source
        model, unused = from_mmdetection(read_state_dict(Path(file)))
        if unused:
            logger.warning("dropped %d entries that PF-RPN does not use: %s", len(unused), ", ".join(unused[:5]))
    else:
        if (
            kind := AutoConfig.from_pretrained(source := reachable(source), trust_remote_code=False).model_type
        ) not in MODEL_TYPES:
            raise DataError(f"{source} is a '{kind}' model, not Grounding DINO or a checkpoint of PF-RPN's authors")
        model = from_grounding_dino(AutoModelForZeroShotObjectDetection.from_pretrained(source, dtype=torch.float32))
    with atomic(output.absolute()) as draft:
        model.save_pretrained(draft, repo_id=output.absolute().name)
