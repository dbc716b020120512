"""What the networks saw in one window of an image, and means over boxes in it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...boxes.ops import from_window
from ...boxes.tiling import Window
from ...model.dense.pooling import THIRDS, band_weights
from ..features import box_masks

NEGATIVE = -1
"""The label of a box that is none of the classes."""


@dataclass(eq=False)
class View:
    """Boxes are corners in the pixels of `pixels`.

    Attributes:
        pixels: uint8 (3, height, width), the window as the encoder saw it.
        maps: (row, column, 4, channel), the encoder's features after each quarter of its blocks.
        boxes, objectness: The proposals, best first.
        scale: How much larger objects are expected to look here than the examples did.
    """

    pixels: Tensor
    maps: Tensor
    boxes: Tensor
    objectness: Tensor
    scale: float = 1.0

    @property
    def corner(self) -> Tensor:
        """(width, height, width, height)."""
        return torch.tensor([self.pixels.shape[2], self.pixels.shape[1]] * 2, dtype=torch.float32)

    def in_image(self, boxes: Tensor, window: Window) -> Tensor:
        """Boxes of this view in the pixels of the image of which it shows `window`."""
        return from_window(boxes / self.corner, torch.tensor(window))


@dataclass
class LabelledView:
    """The examples that are learnt from this view.

    Attributes:
        labels: Each box's class number, or `NEGATIVE`.
        others: Objects that are known but not learnt here: cut by the window, of another scale, or crowds.
        complete: Whether all else is background.
    """

    view: View
    boxes: Tensor
    labels: Tensor
    others: Tensor
    complete: bool = False

    @property
    def examples(self) -> Tensor:
        return self.boxes[self.labels != NEGATIVE]

    @property
    def objects(self) -> Tensor:
        return torch.cat([self.examples, self.others])

    @cached_property
    def free_cells(self) -> Tensor:
        """(row, column): those that no known object covers."""
        return box_masks(self.objects / self.view.corner, self.view.maps.shape[:2]).sum(0) < 0.1


def pooled(cells: Tensor, boxes: Tensor) -> Tensor:
    """(box, ...) means of a (row, column, ...) map, in which the middle of a box counts most."""
    rows, columns = (torch.tensor([0.2, 0.6, 0.2]) @ part for part in band_weights(boxes, THIRDS, cells.shape))
    weights = (rows[:, :, None] * columns[:, None]).flatten(1)
    return torch.nn.functional.linear(weights, cells.flatten(0, 1).flatten(1).T).view(len(boxes), *cells.shape[2:])
