"""ONNX export, and the engines that can run a model. All of them run the one PyTorch definition."""

import copy
import importlib.util
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from filelock import FileLock
from huggingface_hub import cached_assets_path
from torch import Tensor, nn

from ..common.digests import fingerprint, weights_digest
from ..common.files import atomic
from ..model.parts.lean_backbone import suits
from .eight_bits import input_ranges, is_possible, quantize

Network = Callable[[Tensor, int], dict[str, Any]]
"""From unpadded `pixel_values`, and the number of queries, to each of `OUTPUTS` and the backbone's `maps`."""

Precision = Literal["float32", "own", "int8"]
"""The lowest that an engine may use."""

OUTPUTS = ("logits", "pred_boxes", "scores", "features", "box_errors")
LAYOUT = 3
"""Raise it when the exported backbone changes, so that older files are made again."""


class Inference(nn.Module):
    """The model with tensors in and out. `features` is the backbone's last map; not every model has `box_errors`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, pixel_values: Tensor, features: tuple[Tensor, ...] | None = None, queries: int | None = None
    ) -> tuple[Tensor, ...]:
        propose = self.model.propose if self.model.config.is_detector else self.model
        output = propose(pixel_values, backbone_features=features, output_backbone_features=True, num_queries=queries)
        outputs = output.logits, output.pred_boxes, output.scores, output.backbone_features[-1], output.box_errors
        return tuple(part for part in outputs if part is not None)


class _Backbone(nn.Module):
    """Channels last, with plain attention: the fused kind is exported with a mask and a check that are slow."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        self.model.backbone.set_attn_implementation("eager")

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.permute(0, 2, 3, 1) for part in self.model.extract_features(pixel_values))


def _require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        extra = "openvino" if package == "openvino" else "onnx"
        raise ImportError(f"this needs {package}: install pfrpn with its '{extra}' extra")


def exported(
    network: nn.Module,
    examples: tuple[Tensor, ...],
    free_axes: Sequence[Sequence[int]],
    optimize: bool = False,
    **options: Any,
) -> Any:
    """A float32 ONNX program. Each input's `free_axes` may have any length.

    `optimize` is the exporter's rewriting. It takes minutes on a whole model, and a runtime does the like as it loads.
    """
    _require("onnxscript")
    from onnxscript import optimizer

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    shapes = torch.export.ShapesCollection()
    for example, axes in zip(examples, free_axes, strict=True):
        shapes[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        network = copy.deepcopy(network).float().cpu().eval()
        free = shapes.dynamic_shapes(network, examples)
        options |= {"dynamic_shapes": free, "optimize": optimize}
        program: Any = torch.onnx.export(network, examples, verbose=False, **options)
    if not optimize:
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    return program


def example_pixels(size_hw: Sequence[int] | None) -> tuple[Tensor, tuple[int, ...]]:
    """`pixel_values` of one image, and their free axes. No size, which only a dense model allows, stands for any."""
    return torch.zeros(1, 3, *size_hw or (432, 592)), () if size_hw else (2, 3)


def export_onnx(network: nn.Module, path: Path, size_hw: tuple[int, ...] | None, **options: Any) -> None:
    """Write one file that takes `pixel_values`."""
    example, free_axes = example_pixels(size_hw)
    program = exported(network, (example,), [free_axes], input_names=["pixel_values"], **options)
    program.save(path, external_data=False)


def _onnxruntime(path: Path, precision: Precision) -> Callable[[np.ndarray], Any]:
    runtime = importlib.import_module("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixel_values": pixels})


def _openvino(path: Path, precision: Precision) -> Callable[[np.ndarray], Any]:
    # OpenVINO's converter, which is not used here, reports usage to Intel as it is imported unless this is absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    openvino = importlib.import_module("openvino")
    core = openvino.Core()
    model = core.read_model(path)
    if precision == "int8" and is_possible():
        if not (file := path.with_suffix(".npz")).exists():
            with atomic(file) as draft, draft.open("wb") as opened:
                np.savez(opened, *input_ranges(openvino, model))
        with np.load(file) as ranges:
            quantize(openvino, model, ranges.values())
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if precision == "float32" else {}
    compiled = core.compile_model(model, "CPU", settings)
    return lambda pixels: compiled(pixels, share_inputs=True).to_tuple()


ENGINES = {"onnxruntime": _onnxruntime, "openvino": _openvino}


def load_backbone(
    name: str, model: Any, any_size: bool, may_round: bool = False
) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """Another engine runs the backbone, which is most of the work: exported for any size, or for each, and cached.

    The rest stays in PyTorch: an engine that lowers precision for speed would round the boxes' coordinates too.
    `may_round` is for a caller that reads only the boxes, which 8 bits leave as good.
    """
    if name != "torch" and name not in ENGINES:
        raise ValueError(f"backend must be one of torch, {', '.join(ENGINES)}, not {name!r}")

    _require(name)

    @lru_cache(maxsize=2)
    def engine(size_hw: tuple[int, ...] | None) -> Callable[[np.ndarray], Any]:
        made_from = [weights_digest(model.backbone), model.config.design, str(model.config.backbone_config), size_hw]
        path = cached_assets_path("pfrpn", "onnx") / f"{fingerprint([*made_from, LAYOUT])}.onnx"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with atomic(path) as draft:
                    # Rounding to 8 bits needs the weights as the rewriting leaves them.
                    export_onnx(_Backbone(model), draft, size_hw, optimize=True)
        if model.dtype_was_given and model.dtype == torch.float32:
            return ENGINES[name](path, "float32")
        rounds = may_round and model.chooses_precision and suits(model.backbone)
        return ENGINES[name](path, "int8" if rounds else "own")

    def extract(pixels: Tensor) -> tuple[Tensor, ...]:
        run = engine(None if any_size else tuple(pixels.shape[2:]))
        rows = [run(image[None].cpu().numpy()) for image in pixels]
        maps = (torch.from_numpy(np.concatenate(own)).permute(0, 3, 1, 2) for own in zip(*rows, strict=True))
        return tuple(part.to(pixels.device) for part in maps)

    return model.extract_features if name == "torch" else extract


def load_backend(name: str, model: Any, any_size: bool, may_round: bool) -> Network:
    extract = load_backbone(name, model, any_size, may_round)

    def run(pixels: Tensor, queries: int) -> dict[str, Any]:
        features = extract(pixels)
        outputs = zip(OUTPUTS, Inference(model)(pixels, features, queries), strict=False)
        return {name: value.cpu() for name, value in outputs if name != "features"} | {"maps": features}

    return run
