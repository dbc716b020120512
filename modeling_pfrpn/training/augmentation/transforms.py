"""From records to one training view: an image of the model's input size, with its boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors
from torchvision.ops import box_area
from torchvision.transforms import v2

from ...data.records import Record
from ...images.pixels import resized, to_tensor
from ...model.image_processing_pfrpn import PFRPNImageProcessor
from .chance import below, chance, log_uniform, uniform
from .colour import vary_colour
from .synthetic import synthetic_scene
from .views import Targets, View

RECORDS_PER_VIEW = 4
ROUND_AN_OBJECT = 0.8


@dataclass
class Augmentation:
    """The probability of each change. `docs/training.md` describes them."""

    flip: float = 0.5
    turn: float = 0.0
    crop: float = 0.5
    smallest_crop: float = 0.5
    mosaic: float = 0.0
    synthetic: float = 0.0
    # Of the kinds of object in a synthetic scene on a texture, the share that are letters, strokes and panels.
    marks: float = 0.25
    stretch: float = 0.0
    colour: float = 0.0
    light: float = 0.0
    # The smallest input, as a share of the processor's size. Only for processors that keep the image's shape.
    smallest_scale: float = 1.0
    # An image that a fixed size would stretch by more than this is cropped instead.
    most_stretch: float | None = None
    # Views are of a part of the image, mostly round an object, whose side is the image's over one of these.
    zooms: tuple[float, ...] = ()
    # Whether model-made boxes get the margin that people leave, as those from masks need.
    margins: bool = True


def _transformed(view: View, transform: Callable[..., Any]) -> View:
    boxes = tv_tensors.BoundingBoxes(view.targets.boxes, format="XYXY", canvas_size=view.image.size[::-1])
    image, boxes = transform(view.image, boxes)
    return View(image, view.targets.with_boxes(boxes.as_subclass(Tensor)))


def _whole(record: Record, needed_side: int | None, margins: bool) -> View:
    image, record = record.with_negatives().open(needed_side)
    scale = torch.tensor(image.rgb.size * 2) / torch.tensor(image.size_wh * 2)
    targets = Targets.of(record, margins)
    return View(image.rgb, targets.with_boxes(targets.boxes * scale))


def _mirrored(view: View) -> View:
    """For a view that has been flipped, in which a left arrow has become a right one."""
    return View(view.image, replace(view.targets, names=-view.targets.names.abs()))


def _flip(*parts: Any) -> list[Any]:
    return list(map(v2.functional.horizontal_flip, parts))


def _turned(view: View) -> View:
    view = _mirrored(_transformed(view, v2.RandomVerticalFlip(0.5)))
    if chance(0.3):
        return view
    boxes = view.targets.boxes[:, [1, 0, 3, 2]]
    return View(view.image.transpose(Image.Transpose.TRANSPOSE), view.targets.with_boxes(boxes))


def _cropped(view: View, settings: Augmentation, size_hw: Sequence[int] | None) -> View:
    width, height = map(float, view.image.size)
    if settings.zooms and (zoom := settings.zooms[below(len(settings.zooms))]) > 1:
        aspect = size_hw[1] / size_hw[0] if size_hw else 1
        side = math.sqrt(width * height) / zoom
        width, height = min(width, side * aspect**0.5), min(height, side / aspect**0.5)
    if chance(settings.crop):
        share, shape = log_uniform(settings.smallest_crop, 1), math.sqrt(log_uniform(0.7, 1 / 0.7))
        shape **= 0.5 if settings.zooms else 1
        width, height = width * min(1, share / shape), height * min(1, share * shape)
    if size_hw and settings.most_stretch:
        aspect = size_hw[1] / size_hw[0]
        width = min(width, height * aspect * settings.most_stretch)
        height = min(height, width / aspect * settings.most_stretch)
    objects = view.targets.boxes[view.targets.weights == 1]
    if settings.zooms and len(objects) and chance(ROUND_AN_OBJECT):
        start, end = objects[below(len(objects))].chunk(2)
        size = torch.tensor([width, height]).round().clamp(min=1)
        corner = (end - size).lerp(start, torch.rand(2)).clamp(torch.zeros(2), torch.tensor(view.image.size) - size)
        left, top, across, down = torch.cat([corner, size]).int().tolist()
        return _cut(view, partial(_crop, top=top, left=left, height=down, width=across), ignores_rests=True)
    return _random_crop(view, height, width, bool(settings.zooms))


def _crop(*parts: Any, **window: int) -> list[Any]:
    return [v2.functional.crop(part, **window) for part in parts]


def _random_crop(view: View, height: float, width: float, ignores_rests: bool = False) -> View:
    return _cut(view, v2.RandomCrop([max(1, round(height)), max(1, round(width))]), ignores_rests)


def _cut(view: View, crop: Callable[..., Any], ignores_rests: bool) -> View:
    cropped = _transformed(view, crop)
    # What is left of a box that was mostly cut off no longer fits its object. A region to ignore stays one.
    kept = (box_area(cropped.targets.boxes) > 0.35 * box_area(view.targets.boxes)) | (view.targets.weights == 0)
    if ignores_rests:
        return View(cropped.image, replace(cropped.targets, weights=cropped.targets.weights * kept))
    return View(cropped.image, cropped.targets[kept])


def _resized(view: View, size_hw: Sequence[int], antialias: bool = True) -> View:
    scale = torch.tensor([size_hw[1] / view.image.width, size_hw[0] / view.image.height] * 2)
    return View(resized(view.image, size_hw, antialias), view.targets.with_boxes(view.targets.boxes * scale))


def _stretched(view: View) -> View:
    """A band of the view drawn out to fill it, which makes long and thin objects."""
    (width, height), factor = view.image.size, log_uniform(1.5, 6)
    band = _random_crop(view, height / factor, width) if chance(0.5) else _random_crop(view, height, width / factor)
    return _resized(band, (height, width))


def _single(
    record: Record, settings: Augmentation, processor: PFRPNImageProcessor, size_hw: Sequence[int] | None
) -> View:
    side = processor.needed_side
    view = _whole(
        record, side and round(side * max(settings.zooms, default=1) / settings.smallest_crop / 2), settings.margins
    )
    view = _cropped(_turned(view) if chance(settings.turn) else view, settings, size_hw)
    if size_hw is None:
        scale = uniform(settings.smallest_scale, 1)
        size_hw = [round(side * scale) for side in processor.resized_size(view.image.size)]
    view = _resized(view, size_hw, processor.antialias)
    return _mirrored(_transformed(view, _flip)) if chance(settings.flip) else view


def _mosaic(records: Sequence[Record], settings: Augmentation, processor: PFRPNImageProcessor) -> View:
    height, width = processor.resized_size((1, 1))
    x, y = round(width * uniform(0.3, 0.7)), round(height * uniform(0.3, 0.7))
    canvas, parts = Image.new("RGB", (width, height)), []
    panes = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    for record, (left, top, right, bottom) in zip(records, panes, strict=True):
        pane = _single(record, settings, processor, (bottom - top, right - left))
        canvas.paste(pane.image, (left, top))
        parts.append(pane.targets.with_boxes(pane.targets.boxes + torch.tensor([left, top] * 2)))
    return View(canvas, sum(parts[1:], parts[0]))


def make_view(
    records: Sequence[Record], settings: Augmentation, processor: PFRPNImageProcessor
) -> tuple[Tensor, Targets]:
    """uint8 pixels and their targets as fractions, drawn with PyTorch's global generator.

    The first of the `RECORDS_PER_VIEW` records is the subject; the others fill mosaics and lend cut-outs.
    """
    if chance(settings.mosaic):
        view = _mosaic(records, settings, processor)
    else:
        fixed = processor.resized_size((1, 1)) if "height" in processor.size else None
        view = _single(records[0], settings, processor, fixed)
    if chance(settings.synthetic):
        view = synthetic_scene(view, records, settings.marks)
    if settings.stretch and chance(settings.stretch):
        view = _stretched(view)
    targets = view.targets[(view.targets.boxes[:, 2:] - view.targets.boxes[:, :2]).amin(1) >= 2]
    image = vary_colour(view.image) if chance(settings.colour) else view.image
    image = v2.ColorJitter(0.25, 0.25, 0.2)(image) if settings.light and chance(settings.light) else image
    return to_tensor(image), targets.with_boxes(targets.boxes / torch.tensor(image.size * 2))
