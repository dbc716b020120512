"""A transformer's linear layers in 8 bits, as an OpenVINO model.

A few channels of each layer's input are far larger than the rest. As in SmoothQuant (arXiv 2211.10438), each is divided
by the root of its range over its weights', and the weights are multiplied by the same.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..images.pixels import resized_pixels
from ..images.reading import load_image

IMAGES = Path(__file__).parent / "calibration"
SIZE_HW = (448, 576)
HEADROOM = 1.1
KEPT_LAYERS = 6
"""Those of the first block, where rounding does the most harm."""


def is_possible() -> bool:
    """Without these instructions, sums of 8-bit products can overflow. Remote code comes without the images."""
    return IMAGES.is_dir() and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))


def _layers(model: Any) -> list[Any]:
    products = (node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul")
    return [node for node in products if node.input_value(1).get_node().get_type_name() == "Constant"][KEPT_LAYERS:]


def input_ranges(openvino: Any, model: Any) -> list[np.ndarray]:
    """For each layer, the (2, channel) least and greatest inputs on some photographs."""
    probe = openvino.Model([node.input_value(0) for node in _layers(model)], model.get_parameters())
    run, each = openvino.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}), []
    for file in sorted(IMAGES.glob("*.jpg")):
        inputs = run(resized_pixels(load_image(file).rgb, SIZE_HW)[None].numpy()).to_tuple()
        each.append([(rows.min((0, 1)), rows.max((0, 1))) for rows in inputs])
    return [np.stack([np.min(seen, (0, 1)), np.max(seen, (0, 1))]) for seen in zip(*each, strict=True)]


def _levels(least: float, most: float) -> tuple[np.float32, np.float32]:
    """The ends of 256 even levels of which one is zero. They are symmetric, unless the values are mostly positive."""
    if most < 4 * -least:
        return np.float32(-max(-least, most) * 128 / 127), np.float32(max(-least, most))
    step = (most - least) / 255
    return np.float32(round(least / step) * step), np.float32((round(least / step) + 255) * step)


def quantize(openvino: Any, model: Any, ranges: Iterable[np.ndarray]) -> None:
    """Mark the inputs and the weights, in place, as the compiler then rounds them."""
    ops = openvino.opset13
    for node, ends in zip(_layers(model), ranges, strict=True):
        weights = node.input_value(1).get_node().get_data()
        smoothing = np.sqrt((np.abs(ends).max(0) + 1e-5) / (np.abs(weights).max(1) + 1e-8))
        weights, ends = weights * smoothing[:, None], HEADROOM * ends / smoothing
        levels, largest = _levels(float(ends.min()), float(ends.max())), np.abs(weights).max(0, keepdims=True)
        rounded = (
            ops.fake_quantize(ops.multiply(node.input_value(0), 1 / smoothing[None, None]), *levels * 2, 256),
            ops.fake_quantize(ops.constant(weights), *(-largest, largest) * 2, 255),
        )
        for index, value in enumerate(rounded):
            node.input(index).replace_source_output(value.output(0))
