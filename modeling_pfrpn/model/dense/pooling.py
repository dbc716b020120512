"""Means over boxes, which are corners in input pixels, of a dense model's maps."""

import torch
from torch import Tensor

from .neck import CELL

THIRDS = (0, 1 / 3, 2 / 3, 1)
SURROUNDED = (-1 / 3, *THIRDS, 4 / 3)
"""A box in thirds, and a band round it."""


def sides(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1)


def band_weights(boxes: Tensor, edges: tuple[float, ...], grid_hw: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """(box, band, row) and (box, band, column) weights that average each band of a box, along one axis each.

    `edges` are the bands' limits as shares of the box. A band is at least a cell wide, so a small one interpolates,
    and one beyond the view takes the nearest cells.
    """
    limits, weights = torch.tensor(edges, device=boxes.device), []
    for axis, cells in ((1, grid_hw[0]), (0, grid_hw[1])):
        at = (boxes[:, axis, None] + sides(boxes)[:, axis, None] * limits) / CELL
        middle = ((at[:, 1:] + at[:, :-1]) / 2).clamp(0.5, cells - 0.5)[..., None]
        reach = ((at[:, 1:] - at[:, :-1]) / 2).clamp(min=0.5)[..., None]
        shares = (reach + 0.5 - (torch.arange(cells, device=boxes.device) + 0.5 - middle).abs()).clamp(0, 1)
        weights.append(shares / shares.sum(-1, keepdim=True))
    return weights[0], weights[1]


def pooled_grid(cells: Tensor, boxes: Tensor, edges: tuple[float, ...]) -> Tensor:
    """(box, band, band, channel) means of a (row, column, channel) map."""
    rows, columns = band_weights(boxes, edges, cells.shape)
    across = torch.nn.functional.linear(rows, cells.flatten(1).T).unflatten(-1, cells.shape[1:])
    return columns[:, None] @ across
