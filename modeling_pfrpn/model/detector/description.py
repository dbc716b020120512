"""What a detector's class head reads of a box: the backbone's maps under it, and perhaps the box seen close up."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..dense.neck import CELL
from ..dense.pooling import SURROUNDED, THIRDS, pooled_grid, sides

Backbone = Callable[[Tensor], tuple[Tensor, ...]]
Blocks = tuple[tuple[int, float], ...]
"""The parts of a row, each with its length in backbone widths and its weight."""
IN_VIEW: Blocks = ((1, 0.3), (1, 0.7), (1, 1), (9, 1), (1, 0.5), (1, 2), (9, 2), (1, 0.5), (1, 1))
IN_CROP: Blocks = ((9, 2.25), (1, 2.25), (9, 2.25), (1, 2.25))
COLOUR, SHAPE = 4, 2
CROP_CELLS, CROP_MARGIN = 7, 0.125


@dataclass
class Seen:
    """One image's (3, height, width) `pixel_values`, and four of the backbone's (row, column, channel) maps."""

    pixels: Tensor
    maps: list[Tensor]
    # How many times larger the pass is than those that the class head was fitted to.
    zoom: float = 1

    @classmethod
    def of(
        cls, pixel_values: Tensor, features: tuple[Tensor, ...], pixel_mask: Tensor | None, row: int, zoom: float = 1
    ) -> Seen:
        """One of a batch, without its padding."""
        pixels, maps = pixel_values[row].float(), [part[row].permute(1, 2, 0).float() for part in _four(features)]
        if pixel_mask is None:
            return cls(pixels, maps, zoom)
        height, width = int(pixel_mask[row, :, 0].sum()), int(pixel_mask[row, 0].sum())
        return cls(pixels[:, :height, :width], [part[: height // CELL, : width // CELL] for part in maps], zoom)

    def in_view(self, fractions: Tensor) -> Tensor:
        """A row a box: the blocks of `IN_VIEW`, then its colour and its log sides."""
        boxes = fractions * torch.tensor([self.pixels.shape[2], self.pixels.shape[1]], device=fractions.device).repeat(
            2
        )
        parts = [pooled_grid(cells, boxes, THIRDS[1:3]).flatten(1) for cells in self.maps[:2]]
        for cells in self.maps[2:]:
            grid = pooled_grid(cells, boxes, SURROUNDED)
            inside = grid[:, 1:4, 1:4]
            mean = inside.mean((1, 2))
            parts += [inside[:, 1, 1], inside.flatten(1), mean - grid.mean((1, 2))]
        colour = self._sampled(fractions, 6).mean((2, 3))
        grey = colour.mean(1, keepdim=True)
        return torch.cat([*parts, mean, 0.3 * grey, colour - grey, (sides(boxes) / self.zoom).log()], 1)

    def in_crops(self, fractions: Tensor, backbone: Backbone, patch_size: int) -> Tensor:
        """A row a box, with the blocks of `IN_CROP`: the box and a margin, stretched to a square."""
        margins = CROP_MARGIN * (fractions[:, 2:] - fractions[:, :2])
        crops = self._sampled((fractions + torch.cat([-margins, margins], 1)).clamp(0, 1), CROP_CELLS * patch_size)
        maps = _four(backbone(crops))
        early, middle, last = (
            functional.avg_pool2d(part[..., 1:-1, 1:-1].float(), 3, 1).flatten(2) for part in maps[1:]
        )
        return torch.cat([early.flatten(1), middle.mean(2), last.flatten(1), last.mean(2)], 1)

    def _sampled(self, fractions: Tensor, side: int) -> Tensor:
        steps = (torch.arange(side, device=fractions.device) + 0.5) / side
        steps = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)
        grid = fractions[:, None, :2] + steps * (fractions[:, None, 2:] - fractions[:, None, :2])
        samples = functional.grid_sample(
            self.pixels[None], 2 * grid[None] - 1, padding_mode="border", align_corners=False
        )
        return samples[0].transpose(0, 1).unflatten(2, (side, side))


def _four(maps: tuple[Tensor, ...]) -> list[Tensor]:
    """From the first to the last, of a backbone that gives any number."""
    return [maps[round(index * (len(maps) - 1) / 3)] for index in range(4)]
