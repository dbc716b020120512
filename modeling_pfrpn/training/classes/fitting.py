"""The class head's weights, in closed form. Leaving each image out in turn decides what names are read from."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot

from ...images.pixels import normalize
from ...model.detector.classifier import Ridge
from ...model.detector.description import COLOUR, SHAPE, Seen
from .specimens import BACKGROUND, Specimen

OBJECT_RIDGE, BACKGROUND_RIDGE, GUESS_FACTOR = 1.0, 2.0, 2.5
TRUSTED_IMAGES, NO_OPINION = 6, 0.55
NAME_RIDGE, NAME_BIAS, SHARPNESS = 0.15, 0.5, 10
MOST_CROPS, LEAST_CROPS_A_CLASS = 500, 10
CLEARLY_FEWER, NEGLIGIBLE = 0.7, 0.015
"""Another way of naming must leave at most this share of the mistakes, and save that share of all names."""


def _rows(specimens: list[Specimen], close_up: bool = False) -> Tensor:
    parts = ([one.close_up, one.row] if close_up and one.close_up is not None else [one.row] for one in specimens)
    return torch.stack([torch.cat(part) for part in parts]).float()


def _features(ridge: Ridge, rows: Tensor, weights: Tensor) -> Tensor:
    """Centre the ridge on these rows, and give their features. Alike rows keep a little of what they share."""
    ridge.centre.copy_(0.98 * weights @ rows[:, : len(ridge.centre)] / weights.sum())
    variety = 2 * rows[:, -COLOUR - SHAPE : -SHAPE].var(0, correction=0).sum() + 0.02
    waves = torch.randn(ridge.waves.shape, generator=torch.Generator().manual_seed(0))
    ridge.waves.copy_(torch.cat([waves[:COLOUR] * (2 / variety).sqrt(), waves[COLOUR:] * 2]))
    return ridge.features(rows)


def trust_in(specimens: list[Specimen]) -> float:
    """How far the verifier counts. From an image or two, it would take all that is new in another for background."""
    images = len({one.image_id for one in specimens})
    return min(max(images - 2, 0) / (TRUSTED_IMAGES - 2), 1) * any(one.label == BACKGROUND for one in specimens)


def fit_verifier(ridge: Ridge, specimens: list[Specimen]) -> None:
    """It gives about one on a wanted object, and zero on anything else."""
    wanted = torch.tensor([one.label != BACKGROUND for one in specimens])
    features = _features(ridge, _rows(specimens), torch.ones(len(specimens)))
    trust = trust_in(specimens)
    doubt = torch.tensor([1 if one.by_person else GUESS_FACTOR for one in specimens])
    kernel = linear(features, features) + (doubt * torch.where(wanted, OBJECT_RIDGE, BACKGROUND_RIDGE)).diag()
    duals = torch.cholesky_solve(wanted.float()[:, None], torch.linalg.cholesky(kernel))
    ridge.linear.weight.copy_(trust * duals.T @ features)
    ridge.linear.bias.fill_((1 - trust) * NO_OPINION)


@dataclass
class Naming:
    """The specimens that a namer is fitted to."""

    specimens: list[Specimen]
    close_up: bool = False

    def fit(self, ridge: Ridge) -> dict[int, float]:
        """Returns, by `id`, how wrongly each specimen is named when its image is left out, where that can be told."""
        labels = torch.tensor([one.label for one in self.specimens])
        targets = one_hot(labels, ridge.linear.out_features).float()
        counts = targets.sum(0)[labels]
        features = _features(ridge, _rows(self.specimens, self.close_up), 1 / counts)
        # A rare class's specimens are held to more closely.
        ridges = NAME_RIDGE * (counts * len(labels.unique()) / len(labels)).sqrt()
        inverse = torch.linalg.inv(linear(features, features) + NAME_BIAS + ridges.diag())
        duals = inverse @ targets
        ridge.linear.weight.copy_(SHARPNESS * duals.T @ features)
        ridge.linear.bias.copy_(SHARPNESS * NAME_BIAS * duals.sum(0))
        by_image, errors = defaultdict(list), dict[int, float]()
        for index, one in enumerate(self.specimens):
            by_image[one.image_id].append(index)
        for own in by_image.values():
            left_out = targets[own] - torch.linalg.solve(inverse[own][:, own], duals[own])
            wrong = 1 - ((SHARPNESS * left_out).softmax(1) * targets[own]).sum(1)
            testable = targets[own].sum(0)[labels[own]] < counts[own]
            errors |= {id(self.specimens[i]): e for i, e, t in zip(own, wrong.tolist(), testable, strict=True) if t}
        return errors


def _is_clearly_better(new: dict[int, float], old: dict[int, float], specimens: list[Specimen]) -> bool:
    """On the specimens that both have, as they were photographed."""
    shared = [id(one) for one in specimens if not one.mirrored and id(one) in new and id(one) in old]
    after, before = (sum(errors[key] for key in shared) for errors in (new, old))
    return after < min(CLEARLY_FEWER * before, before - NEGLIGIBLE * len(shared))


def _look_close_up(model: Any, specimens: list[Specimen]) -> None:
    by_view: dict[int, list[Specimen]] = defaultdict(list)
    for one in specimens:
        by_view[id(one.pixels)] += [one] * (one.close_up is None)
    for some in filter(None, by_view.values()):
        seen, boxes = Seen(normalize(some[0].pixels).to(model.device), []), torch.stack([one.box for one in some])
        rows = seen.in_crops(boxes.to(model.device), model.run_backbone, model.config.backbone_config.patch_size)
        for one, row in zip(some, rows.half().cpu(), strict=True):
            one.close_up = row


def fit_namers(namer: Ridge, crop_namer: Ridge, specimens: list[Specimen], model: Any) -> bool:
    """Fit both, and say whether crops are worth their time. Mirror images are left out where they mislead."""
    named = {one.label for one in specimens if one.by_person}
    objects = [one for one in specimens if one.label != BACKGROUND and (one.by_person or one.label not in named)]
    upright = {one.label for one in objects if not one.mirrored}
    unmirrored = [one for one in objects if not one.mirrored or one.label not in upright]
    without = Naming(unmirrored).fit(namer)
    errors = Naming(objects).fit(namer)
    if _is_clearly_better(without, errors, objects):
        objects, errors = unmirrored, Naming(unmirrored).fit(namer)
    if not _is_clearly_better(dict.fromkeys(errors, 0), errors, objects):
        return False
    room, taken, some = max(MOST_CROPS // namer.linear.out_features, LEAST_CROPS_A_CLASS), Counter[int](), []
    for one in sorted(random.Random(0).sample(objects, len(objects)), key=lambda one: one.close_up is None):
        taken[one.label] += 1
        some += [one] * (taken[one.label] <= room)
    _look_close_up(model, some)
    return _is_clearly_better(Naming(some, close_up=True).fit(crop_namer), errors, some)
