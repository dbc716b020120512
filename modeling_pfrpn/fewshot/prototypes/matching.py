"""Which class a region's features belong to, and how surely."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

UNLABELLED_INSTANCE = 0.75
"""Background that is this like a class, by cosine, is taken to be an instance that nobody boxed."""
CENTRING = 0.7
WHITENING = 0.05
USUAL_MARGIN = 0.03
PRESENCE = 0.2


class CosineMatcher:
    """The paper's: the cosine with each class's mean feature."""

    def __init__(self, labels: Tensor, features: Tensor, margins: Tensor, background: Tensor) -> None:
        """`margins` are the logarithms of how much larger the boxes' sides are than their masks'."""
        members = one_hot(labels).T.float()
        self.means = members @ features / members.sum(1, keepdim=True)
        self.prototypes = normalize(self.means)
        # How loosely the user boxes each class. A few examples say little, so each mean leans on a broader one.
        overall = (margins.sum() + 2 * USUAL_MARGIN) / (len(margins) + 2)
        self.margins = (members @ margins + 3 * overall) / (members.sum(1) + 3)

    def __call__(self, features: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        """A score in [0, 1] and a class number for each region."""
        scores, labels = (normalize(features) @ self.prototypes.T).max(1)
        return scores.clamp(0, 1), labels

    def rank(self, scores: Tensor, objectness: Tensor) -> Tensor:
        """The order in which diffusion lets regions suppress each other."""
        return objectness

    def in_context(self, scores: Tensor, labels: Tensor) -> Tensor:
        """One image's final scores."""
        return scores


class ContrastMatcher(CosineMatcher):
    """The cosine once the examples' background is discounted, times objectness.

    Features are moved away from the background's mean and shrunk along the directions in which it varies, so what
    an example shares with its surroundings, such as the water or the microscope, stops counting as a match.
    """

    def __init__(self, labels: Tensor, features: Tensor, margins: Tensor, background: Tensor) -> None:
        super().__init__(labels, features, margins, background)
        background = background[(normalize(background) @ self.prototypes.T).amax(1) < UNLABELLED_INSTANCE]
        self.centre, self.projection = torch.zeros(background.shape[1]), torch.eye(background.shape[1])
        if len(background) > 1:
            variances, directions = torch.linalg.eigh(background.T.cov())
            self.centre = CENTRING * background.mean(0)
            self.projection = directions * (1 + WHITENING * variances.clamp(min=0) / (variances.mean() + 1e-9)).rsqrt()
        self.prototypes = normalize((self.means - self.centre) @ self.projection)

    def __call__(self, features: Tensor, objectness: Tensor) -> tuple[Tensor, Tensor]:
        scores, labels = super().__call__((features - self.centre) @ self.projection, objectness)
        return scores * objectness.clamp(0, 1), labels

    def rank(self, scores: Tensor, objectness: Tensor) -> Tensor:
        return scores * objectness

    def in_context(self, scores: Tensor, labels: Tensor) -> Tensor:
        """A sure instance makes the faint ones of its class likelier. No class's best score changes."""
        best = torch.zeros(len(self.prototypes)).scatter_reduce(0, labels, scores, "amax")
        return scores ** (1 - PRESENCE) * best[labels] ** PRESENCE


MATCHERS = {"cosine": CosineMatcher, "contrast": ContrastMatcher}
