"""From records to one training view: a picture of the model's input size, with its boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..proposal.boxes import area
from ..proposal.image_processing_pfrpn import PFRPNImageProcessor
from ..proposal.pixels import to_tensor
from .chance import chance, log_uniform, uniform
from .colour import vary_colour
from .records import Record
from .synthetic import synthetic_scene
from .views import View, box_weights

RECORDS_A_VIEW = 4


@dataclass
class Augmentation:
    """The probability of each change. `docs/training.md` describes them."""

    flip: float = 0.5
    turn: float = 0.0
    crop: float = 0.5
    smallest_crop: float = 0.5
    mosaic: float = 0.0
    synthetic: float = 0.0
    colour: float = 0.0
    # The smallest input, as a share of the processor's size. Only for processors that keep the picture's shape.
    smallest_scale: float = 1.0


def _transformed(view: View, transform: v2.Transform) -> View:
    boxes = tv_tensors.BoundingBoxes(view.boxes, format="XYXY", canvas_size=view.image.size[::-1])
    image, boxes = transform(view.image, boxes)
    return replace(view, image=image, boxes=boxes.as_subclass(Tensor))


def _whole(record: Record, needed_side: int | None) -> View:
    picture, record = record.open(needed_side)
    scale = torch.tensor(picture.image.size * 2) / torch.tensor(picture.size_wh * 2)
    return View(picture.image, torch.tensor(record.boxes, dtype=torch.float32) * scale, box_weights(record))


def _cropped(view: View, smallest: float) -> View:
    share, shape = log_uniform(smallest, 1), math.sqrt(log_uniform(0.7, 1 / 0.7))
    size = [
        max(1, round(side * min(1, share * factor)))
        for side, factor in zip(view.image.size[::-1], (shape, 1 / shape), strict=True)
    ]
    cropped = _transformed(view, v2.RandomCrop(size))
    # What is left of a box that was mostly cut off no longer fits its object.
    return cropped.where(area(cropped.boxes) > 0.35 * area(view.boxes))


def _single(
    record: Record, settings: Augmentation, processor: PFRPNImageProcessor, size_hw: Sequence[int] | None = None
) -> View:
    side = processor.needed_side
    view = _whole(record, side and round(side / settings.smallest_crop / 2))
    if chance(settings.crop):
        view = _cropped(view, settings.smallest_crop)
    if size_hw is None:
        scale = 1 if "height" in processor.size else uniform(settings.smallest_scale, 1)
        size_hw = [round(side * scale) for side in processor.resized_size(view.image.size)]
    view = _transformed(view, v2.Resize(list(size_hw)))
    return _transformed(view, v2.RandomHorizontalFlip(settings.flip))


def _mosaic(records: Sequence[Record], settings: Augmentation, processor: PFRPNImageProcessor) -> View:
    height, width = processor.resized_size((1, 1))
    x, y = round(width * uniform(0.3, 0.7)), round(height * uniform(0.3, 0.7))
    canvas, boxes, weights = Image.new("RGB", (width, height)), [], []
    panes = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    for record, (left, top, right, bottom) in zip(records, panes, strict=True):
        pane = _single(record, settings, processor, (bottom - top, right - left))
        canvas.paste(pane.image, (left, top))
        boxes.append(pane.boxes + torch.tensor([left, top] * 2))
        weights.append(pane.weights)
    return View(canvas, torch.cat(boxes), torch.cat(weights))


def make_view(
    records: Sequence[Record], settings: Augmentation, processor: PFRPNImageProcessor
) -> tuple[Tensor, Tensor, Tensor]:
    """uint8 pixels, corner boxes as fractions, and their weights, drawn with PyTorch's global generator.

    The first of the `RECORDS_A_VIEW` records is the subject; the others fill mosaics and lend cut-outs.
    """
    view = (
        _mosaic(records, settings, processor) if chance(settings.mosaic) else _single(records[0], settings, processor)
    )
    if chance(settings.synthetic):
        view = synthetic_scene(view, records)
    if chance(settings.turn):
        view = _transformed(view, v2.RandomVerticalFlip(0.5))
        if view.image.width == view.image.height and chance(0.7):
            view = _transformed(view, v2.RandomRotation((90, 90)))
    view = view.where((view.boxes[:, 2:] - view.boxes[:, :2]).amin(1) >= 2)
    image = vary_colour(view.image) if chance(settings.colour) else view.image
    return to_tensor(image), view.boxes / torch.tensor(image.size * 2), view.weights
