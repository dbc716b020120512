"""The boxes of the examples' images that are learnt from: the examples, near misses of them, and background."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision.ops import box_area, box_iou, roi_align

from ...boxes.ops import intersection
from ...model.dense.neck import CELL
from ...model.dense.pooling import SURROUNDED, pooled_grid, sides
from .space import Cells, Space, spread
from .views import NEGATIVE, LabelledView, View, pooled

EXAMPLE, NEAR_MISS, BACKGROUND, UNLABELLED = range(4)
MISSES = torch.tensor(
    [
        [0.45, 0, 0.45, 0],
        [0, 0.45, 0, 0.45],
        [-0.45, 0, -0.45, 0],
        [0, -0.45, 0, -0.45],
        [0.22, 0.22, -0.22, -0.22],
        [-0.4, -0.4, 0.4, 0.4],
    ]
)
PART_PLACES = torch.tensor([0.17, 0.39, 0.61, 0.83])
MOST_SAMPLES = 600
"""Of near misses and of background, each."""


@dataclass
class Described:
    """Boxes' pooled (group, channel) unit vectors, compact grids, small patches of pixels and log sides."""

    pooled: Tensor
    grids: Tensor
    patches: Tensor
    shapes: Tensor

    @classmethod
    def of(cls, view: View, cells: Cells, boxes: Tensor) -> Described:
        margin = sides(boxes).repeat(1, 2) * torch.tensor([-0.25, -0.25, 0.25, 0.25])
        around = (boxes + margin).clamp(torch.zeros(4), view.corner)
        return cls(
            normalize(pooled(cells.groups, boxes), dim=-1),
            pooled_grid(cells.compact, boxes, SURROUNDED),
            roi_align(view.pixels[None] / 255, [around], 6, sampling_ratio=3, aligned=True),
            (sides(boxes) / view.scale).log(),
        )

    def __getitem__(self, kept: Tensor) -> Described:
        return Described(*(getattr(self, field.name)[kept] for field in fields(self)))


@dataclass
class Samples:
    """`owners` numbers the examples, and gives a near miss its example's number. Background has -1 there."""

    described: Described
    kinds: Tensor
    owners: Tensor
    # Of each example's best proposal: its IoU, its objectness, and the log of the example's sides over its sides.
    proposed: Tensor
    # Single cells of the last group of channels: (example, cell, channel), and (cell, channel) of the rest.
    parts: Tensor
    surroundings: Tensor


def _most(overlaps: Tensor) -> Tensor:
    return torch.nn.functional.pad(overlaps, (0, 1)).amax(1)


def _background(seen: LabelledView, usual_wh: Tensor, count: int) -> Tensor:
    """The best proposals, and boxes of the examples' shapes anywhere, that are on no known object."""
    generator, corner = torch.Generator().manual_seed(0), seen.view.corner
    size = usual_wh[torch.randint(len(usual_wh), (count,), generator=generator)].minimum(corner[:2])
    start = torch.rand(count, 2, generator=generator) * (corner[:2] - size)
    parts = []
    for boxes, most in ((seen.view.boxes, count - count // 3), (torch.cat([start, start + size], 1), count // 3)):
        in_others = intersection(boxes[:, None], seen.others) / box_area(boxes)[:, None].clamp(min=1)
        parts.append(boxes[(_most(box_iou(boxes, seen.objects)) < 0.3) & (_most(in_others) < 0.7)][:most])
    return torch.cat(parts)


def _best_proposals(seen: LabelledView) -> Tensor:
    boxes = torch.cat([seen.view.boxes, seen.view.corner[None] * torch.tensor([0, 0, 1, 1])])
    objectness, overlaps = torch.cat([seen.view.objectness, torch.zeros(1)]), box_iou(seen.examples, boxes)
    best = (overlaps.clamp(max=0.6) ** 4 * (objectness + 0.01)).argmax(1)
    overlap = overlaps.gather(1, best[:, None])
    looseness = (sides(seen.examples) / sides(boxes[best])).log().clamp(-0.6, 0.6) * (overlap > 0.3)
    return torch.cat([overlap, objectness[best, None], looseness], 1)


@dataclass
class Sampler:
    """Describes each of so many views, which have so many examples of these sides, in a space that suits them."""

    space: Space
    usual_wh: Tensor
    views: int
    examples: int

    @classmethod
    def fit(cls, some: Sequence[LabelledView], views: int, examples: int) -> Sampler:
        """`some` of the views are enough to stand for them."""
        return cls(Space.fit(some), sides(torch.cat([seen.examples for seen in some])), views, examples)

    def __call__(self, seen: LabelledView) -> Samples:
        own, corner = seen.examples, seen.view.corner
        misses = (own[:, None] + MISSES * sides(own).repeat(1, 2)[:, None]).flatten(0, 1).clamp(torch.zeros(4), corner)
        missed = (_most(box_iou(misses, seen.objects)) < 0.45).nonzero()[:, 0]
        missed = spread(missed, MOST_SAMPLES * len(own) // self.examples)
        negatives = seen.boxes[seen.labels == NEGATIVE]
        rest = _background(seen, self.usual_wh, min(90, max(MOST_SAMPLES // self.views, 3)))
        counts = torch.tensor([len(own), len(missed), len(negatives), len(rest)])
        kinds = torch.tensor([EXAMPLE, NEAR_MISS, BACKGROUND, BACKGROUND if seen.complete else UNLABELLED])
        cells = self.space(seen.view)
        last = cells.groups[:, :, -1]
        at = (own[:, None, :2] + sides(own)[:, None] * torch.cartesian_prod(PART_PLACES, PART_PLACES)) / CELL
        columns, rows = at.long().minimum(torch.tensor(last.shape[1::-1]) - 1).unbind(2)
        return Samples(
            Described.of(seen.view, cells, torch.cat([own, misses[missed], negatives, rest])),
            kinds.repeat_interleave(counts),
            torch.cat([torch.arange(len(own)), missed // len(MISSES), torch.full((int(counts[2:].sum()),), NEGATIVE)]),
            _best_proposals(seen),
            last[rows, columns],
            spread(last[seen.free_cells], max(MOST_SAMPLES // self.views, 1)),
        )


def joined(parts: Sequence[Samples]) -> Samples:
    """Each part's examples are numbered on from those before."""
    firsts = accumulate((len(part.proposed) for part in parts), initial=0)
    parts = [
        replace(part, owners=part.owners + first * (part.owners != NEGATIVE))
        for part, first in zip(parts, firsts, strict=False)
    ]
    described = (torch.cat([getattr(part.described, field.name) for part in parts]) for field in fields(Described))
    rest = (torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Samples)[1:])
    return Samples(Described(*described), *rest)
