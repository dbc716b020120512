"""The features in which one set of examples is compared: what their backgrounds have in common is discounted."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from ...model.dense.pooling import THIRDS, pooled_grid
from .views import LabelledView, View

GROUPS = ((0, 1.0, 1.0), (1, 1.0, 1.0), (2, 1.0, 1.0), (3, 1.0, 1.0), (3, 0.7, 0.05))
"""For each group of channels: its map, and how strongly it is centred on the background and whitened."""
COMPACT = 160
MOST_CELLS = 6000


def spread(rows: Tensor, most: int) -> Tensor:
    """At most so many of the rows, from all over."""
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:most].sort().values]


@dataclass
class Cells:
    """A view's (row, column, group, channel) unit vectors, and all groups in fewer (row, column, channel)."""

    groups: Tensor
    compact: Tensor


@dataclass
class Space:
    centres: Tensor
    whitening: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, views: Sequence[LabelledView]) -> Space:
        behind, inside = [], []
        for seen in views:
            maps = seen.view.maps
            behind.append(spread(maps[seen.free_cells], MOST_CELLS // len(views)).float())
            parts = pooled_grid(maps.flatten(2).float(), spread(seen.examples, 16), THIRDS)
            inside.append(parts.flatten(0, 2).unflatten(1, maps.shape[2:]))
        background, objects = torch.cat(behind), spread(torch.cat(inside), 600)
        # Examples that fill their images leave little background, which then counts for little.
        mean = background.sum(0) / (len(background) + 30)
        centred = (background - mean).transpose(0, 1)
        variances, directions = torch.linalg.eigh(torch.stack([linear(part.T, part.T) for part in centred]))
        variances = variances.clamp(min=0) / (variances.mean(1, keepdim=True) + 1e-6)
        centres = torch.stack([mean[index] * centring for index, centring, _ in GROUPS])
        whitening = [directions[index] * (1 + strength * variances[index]).rsqrt() for index, _, strength in GROUPS]
        space = cls(centres, torch.stack(whitening).mT.contiguous(), torch.empty(0))
        samples = space._groups(torch.cat([objects, spread(background, 900)])).flatten(1)
        basis = torch.randn(COMPACT, samples.shape[1], generator=torch.Generator().manual_seed(0))
        for _ in range(2):
            basis = torch.linalg.qr(linear(samples.T, linear(basis, samples))).Q.T
        space.basis = basis.contiguous()
        return space

    def _groups(self, maps: Tensor) -> Tensor:
        parts = zip(GROUPS, self.centres, self.whitening, strict=True)
        whitened = [linear(maps[..., index, :] - centre, matrix) for (index, _, _), centre, matrix in parts]
        return normalize(torch.stack(whitened, -2), dim=-1)

    def compacted(self, groups: Tensor) -> Tensor:
        return linear(groups.flatten(-2), self.basis) / len(GROUPS) ** 0.5

    def __call__(self, view: View) -> Cells:
        groups = self._groups(view.maps.float())
        return Cells(groups, self.compacted(groups))
