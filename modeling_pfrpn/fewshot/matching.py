"""Which class a region's features belong to, and how surely."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from .support import SupportSet


def _class_means(support: SupportSet, values: Tensor) -> Tensor:
    numbers = {name: number for number, name in enumerate(support.classes)}
    members = one_hot(torch.tensor([numbers[label] for label in support.labels])).T.float()
    return members @ values / members.sum(1, keepdim=True)


class CosineMatcher:
    """The paper's: the cosine with each class's mean feature."""

    def __init__(self, support: SupportSet) -> None:
        self.prototypes = normalize(_class_means(support, support.features))

    def __call__(self, features: Tensor, boxes_xyxy: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        """A score in [0, 1] and a class number for each region."""
        scores, labels = (normalize(features) @ self.prototypes.T).max(1)
        return scores.clamp(0, 1), labels


class ContrastMatcher(CosineMatcher):
    pass


MATCHERS = {"cosine": CosineMatcher, "contrast": ContrastMatcher}
