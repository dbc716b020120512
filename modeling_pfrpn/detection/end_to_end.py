"""One ONNX file from an image's bytes to its boxes.

PyTorch exports each step from the code that it runs itself. Only the loop over the passes is written in ONNX, so that
memory does not grow with their number.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..boxes.detections import CONFIDENT, LOWEST_SCORE
from ..boxes.ops import cxcywh_to_xyxy
from ..common.errors import DataError
from ..images.pixels import normalize
from ..model.dense.neck import whole_cells
from ..model.detector.passes import Scale, each_once, more_convincing, placed
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from ..proposal.backends import example_pixels, exported

WHOLE = """
whole (uint8[height, width, 3] image) => (float[n, 4] boxes, float[n] scores, int64[n] labels) {
    sides = Shape<end = 2>(image)
    backwards = Constant<value_ints = [1, 0]>()
    whole_size = Gather(sides, backwards)
    size = Cast<to = 1>(whole_size)
    no_finds = Constant<value = float[0, COLUMNS] {}>()
    first_passes = pfrpn.first(size)
    first_finds = pfrpn.look_at_all(image, size, first_passes, no_finds)
    second_passes = pfrpn.second(size, first_finds)
    second_finds = pfrpn.look_at_all(image, size, second_passes, no_finds)
    boxes, scores, labels = pfrpn.finish(first_finds, second_finds)
}
"""
LOOK_AT_ALL = """
look_at_all (uint8[h, w, 3] image, float[2] size, float[p, 8] passes, float[z, c] none) => (float[f, c] finds) {
    counted = Shape<end = 1>(passes)
    count = Squeeze(counted)
    always = Constant<value = bool {1}>()
    finds = Loop(count, always, none)
    <body = one (int64 index, bool go, float[a, c] before) => (bool on, float[b, c] after) {
        on = Identity(go)
        one_pass = Gather(passes, index)
        whole_numbers = Cast<to = 7>(one_pass)
        eight = Constant<value_ints = [8]>()
        of_known_length = Reshape(whole_numbers, eight)
        start, end, input_size, unused = Split<num_outputs = 4>(of_known_length)
        across_down = Constant<value_ints = [1, 0]>()
        window = Slice(image, start, end, across_down)
        planes = Transpose<perm = [2, 0, 1]>(window)
        values = Cast<to = 1>(planes)
        first_axis = Constant<value_ints = [0]>()
        batch = Unsqueeze(values, first_axis)
        stretched = Resize<mode = "linear", antialias = ANTIALIAS, axes = [2, 3]>(batch, , , input_size)
        pixels = Round(stretched)
        rows = pfrpn.look(pixels, one_pass, size)
        after = Concat<axis = 0>(before, rows)
    }>
}
"""


class _Step(nn.Module):
    def __init__(self, step: Callable[..., Any], model: nn.Module | None = None) -> None:
        super().__init__()
        self.step, self.model = step, model

    def forward(self, *inputs: Tensor) -> Any:
        return self.step(*([self.model] if self.model else []), *inputs)


def _look(model: Any, pixels: Tensor, one_pass: Tensor, size_wh: Tensor) -> Tensor:
    pixel_values = normalize(pixels)
    if model.config.is_detector:
        finds = model.find(pixel_values, model.extract_features(pixel_values))[0]
    else:
        output = model(pixel_values)
        finds = torch.cat([cxcywh_to_xyxy(output.pred_boxes[0]).clamp(0, 1), output.scores[0, :, None]], 1)
    return placed(finds, one_pass, size_wh)


def _finish(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    finds = more_convincing(each_once(first), each_once(second))
    scores, labels = finds[:, 4:].max(1)
    kept = scores >= LOWEST_SCORE
    return finds[kept, :4], scores[kept], labels[kept]


def _plans(model: Any, processor: PFRPNImageProcessor) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """The first passes, from the image's size; and the second, from that and the first's finds."""
    if model.config.is_detector:
        scale = Scale(**model.config.scale)
        return scale.first_passes, lambda size_wh, finds: scale.second_passes(size_wh, each_once(finds))
    if not (model.config.dense and processor.size.keys() <= {"height", "width", "max_pixels"}):
        raise DataError("--end-to-end needs a dense model, such as the default one; export this one without it")

    fixed, most = processor.resized_size((1, 1)), processor.size.get("max_pixels")

    def whole_image(size_wh: Tensor) -> Tensor:
        size_hw = whole_cells(size_wh, torch.tensor(most)) if most else torch.tensor(fixed).float()
        return torch.cat([0 * size_wh, size_wh, size_hw, torch.tensor([0, torch.inf])])[None]

    return whole_image, lambda size_wh, finds: whole_image(size_wh)[:0]


def _function(onnx: Any, name: str, graph: Any, opsets: Sequence[Any]) -> Any:
    """A graph as a function, whose weights stay with the main graph."""
    inputs, outputs = ([value.name for value in part] for part in (graph.input, graph.output))
    return onnx.helper.make_function("pfrpn", name, inputs, outputs, graph.node, opsets)


def export_end_to_end(model: Any, processor: PFRPNImageProcessor, path: Path) -> None:
    """`image` is uint8 (height, width, 3). `boxes`, `scores` and `labels` have each object once, best first."""
    (first, second), columns = _plans(model, processor), 4 + len(model.config.classes)
    size, finds, more = torch.tensor([640.0, 480]), torch.ones(5, columns), torch.ones(7, columns)
    pixels, free = example_pixels(None if processor.in_whole_cells else processor.resized_size((1, 1)))
    programs = {
        "first": exported(_Step(first), (size,), [()]),
        "look": exported(_Step(_look, model), (pixels, torch.ones(8), size), [free, (), ()]),
        "second": exported(_Step(second), (size, finds), [(), (0,)]),
        "finish": exported(_Step(_finish), (finds, more), [(0,), (0,)]),
    }
    import onnx.inliner

    parts = {name: onnx.compose.add_prefix(one.model_proto, f"{name}.") for name, one in programs.items()}
    opsets = [*parts["look"].opset_import, onnx.helper.make_opsetid("pfrpn", 1)]
    graphs = {name: part.graph for name, part in parts.items()}
    graphs["look_at_all"] = onnx.parser.parse_graph(LOOK_AT_ALL.replace("ANTIALIAS", str(int(processor.antialias))))
    functions = [_function(onnx, name, graph, opsets) for name, graph in graphs.items()]
    whole = onnx.helper.make_model(
        onnx.parser.parse_graph(WHOLE.replace("COLUMNS", str(columns))),
        opset_imports=opsets,
        functions=functions,
        ir_version=parts["look"].ir_version,
    )
    whole = onnx.inliner.inline_local_functions(whole)
    whole.graph.initializer.extend(weight for graph in graphs.values() for weight in graph.initializer)
    del whole.opset_import[-1]
    onnx.helper.set_model_props(whole, {"classes": json.dumps(model.config.classes), "threshold": str(CONFIDENT)})
    onnx.save(whole, path, "protobuf")
