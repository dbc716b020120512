"""The feature pyramid as rows of cells, with the geometry that every stage needs."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass
class Levels:
    """One entry a level, finest first: `cells` is (batch, cell, channel) and `masks` is True inside the image."""

    cells: list[Tensor]
    masks: list[Tensor]
    shapes: list[tuple[int, int]]
    # (batch, channel, row, column) from the pixels alone, finer than any level, where the neck makes it.
    detail: Tensor | None = None

    @classmethod
    def from_maps(cls, maps: list[Tensor], pixel_mask: Tensor | None, detail: Tensor | None = None) -> Levels:
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        if pixel_mask is None:
            masks = [torch.ones_like(level[:, 0], dtype=torch.bool) for level in maps]
        else:
            masks = [functional.interpolate(pixel_mask[:, None].float(), shape)[:, 0] > 0 for shape in shapes]
        return cls([level.flatten(2).mT.contiguous() for level in maps], masks, shapes, detail)

    def float(self) -> Levels:
        detail = None if self.detail is None else self.detail.float()
        return Levels([cells.float() for cells in self.cells], self.masks, self.shapes, detail)

    def without_finest(self) -> Levels:
        return Levels(self.cells[1:], self.masks[1:], self.shapes[1:])

    @property
    def counts(self) -> list[int]:
        return [rows * columns for rows, columns in self.shapes]

    @property
    def valid(self) -> Tensor:
        """(batch, cell) over all levels."""
        return torch.cat([mask.flatten(1) for mask in self.masks], 1)

    @property
    def valid_sizes(self) -> Tensor:
        """(batch, level, 2): how many columns and rows the image covers."""
        sizes = [torch.stack([mask[:, 0].float().sum(1), mask[:, :, 0].float().sum(1)], -1) for mask in self.masks]
        return torch.stack(sizes, 1)

    @property
    def valid_ratios(self) -> Tensor:
        """(batch, level, 2): the share of the padded width and height that the image covers."""
        ratios = [torch.stack([mask[:, 0].float().mean(1), mask[:, :, 0].float().mean(1)], -1) for mask in self.masks]
        return torch.stack(ratios, 1)

    def centres(self) -> list[Tensor]:
        """(batch, cell, 2) for each level: each cell's (x, y) as fractions of the unpadded image."""
        sizes, centres = self.valid_sizes, []
        for level, shape in enumerate(self.shapes):
            y, x = torch.meshgrid(*(torch.arange(side, device=sizes.device) + 0.5 for side in shape), indexing="ij")
            centres.append(torch.stack([x, y], -1).flatten(0, 1) / sizes[:, level, None])
        return centres
