"""What the examples say about each candidate box, in numbers that mean the same in every field."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize, one_hot, pad
from torchvision.ops import box_iou

from ...model.dense.pooling import band_weights
from .samples import BACKGROUND, EXAMPLE, UNLABELLED, Described, Sampler, joined
from .space import Cells, Space, spread
from .templates import Templates
from .views import NEGATIVE, LabelledView, View

PROFILE = (-0.6, -0.25, 0, 0.2, 0.4, 0.6, 0.8, 1, 1.25, 1.6)
SCANNED = 100
SCANNED_CLASSES = 5
MOST_BACKGROUND = 200
MOST_PARTS = 3000


@dataclass
class Evidence:
    """Each candidate's box, likeliest class and unit-length look, and the scorer's inputs.

    Attributes:
        plain: (box, feature).
        by_side: (box, 4, feature), for its left, top, right and bottom, each as if it were the left.
    """

    boxes: Tensor
    labels: Tensor
    looks: Tensor
    plain: Tensor
    by_side: Tensor


def _cosines(first: Tensor, second: Tensor) -> Tensor:
    """(first, second, group) from two (box, group, channel)."""
    return torch.stack([linear(first[..., group, :], second[:, group]) for group in range(second.shape[1])], -1)


def _overall(cosines: Tensor) -> Tensor:
    return cosines @ torch.tensor([0.05, 0.1, 0.2, 0.25, 0.4])


def _patch_summary(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The pattern, at unit length; and the colour, the contrast with the surroundings and the log of the variation."""
    pattern = (patches - patches.mean((2, 3), keepdim=True)).flatten(1)
    inside = patches[..., 2:4, 2:4].mean((2, 3))
    variation = (pattern.norm(dim=1, keepdim=True) + 0.1).log()
    return normalize(pattern), torch.cat([inside, inside - patches.mean((2, 3)), variation], 1)


@dataclass
class Memory:
    """All that is kept of a set of examples for finding their kind."""

    space: Space
    templates: Templates
    examples: Described
    labels: Tensor
    prototypes: Tensor
    background: Tensor
    # As in `Samples`, with each part's class.
    parts: Tensor
    part_labels: Tensor
    surroundings: Tensor
    # (3, group): the examples' cosine with their class when each is left out; the background's mean and spread.
    usual: Tensor
    # (class, 4): as `Samples.proposed`.
    proposed: Tensor
    # The share of the background that is known to be so.
    certainty: Tensor

    @classmethod
    def fit(cls, sampler: Sampler, views: Iterable[LabelledView]) -> Memory:
        """The views are needed only one at a time."""
        sampled, named = zip(*((sampler(seen), seen.labels[seen.labels != NEGATIVE]) for seen in views), strict=True)
        samples, labels = joined(sampled), torch.cat(named)
        own, members = samples.described[samples.kinds == EXAMPLE], one_hot(labels).float()
        sums = torch.einsum("ec,egd->cgd", members, own.pooled)
        prototypes = normalize(sums, dim=-1)
        repeated = members.sum(0)[labels] > 1
        left_out = (own.pooled * normalize(sums[labels] - own.pooled, dim=-1)).sum(-1)[repeated]
        left_out = left_out.sum(0) / max(len(left_out), 1)

        # Unlabelled boxes that are as like a class as its own examples are probably of it.
        cosines = _cosines(samples.described.pooled, prototypes).amax(1)
        typical = 0.75 * _overall(left_out) + 0.1 if repeated.any() else torch.tensor(0.5)
        doubt = ((_overall(cosines) / typical.clamp(min=0.2) - 0.6) / 0.4).clamp(0, 1) * (samples.kinds == UNLABELLED)
        behind = ((samples.kinds >= BACKGROUND) & (doubt < 0.5)).nonzero()[:, 0]
        levels = pad(cosines[behind], (0, 0, 0, 2))
        proposed = (members.T @ samples.proposed + 2 * samples.proposed.mean(0)) / (members.sum(0)[:, None] + 2)
        parts = spread(torch.arange(samples.parts.shape[:2].numel()), MOST_PARTS)
        unlike = linear(samples.surroundings, prototypes[:, -1]).amax(1) < 0.65 * typical.clamp(min=0.5)
        return cls(
            sampler.space,
            Templates.fit(samples, labels, doubt),
            own,
            labels,
            prototypes,
            pad(samples.described.pooled[spread(behind, MOST_BACKGROUND)], (0, 0, 0, 0, 0, 1)),
            samples.parts.flatten(0, 1)[parts],
            labels[parts // samples.parts.shape[1]],
            pad(samples.surroundings[unlike], (0, 0, 0, 1)),
            torch.stack([left_out, levels.mean(0), levels.std(0)]),
            proposed,
            (samples.kinds[behind] == BACKGROUND).sum() / max(len(behind), 1),
        )

    def evidence(self, view: View, scanned: int = SCANNED) -> Evidence:
        """For the view's proposals, and for up to `scanned` boxes that the examples propose."""
        cells = self.space(view)
        maps = _cosines(cells.groups, self.prototypes)
        present = _overall(maps).amax((0, 1)).argsort(descending=True)[:SCANNED_CLASSES]
        boxes = torch.cat([view.boxes, self.templates.scan(cells.compact, present, scanned, view.scale)])
        described = Described.of(view, cells, boxes)
        by_class = _cosines(described.pooled, self.prototypes)
        labels = _overall(by_class).argmax(1)
        looks = normalize(self.space.compacted(described.pooled))
        mine = labels[:, None] == self.labels
        count = mine.sum(1, keepdim=True)
        mean = mine.float() @ self.examples.shapes / count
        variety = (mine.float() @ self.examples.shapes.square() / count - mean.square()).clamp(min=0).sqrt()

        fields = self._fields(cells, maps, boxes, labels, looks)
        plain = [
            _within(fields, boxes),
            self._likeness(described, by_class, labels, mine, maps),
            self._regressions(described, labels),
            self._pixels(described, mine),
            self._geometry(described.shapes, mine, mean, variety),
            objectness := self._objectness(view, boxes, labels),
            (by_class[..., -1].amax(1).clamp(min=0.02) * (objectness[:, 4] + 0.02)).log()[:, None],
            count.rsqrt(),
            (count == 1).float(),
            torch.tensor([1 / len(self.prototypes), self.certainty]).expand(len(boxes), -1),
        ]
        by_axis = torch.stack([described.shapes - 4, described.shapes - mean, variety, self.proposed[labels, 2:]], -1)
        at_edge = ((boxes - view.corner * torch.tensor([0, 0, 1, 1])).abs() < 3)[..., None]
        by_side = [_profiles(fields, boxes), by_axis.repeat(1, 2, 1), at_edge]
        return Evidence(boxes, labels, looks, torch.cat(plain, 1), torch.cat(by_side, 2))

    def _likeness(self, described: Described, by_class: Tensor, labels: Tensor, mine: Tensor, maps: Tensor) -> Tensor:
        own = by_class[torch.arange(len(labels)), labels]
        nearest = _cosines(described.pooled, self.examples.pooled).masked_fill(~mine[..., None], -1).amax(1)
        background = _cosines(described.pooled, self.background).amax(1)
        left_out, level, variation = self.usual
        between = (own - level) / (torch.where(left_out == 0, 0.5, left_out) - level).clamp(min=0.1)
        in_view = own - maps.mean((0, 1))[labels], own - by_class.amax(0)[labels]
        columns = own, nearest - own, nearest - background, between.clamp(-1, 3) / 2, *in_view
        usual = torch.stack([_overall(left_out), _overall(level), _overall(variation)])
        return torch.cat([*columns, usual.expand(len(own), -1)], 1)

    def _regressions(self, described: Described, labels: Tensor) -> Tensor:
        scores, expected = self.templates(described, labels), self.templates.expected
        relative = (scores / expected.clamp(min=0.15)).clamp(-1, 3) / 2
        return torch.cat([scores, relative, scores - scores.amax(0), expected.expand_as(scores)], 1)

    def _pixels(self, described: Described, mine: Tensor) -> Tensor:
        (patterns, colours), (known_patterns, known_colours) = map(
            _patch_summary, (described.patches, self.examples.patches)
        )
        alike = patterns @ known_patterns.T
        columns = [alike.masked_fill(~mine, -1).amax(1), (alike * mine).sum(1) / mine.sum(1)]
        for part in (slice(0, 3), slice(3, 6), slice(6, 7)):
            columns.append(torch.cdist(colours[:, part], known_colours[:, part]).masked_fill(~mine, 9).amin(1))
        columns.append(colours[:, 6] - mine.float() @ known_colours[:, 6] / mine.sum(1))
        return torch.stack(columns, 1)

    def _geometry(self, shapes: Tensor, mine: Tensor, mean: Tensor, variety: Tensor) -> Tensor:
        known, size = self.examples.shapes, (shapes - mean).mean(1)
        slimness, known_slimness = (part.diff().abs() for part in (shapes, known))
        nearest = [
            torch.cdist(first, second).masked_fill(~mine, 9).amin(1)
            for first, second in ((shapes, known), (shapes.diff(), known.diff()), (slimness, known_slimness))
        ]
        surprise = ((shapes - mean).abs() / (variety + 0.15)).mean(1).log1p()
        overall = known.std(0, correction=0).mean().expand_as(size)
        return torch.stack([*nearest, size, size.abs(), surprise, variety.mean(1), overall, shapes.mean(1) - 4], 1)

    def _objectness(self, view: View, boxes: Tensor, labels: Tensor) -> Tensor:
        own = pad(view.objectness, (0, len(boxes) - len(view.boxes)))
        overlaps = box_iou(boxes, view.boxes)
        lent = [pad(overlaps**power * view.objectness, (0, 1)).amax(1) for power in (1, 4)]
        columns = own, own.sqrt(), (own == 0).float(), *lent, own - self.proposed[labels, 1]
        return torch.cat([torch.stack(columns, 1), self.proposed[labels, :2]], 1)

    def _fields(self, cells: Cells, maps: Tensor, boxes: Tensor, labels: Tensor, looks: Tensor) -> Tensor:
        """(box, 6, row, column): how like the box's class each cell is, in five ways, and how like the box itself."""
        last = cells.groups[:, :, -1]
        alike = linear(last, self.parts)
        nearest = torch.zeros(maps.shape[:3]).scatter_reduce(2, self.part_labels.expand_as(alike), alike, "amax")
        nearest -= linear(last, self.surroundings).amax(2, keepdim=True)
        own = torch.stack([maps[..., :2].mean(-1), *maps[..., 2:].unbind(-1), nearest]).permute(3, 0, 1, 2)[labels]
        itself = linear(looks, normalize(cells.compact, dim=-1).flatten(0, 1)).view(len(boxes), 1, *maps.shape[:2])
        return torch.cat([own, itself], 1)


def _within(fields: Tensor, boxes: Tensor) -> Tensor:
    """The last three fields' mean, spread and greatest value in each box, and the box's share of what is high."""
    rows, columns = band_weights(boxes, (0, 1), fields.shape[2:])
    weights, values = (rows.mT * columns).flatten(1)[:, None], fields[:, 3:].flatten(2)
    mean = (values * weights).sum(2)
    variation = ((values.square() * weights).sum(2) - mean.square()).clamp(min=0).sqrt()
    inside = weights / weights.amax(2, keepdim=True)
    most = (values + inside - 1).amax(2)
    high = (values - (most[..., None] + values.mean(2, keepdim=True)) / 2).clamp(min=0)
    return torch.cat([mean, variation, most, (high * inside).sum(2) / (high.sum(2) + 1e-3)], 1)


def _profiles(fields: Tensor, boxes: Tensor) -> Tensor:
    """Each field's mean in each band, from outside one side of the box to beyond the other."""
    rows, columns = band_weights(boxes, PROFILE, fields.shape[2:])
    across = (rows[:, None, None, 2:-2].mean(3) @ fields)[:, :, 0] @ columns.mT
    down = (columns[:, None, None, 2:-2].mean(3) @ fields.mT)[:, :, 0] @ rows.mT
    profiles = torch.stack([across, down, across.flip(-1), down.flip(-1)], 1)
    return 2 * (profiles - profiles[..., 2:-2].mean(-1, keepdim=True)).flatten(2)
