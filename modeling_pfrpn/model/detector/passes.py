"""Where a detector looks in an image, and one answer from all its looks.

All of it is tensor arithmetic with no branch on a value, so that the ONNX file runs this very code. A pass is a row of
its window's corners, the network's input height and width, and the least and greatest size of box that it answers for.
A find is a row of corners and a score a class.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_area, nms

from ...boxes.detections import CONFIDENT
from ...boxes.ops import from_window
from ...boxes.tiling import tile_grid, uncut
from ..dense.neck import whole_cells

OVERLAP = 0.2
SMALL = 20
"""The side, in a pass's own pixels, about which an object is left to the closer level."""
WORTH_TILES = 1.25
LEAST_ZOOM, MOST_ZOOM = 0.2, 12.0
OTHER_IMAGE, OTHER_OBJECTS = 1.6, 1.35
"""An image or its objects are of another scale when their sides differ so many times from the learnt ones."""
SAME_OBJECT = 0.5


@dataclass
class Scale:
    """What a detector has learnt of sizes. Zoom 2 is tiles of half an image's side, and a side is the root of an area.

    Attributes:
        pass_side: The side of the network's input.
        zooms: The levels, widest first.
        image_sides: The least, the usual and the greatest side of the training images.
        class_sides: Each class's usual side, as a share of its image's.
    """

    pass_side: float
    zooms: list[float]
    image_sides: list[float]
    class_sides: list[float]

    def first_passes(self, size_wh: Tensor, tile_size: int | None = None) -> Tensor:
        """For objects that fill as much of the image as they did in training."""
        zooms = [size_wh.new_full((), zoom) for zoom in self.zooms]
        if tile_size and (closest := size_wh.prod().sqrt() / tile_size) > WORTH_TILES * zooms[-1]:
            zooms.append(closest)
        return self._passes(size_wh, zooms)

    def second_passes(self, size_wh: Tensor, finds: Tensor) -> Tensor:
        """None, unless the image is much larger or smaller than any in training and the first found no usual objects.

        Then they are taken to have the size of what was found or else as many pixels as in training.
        """
        side, (least, usual, most) = (size_wh[0] * size_wh[1]).sqrt(), self.image_sides
        scores, labels = finds[:, 4:].max(1)
        shrunk = (torch.tensor(self.class_sides)[labels] * side / box_area(finds[:, :4]).clamp(min=1).sqrt()).log()
        sure, larger = (scores >= CONFIDENT).float(), (side / usual).log()
        shrunk = ((shrunk * sure).sum() + 1e-3 * larger) / (sure.sum() + 1e-3)
        shrunk = torch.minimum(torch.maximum(shrunk, larger.clamp(max=0)), larger.clamp(min=0))
        needed = ((side > OTHER_IMAGE * most) | (side < least / OTHER_IMAGE)) & (shrunk.abs() > math.log(OTHER_OBJECTS))
        passes = self._passes(size_wh, [(zoom * shrunk.exp()).clamp(LEAST_ZOOM, MOST_ZOOM) for zoom in self.zooms])
        return passes[needed & (passes[:, 0] >= 0)]

    def _passes(self, size_wh: Tensor, zooms: list[Tensor]) -> Tensor:
        side, rows = (size_wh[0] * size_wh[1]).sqrt(), []
        for index, zoom in enumerate(zooms):
            # Tiles are of one area, and square unless the image is too narrow.
            tile = torch.maximum(side / zoom, (side / zoom).square() / size_wh.flip(0)).round().clamp(min=1)
            windows = tile_grid(size_wh, torch.where(zoom > WORTH_TILES, tile, size_wh), OVERLAP)
            inputs = whole_cells(windows[:, 2:] - windows[:, :2], (self.pass_side * zoom.clamp(max=1)).square() + 1)
            small = SMALL * side / self.pass_side
            least = 0.7 * small / zoom * (index + 1 < len(zooms))
            most = 1.6 * small / zooms[index - 1] if index else 2 * side
            rows.append(torch.cat([windows, inputs, 0 * inputs + torch.stack([least, most])], 1))
        return torch.cat(rows)


def placed(finds: Tensor, one_pass: Tensor, size_wh: Tensor) -> Tensor:
    """A pass's finds, from fractions of its window to the image's pixels, without those that belong to another."""
    boxes = from_window(finds[:, :4], one_pass[:4])
    sides = box_area(boxes).sqrt()
    own = uncut(boxes, one_pass[:4], size_wh) & (sides > one_pass[6]) & (sides <= one_pass[7])
    return torch.cat([boxes, finds[:, 4:]], 1)[own]


def each_once(finds: Tensor) -> Tensor:
    """The best find of each object, best first."""
    return finds[nms(finds[:, :4], finds[:, 4:].amax(1), SAME_OBJECT)]


def more_convincing(first: Tensor, second: Tensor) -> Tensor:
    """Of two answers for one image. The second may be empty."""
    one, other = ((finds[:, 4:].amax(1) - 0.3).clamp(min=0).square().sum() for finds in (first, second))
    both = torch.cat([first, second])
    return both[(torch.arange(both.shape[0]) < first.shape[0]) == (one >= other)]
