"""How closely to look. A size is a box's side in a pass over its whole image. Zoom 2 is tiles of half its side."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torchvision.ops import box_area

from ...boxes.tiling import Window, cover
from ...data.records import NOT_THIS
from ..support import ExampleImage

PASS_SIDE = 512
SMALL, IDEAL = 32, 44
"""A class that is mostly smaller than the first is enlarged to the second."""
LEAST_ZOOM = 1.8
LEAST_TILE = 112
STEP = 3
OVERLAP = 0.2
UNCUT = OVERLAP * PASS_SIDE
"""The length up to which an object is sure to be whole in some tile."""
USABLE = 17
"""A wider pass is left out if no example has this size in it, and none is too long for the next."""
CLOSE_UP = 200
LARGE = (90, 130)
"""Between these sizes, objects pass from the examples as they are to their close-ups."""
MOST_CLOSE_UPS = 40

ExampleWindow = tuple[ExampleImage, Window, Tensor]
"""A part of an image, and which of its boxes are learnt from that part."""


def mean_side(size_wh: Sequence[float]) -> float:
    return math.sqrt(size_wh[0] * size_wh[1])


def sizes(boxes: Tensor, size_wh: Sequence[float]) -> Tensor:
    return box_area(boxes).sqrt() * PASS_SIDE / mean_side(size_wh)


def lengths(boxes: Tensor, size_wh: Sequence[float]) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).amax(1) * PASS_SIDE / mean_side(size_wh)


def class_sizes(images: Sequence[ExampleImage]) -> dict[str, Tensor]:
    found: dict[str, list[Tensor]] = {}
    for image in images:
        for name, size in zip(image.labels, sizes(image.boxes, (1, 1)), strict=True):
            found.setdefault(name, []).append(size)
    return {name: torch.stack(values) for name, values in found.items() if name != NOT_THIS}


def zooms_for(
    by_class: dict[str, Tensor], longest: float, image_side: float, small: float = SMALL, ideal: float = IDEAL
) -> list[float]:
    """From the widest pass that any example needs to the closest. `longest` is the greatest of their `lengths`."""
    smallest = min(float(values.quantile(0.5)) for values in by_class.values())
    largest = max(float(values.max()) for values in by_class.values())
    closest = min(max(ideal / smallest, LEAST_ZOOM), image_side / LEAST_TILE)
    if smallest >= small or closest < 0.9 * LEAST_ZOOM:
        return [1.0]
    steps = max(1, round(math.log(closest, STEP)))
    zooms = [closest ** (step / steps) for step in range(steps + 1)]
    wider = [zoom for zoom, closer in pairwise(zooms) if largest * zoom >= USABLE or longest * closer > UNCUT]
    return [*wider, closest]


def tile_side(size_wh: tuple[int, int], zoom: float) -> int | None:
    """None where one pass serves."""
    side = max(mean_side(size_wh) / zoom, LEAST_TILE)
    return round(side) if mean_side(size_wh) / side > 1.25 else None


def windows(size_wh: tuple[int, int], zoom: float) -> list[Window]:
    """Tiles of one area. They are square, unless the image is too narrow."""
    whole, side = (0, 0, *size_wh), tile_side(size_wh, zoom)
    if side is None:
        return [whole]
    width, height = (max(side, side**2 // other) for other in size_wh[::-1])
    return cover(whole, (width, height), OVERLAP)


def example_windows(image: ExampleImage, zoom: float) -> Iterator[ExampleWindow]:
    """Few tiles that hold all of an image's boxes that fit in one."""
    size_wh = image.size_wh
    tiles, corner = windows(size_wh, zoom), torch.tensor(size_wh)
    size = torch.tensor(tiles[0][2:])
    boxes = image.boxes * corner.repeat(2)
    centred = ((boxes[:, :2] + boxes[:, 2:] - size) / 2).clamp(torch.zeros(2), corner - size).round()
    starts = torch.cat([torch.tensor(tiles)[:, :2], centred]).long()
    holds = ((boxes[:, :2] >= starts[:, None] - 0.01) & (boxes[:, 2:] <= starts[:, None] + size + 0.01)).all(2)
    if len(tiles) > 1:
        holds &= ((boxes[:, 2:] - boxes[:, :2] < 0.8 * size) | (size == corner)).all(1)
    # A completely labelled image with no box is all background, of which any tile is a sample.
    if image.complete and not len(boxes):
        yield image, tiles[len(tiles) // 2], torch.zeros(0, dtype=torch.bool)
    while holds.any():
        best = int(holds.sum(1).argmax())
        left, top, right, bottom = torch.cat([starts[best], starts[best] + size]).tolist()
        yield image, (left, top, right, bottom), holds[best].clone()
        holds &= ~holds[best].clone()


def needs_close_ups(by_class: dict[str, Tensor]) -> bool:
    """Whether an example or two a class, some of them small, may have to stand for large objects."""
    every = torch.cat(list(by_class.values()))
    return len(every) <= 2 * len(by_class) and 0 < int((every < LARGE[1]).sum()) <= MOST_CLOSE_UPS


def close_ups(image: ExampleImage) -> Iterator[ExampleWindow]:
    """A window round each small box, and the whole image for the others."""
    corner, size = torch.tensor(image.size_wh), sizes(image.boxes, (1, 1))
    if (size >= LARGE[1]).any():
        yield image, (0, 0, *image.size_wh), size >= LARGE[1]
    for index in (size < LARGE[1]).nonzero()[:, 0]:
        start, end = (image.boxes[index] * corner.repeat(2)).chunk(2)
        side = max(mean_side(image.size_wh) * float(size[index]) / CLOSE_UP, 1.2 * float((end - start).max()), 16)
        window = torch.cat([((start + end - side) / 2).clamp(min=0), ((start + end + side) / 2).ceil().minimum(corner)])
        left, top, right, bottom = window.int().tolist()
        yield image, (left, top, right, bottom), torch.arange(len(size)) == index
