"""ONNX export, and the engines that can run a model. All of them run the one PyTorch definition."""

import copy
import importlib.util
import logging
import sys
import warnings
import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path
from torch import Tensor, nn

from ..common.digests import weights_digest
from ..common.files import atomic

Network = Callable[[Tensor], dict[str, Tensor]]
"""From unpadded `pixel_values` to a tensor for each of `OUTPUTS`."""

OUTPUTS = ("logits", "pred_boxes", "scores", "features")


class Inference(nn.Module):
    """The model with tensors in and out. `features` is the backbone's last map, for few-shot matching."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor, features: tuple[Tensor, ...] | None = None) -> tuple[Tensor, ...]:
        output = self.model(pixel_values, backbone_features=features, output_backbone_features=True)
        return output.logits, output.pred_boxes, output.scores, output.backbone_features[-1]


class _Backbone(Inference):
    def forward(self, pixel_values: Tensor, features: None = None) -> tuple[Tensor, ...]:  # type: ignore[override]
        return self.model.extract_features(pixel_values)


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        extra = "openvino" if package == "openvino" else "onnx"
        raise ImportError(f"this needs {package}: install pfrpn with its '{extra}' extra")


def export_onnx(
    network: nn.Module, path: Path, size_hw: tuple[int, ...], outputs: tuple[str, ...] | None = None
) -> None:
    """Write one float32 file that takes `pixel_values` of shape (1, 3, height, width)."""
    _require("onnxscript")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network, example = copy.deepcopy(network).float().cpu().eval(), (torch.zeros(1, 3, *size_hw),)
        torch.onnx.export(
            network,
            example,
            path,
            input_names=["pixel_values"],
            output_names=outputs,
            external_data=False,
            verbose=False,
        )


def _onnxruntime(path: Path) -> Callable[[np.ndarray], Any]:
    runtime = importlib.import_module("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixel_values": pixels})


def _openvino(path: Path) -> Callable[[np.ndarray], Any]:
    # OpenVINO's converter, which is not used here, reports usage to Intel as it is imported unless this is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    core = importlib.import_module("openvino").Core()
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(path, "CPU", settings)
    return lambda pixels: compiled(pixels).to_tuple()


ENGINES = {"onnxruntime": _onnxruntime, "openvino": _openvino}


def load_backend(name: str, model: Any) -> Network:
    """Another engine runs the backbone, which is most of the work, exported once for each input size and cached.

    The rest stays in PyTorch: an engine that lowers precision for speed would round the boxes' coordinates too.
    """
    if name != "torch" and name not in ENGINES:
        raise ValueError(f"backend must be one of torch, {', '.join(ENGINES)}, not {name!r}")

    _require(name)

    @lru_cache(maxsize=2)
    def engine(height: int, width: int) -> Callable[[np.ndarray], Any]:
        settings = zlib.crc32(f"{model.config.dense} {model.config.backbone_config}".encode())
        path = (
            cached_assets_path("pfrpn", "onnx")
            / f"{weights_digest(model.backbone)}-{settings:08x}-{height}x{width}.onnx"
        )
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic(path) as draft:
                    export_onnx(_Backbone(model), draft, (height, width))
        return ENGINES[name](path)

    def run(pixels: Tensor) -> dict[str, Tensor]:
        features = None
        if name != "torch":
            rows = [engine(*pixels.shape[2:])(image[None].cpu().numpy()) for image in pixels]
            features = tuple(
                torch.from_numpy(np.concatenate(maps)).to(pixels.device) for maps in zip(*rows, strict=True)
            )
        return dict(zip(OUTPUTS, Inference(model)(pixels, features), strict=True))

    return run
