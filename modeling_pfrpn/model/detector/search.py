"""A detector on a whole image: its passes, one after another."""

from collections.abc import Callable
from itertools import batched
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...boxes.ops import xyxy_to_cxcywh
from ...boxes.tiling import tiles_per_batch
from ...images.pixels import resized_pixels
from ...images.reading import LoadedImage
from ..dense.neck import CELL
from .passes import Scale, each_once, more_convincing, placed


def search(
    model: Any,
    image: LoadedImage,
    tile_size: int | None = None,
    extract: Callable[[Tensor], tuple[Tensor, ...]] | None = None,
    zoom: float = 1,
) -> Tensor:
    """Rows of corners as fractions of the image, and a score a class. `extract` can stand in for the backbone.

    `zoom` makes every pass's input so many times larger.
    """
    scale, size_wh = Scale(**model.config.scale), torch.tensor(image.size_wh, dtype=torch.float32)

    def pixels(one_pass: Tensor) -> Tensor:
        left, top, right, bottom, height, width = one_pass[:6].int().tolist()
        whole = (right - left, bottom - top) == image.size_wh
        return resized_pixels(image.rgb if whole else image.whole_rgb.crop((left, top, right, bottom)), (height, width))

    def look(passes: Tensor) -> Tensor:
        if zoom != 1:
            passes[:, 4:6] = CELL * (passes[:, 4:6] * zoom / CELL).round().clamp(min=2)
        finds = [torch.zeros(0, 4 + len(scale.class_sides))]
        for shape in passes[:, 4:6].unique(dim=0):
            alike = passes[(passes[:, 4:6] == shape).all(1)]
            for batch in batched(alike, tiles_per_batch(model.device)):
                pixel_values = torch.stack(list(map(pixels, batch))).to(model.device)
                found = model.find(pixel_values, (extract or model.extract_features)(pixel_values), zoom=zoom)
                finds += [placed(rows.cpu(), one, size_wh) for rows, one in zip(found, batch, strict=True)]
        return each_once(torch.cat(finds))

    first = look(scale.first_passes(size_wh, tile_size))
    finds = more_convincing(first, look(scale.second_passes(size_wh, first)))
    return torch.cat([finds[:, :4] / size_wh.repeat(2), finds[:, 4:]], 1)


def as_batch(finds: list[Tensor]) -> dict[str, Any]:
    """The model's outputs from each image's rows."""
    rows = pad_sequence(list(map(each_once, finds)), batch_first=True)
    return {
        "logits": rows[..., 4:].logit(),
        "pred_boxes": xyxy_to_cxcywh(rows[..., :4]),
        "scores": rows[..., 4:].amax(-1),
    }
