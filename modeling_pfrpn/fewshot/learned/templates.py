"""Ridge regressions from a box to each class, fitted in closed form, and the boxes that they find by themselves."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import linear, normalize, one_hot

from ...model.dense.neck import CELL
from ...model.dense.pooling import SURROUNDED
from .samples import BACKGROUND, EXAMPLE, NEAR_MISS, UNLABELLED, Described, Samples

BANDS = len(SURROUNDED) - 1
EMPHASIS = torch.tensor([0.5, 1, 1, 1, 0.5])
RIDGE = {EXAMPLE: 0.1, NEAR_MISS: 0.3, BACKGROUND: 0.3, UNLABELLED: 1.5}
SHAPES = 3
STRIDE = CELL // 2


def _flat(grids: Tensor) -> Tensor:
    return (grids * (EMPHASIS[:, None] * EMPHASIS)[..., None]).flatten(1) / 2


def _summary(grids: Tensor, shapes: Tensor) -> Tensor:
    """Coordinates in which distance says how unlike two boxes are: in content, in contrast and in size."""
    inside = grids[:, 1:-1, 1:-1].mean((1, 2))
    parts = normalize(inside + grids[:, 2, 2]), 0.5 * normalize(inside - grids.mean((1, 2))), 0.25 * shapes
    return torch.cat(parts, 1)


def _nearness(first: Tensor, second: Tensor) -> Tensor:
    return (-0.8 * (first.square().sum(1)[:, None] + second.square().sum(1) - 2 * linear(first, second))).exp()


def _solve(kernel: Tensor, targets: Tensor, ridge: Tensor, owners: Tensor) -> tuple[Tensor, Tensor]:
    """The samples' weights, and what each example would score had it and its near misses been left out."""
    # With the background first, the factor's last block gives all that is needed of the inverse.
    owners, order = owners.sort(stable=True)
    first, counts = int((owners < 0).sum()), owners[owners >= 0].bincount().tolist()
    factor = torch.linalg.cholesky((kernel + ridge.diag())[order[:, None], order])
    weights = torch.cholesky_solve(targets[order], factor)[order.argsort()]
    inverse, left_out, start = torch.cholesky_inverse(factor[first:, first:]), [], 0
    for group in order[first:].split(counts):
        own = slice(start, start := start + len(group))
        left_out.append(targets[group[0]] - torch.linalg.solve(inverse[own, own], weights[group])[0])
    return weights, torch.stack(left_out)


def _usual_shapes(shapes: Tensor) -> Tensor:
    """The mean log sides, and those of the examples that it fits worst. Rows of NaN where fewer serve."""
    chosen = [shapes.mean(0)]
    for _ in range(SHAPES - 1):
        distances = torch.cdist(shapes, torch.stack(chosen).nan_to_num(99), p=1).amin(1)
        chosen.append(torch.where(distances.max() > 0.5, shapes[distances.argmax()], torch.nan))
    return torch.stack(chosen)


@dataclass
class Templates:
    """A linear filter a class, which can be slid over a view, and a kernel regression, which learns finer limits."""

    filters: Tensor
    anchors: Tensor
    weights: Tensor
    shapes: Tensor
    # What the examples score when each is left out, in the order of `__call__`'s columns.
    expected: Tensor

    @classmethod
    def fit(cls, samples: Samples, labels: Tensor, doubt: Tensor) -> Templates:
        """`labels` are the examples'. `doubt`, from 0 to 1, is how likely each sample is to be an unboxed object."""
        described, is_example = samples.described, samples.kinds == EXAMPLE
        targets = one_hot(labels)[samples.owners] * (is_example + 0.2 * (samples.kinds == NEAR_MISS))[:, None]
        ridge = torch.tensor(list(RIDGE.values()))[samples.kinds] / (1.001 - doubt) ** 2
        flat, anchors = _flat(described.grids), _summary(described.grids, described.shapes)
        duals, linear_out = _solve(linear(flat, flat), targets, 2 * ridge, samples.owners)
        weights, kernel_out = _solve(_nearness(anchors, anchors), targets, ridge, samples.owners)
        filters = _flat((duals.T @ flat).unflatten(1, described.grids.shape[1:]))
        shapes = [_usual_shapes(described.shapes[is_example][labels == label]) for label in range(targets.shape[1])]
        expected = _columns(linear_out, kernel_out, labels).mean(0)
        return cls(filters, anchors, weights, torch.stack(shapes), expected)

    def __call__(self, described: Described, labels: Tensor) -> Tensor:
        """(box, 4): each regression's score for the box's class, and for all classes together."""
        near = _nearness(_summary(described.grids, described.shapes), self.anchors)
        return _columns(linear(described.grids.flatten(1), self.filters), near @ self.weights, labels)

    def scan(self, compact: Tensor, classes: Tensor, count: int, scale: float) -> Tensor:
        """The boxes, of the examples' shapes, at which those classes' filters peak."""
        corner = torch.tensor([compact.shape[1], compact.shape[0]]) * CELL
        steps = [torch.arange(STRIDE / 2, side, STRIDE) for side in corner.tolist()]
        centres = torch.stack(torch.meshgrid(*steps, indexing="xy"), -1)
        middles = (torch.tensor(SURROUNDED[1:]) + torch.tensor(SURROUNDED[:-1]) - 1) / 2
        offsets = torch.stack(torch.meshgrid(middles, middles, indexing="xy"), -1).view(-1, 1, 1, 2)
        boxes, scores = [], []
        for label in classes:
            responses = linear(compact, self.filters[label].view(BANDS**2, -1)).permute(2, 0, 1)[:, None]
            for size in self.shapes[label][self.shapes[label, :, 0].isfinite()].exp() * scale:
                at = 2 * (centres + offsets * size) / corner - 1
                total = functional.grid_sample(responses, at, padding_mode="border", align_corners=False).sum(0)
                reach = (size / STRIDE / 3).int().clamp(1, 4).flip(0)
                peaks = (total == functional.max_pool2d(total, (2 * reach + 1).tolist(), 1, reach.tolist()))[0]
                boxes.append(torch.cat([centres[peaks] - size / 2, centres[peaks] + size / 2], 1))
                scores.append(total[0][peaks])
        best = torch.cat(scores).argsort(descending=True)[:count]
        return torch.cat(boxes)[best].clamp(torch.zeros(4), corner.repeat(2))


def _columns(first: Tensor, second: Tensor, labels: Tensor) -> Tensor:
    both = torch.stack([first, second], 1)
    return torch.cat([both[torch.arange(len(labels)), :, labels], both.sum(2)], 1)
