"""From the model options of a command to a pipeline."""

import os
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from modeling_pfrpn import FewShotPipeline, PFRPNConfig, PFRPNForObjectDetection, PFRPNImageProcessor, resolve_model
from modeling_pfrpn.checkpoints.loading import model_state
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.data.records import numbered
from modeling_pfrpn.fewshot.method import load_method


def device(arguments: Namespace) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if arguments.device is None:
        if accelerator is None or arguments.backend != "torch":
            return torch.device("cpu")
        return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count())
    if arguments.device.partition(":")[0] not in ("cpu", accelerator and accelerator.type):
        raise DataError(f"there is no device '{arguments.device}' here")
    return torch.device(arguments.device)


def batch_size(arguments: Namespace) -> int:
    return arguments.batch_size or (1 if device(arguments).type == "cpu" else 8)


def load_model(name: str | None, dtype: str | None = None) -> tuple[PFRPNForObjectDetection, PFRPNImageProcessor]:
    folder = resolve_model(name)
    try:
        model = PFRPNForObjectDetection.from_pretrained(folder, dtype=dtype and getattr(torch, dtype))
    except SafetensorError as error:
        raise DataError(f"{folder}: the weights are damaged: {error}") from error
    return model, PFRPNImageProcessor.from_pretrained(folder)


def load_pipeline(kind: Any, arguments: Namespace, **options: Any) -> Any:
    model, processor = load_model(arguments.model, arguments.dtype)
    return kind(
        model,
        image_processor=processor,
        device=device(arguments),
        backend=arguments.backend,
        tile_size=arguments.tile_size,
        **({"preset": arguments.preset} if arguments.preset else {}),
        **options,
    )


def detector_classes(name: str | None) -> dict[str, int] | None:
    """A detector's classes with their ids. None for a proposer."""
    config = PFRPNConfig.from_pretrained(resolve_model(name))
    return numbered(config.class_ids or {}, config.classes) if config.is_detector else None


def load_few_shot(arguments: Namespace, proposals: Path | None = None) -> FewShotPipeline:
    method = load_method(
        arguments.method, segmenter=arguments.segmenter, encoder=arguments.encoder, refinement=arguments.refinement
    )
    return load_pipeline(FewShotPipeline, arguments, method=method, proposals=proposals)


def result_settings(arguments: Namespace, pipeline: Any, **more: Any) -> dict[str, Any]:
    """Everything that an image's result depends on."""
    options = {
        key: getattr(arguments, key, None)
        for key in ("command", "top_k", "tile_size", "preset", "dtype", "backend", "masks")
    }
    return (
        options
        | more
        | {
            "version": version("pfrpn"),
            "model": model_state(pipeline.model),
            "processor": pipeline.image_processor.settings,
        }
    )
