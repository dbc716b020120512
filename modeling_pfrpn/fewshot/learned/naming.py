"""Which class a box is of: a kernel ridge classifier on the examples, which also say how far to trust it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, linear, normalize, one_hot
from torchvision.ops import roi_align

from ...model.dense.pooling import THIRDS, pooled_grid, sides
from .views import View

IN_VIEW = (3.0, 2.0, 1.0)
"""The weights of the last map at a box's middle, on its grid and as its mean."""
COLOUR, SHAPE = 1.0, 0.7
IN_CROP = (1.2, 1.0, 1.0, 1.0)
RIDGE, BIAS = 0.15, 0.5
CROP_SHARES = torch.tensor([0, 0.2, 0.4, 0.6, 0.8, 1])
SHARPNESS = torch.tensor([3, 4.5, 6, 8, 11, 15, 20])
SURE, SURE_UNTESTED = 0.85, 0.99
"""A box whose name is this likely from the view alone needs no crop; the second where no example can test that."""


def in_view(view: View, boxes: Tensor) -> Tensor:
    """A row a box: the last map on a 3x3 grid, then its colour and its log sides."""
    colour = roi_align(view.pixels[None] / 58, [boxes], 1, sampling_ratio=6, aligned=True).flatten(1)
    grey = colour.mean(1, keepdim=True)
    grid = pooled_grid(view.maps[:, :, -1].float(), boxes, THIRDS).flatten(1)
    return torch.cat([grid, 0.3 * grey, colour - grey, (sides(boxes) / view.scale).log()], 1)


def in_crops(maps: Tensor) -> Tensor:
    """A row a crop, from its (crop, row, column, 4, channel) maps: 3x3 grids of the last three, without the margin."""
    return adaptive_avg_pool2d(maps[:, 1:-1, 1:-1, 1:].float().flatten(3).movedim(3, 1), 3).movedim(1, 3).flatten(1)


def _cosines(first: list[Tensor], second: list[Tensor], weights: tuple[float, ...]) -> Tensor:
    parts = zip(first, second, weights, strict=True)
    return torch.stack([weight * linear(normalize(a), normalize(b)) for a, b, weight in parts]).sum(0)


def _view_kernel(rows: Tensor, known: Tensor) -> Tensor:
    grids = ((part - known.mean(0))[:, :-6].unflatten(1, (9, -1)) for part in (rows, known))
    first, second = ([grid[:, 4], grid.flatten(1), grid.mean(1)] for grid in grids)
    variety = 2 * known[:, -6:-2].var(0, correction=0).sum() + 0.02
    colour = (-torch.cdist(rows[:, -6:-2], known[:, -6:-2]).square() / variety).exp()
    shape = (-2 * torch.cdist(rows[:, -2:], known[:, -2:]).square()).exp()
    return (_cosines(first, second, IN_VIEW) + COLOUR * colour + SHAPE * shape) / (sum(IN_VIEW) + COLOUR + SHAPE)


def _crop_kernel(rows: Tensor, known: Tensor) -> Tensor:
    grids = ((part - known.mean(0)).unflatten(1, (9, 3, -1)).unbind(2) for part in (rows, known))
    first, second = ([mid.mean(1), early.flatten(1), last.flatten(1), last.mean(1)] for early, mid, last in grids)
    return _cosines(first, second, IN_CROP) / sum(IN_CROP)


@dataclass
class Namer:
    """`weights` is (3, example, class): for the view's kernel alone, then for it and the crops' together."""

    in_view: Tensor
    in_crops: Tensor
    weights: Tensor
    sure: Tensor

    @classmethod
    def fit(cls, viewed: Tensor, cropped: Tensor, labels: Tensor) -> Namer:
        """Crops' shares and sharpnesses are averaged by how well they name each example when it is left out."""
        targets = one_hot(labels).float()
        counts = targets.sum(0)
        # One class's examples alone would show only that they are alike, not that classes can be told apart.
        repeated, targets = (counts[labels] > 1) & ((counts > 1).sum() > 1), targets * (counts.mean() / counts).sqrt()
        kernels, solutions, evidence = (_view_kernel(viewed, viewed), _crop_kernel(cropped, cropped)), [], []
        for share in CROP_SHARES:
            inverse = torch.linalg.inv(torch.lerp(*kernels, share) + BIAS + RIDGE * torch.eye(len(labels)))
            solutions.append(inverse @ targets)
            left_out = (targets - solutions[-1] / inverse.diag()[:, None])[repeated]
            chances = (SHARPNESS[:, None, None] * left_out).log_softmax(2)
            evidence.append(chances[:, torch.arange(len(left_out)), labels[repeated]].sum(1))
        belief = 0.5 * torch.stack(evidence) - 4 * (SHARPNESS / 8).log().square()
        mixed = (belief - 8 * (CROP_SHARES[:, None] - 0.4).square()).flatten().softmax(0).view_as(belief) @ SHARPNESS
        factors = belief[0].softmax(0) @ SHARPNESS * (CROP_SHARES == 0), mixed * (1 - CROP_SHARES), mixed * CROP_SHARES
        weights = torch.einsum("ks,sec->kec", torch.stack(factors), torch.stack(solutions))
        return cls(viewed, cropped, weights, torch.tensor(SURE if repeated.any() else SURE_UNTESTED))

    def __call__(self, viewed: Tensor, worth_a_crop: Tensor, crop: Callable[[Tensor], Tensor]) -> Tensor:
        """(box, class) probabilities. `crop` gives `in_crops` for the boxes of a mask."""
        near = _view_kernel(viewed, self.in_view) + BIAS
        chances = (near @ self.weights[0]).softmax(1)
        unsure = worth_a_crop & (chances.amax(1) < self.sure)
        if unsure.any():
            near_crops = _crop_kernel(crop(unsure), self.in_crops) + BIAS
            chances[unsure] = (near[unsure] @ self.weights[1] + near_crops @ self.weights[2]).softmax(1)
        return chances
