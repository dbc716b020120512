"""One image's detections, and their conversion to and from the format that the pipelines return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .nms import linear_decay, soft_nms
from .ops import iou

CORNERS = ("xmin", "ymin", "xmax", "ymax")
CONFIDENT = 0.5
"""The proposal score from which a box is drawn, or exported as a label, unless another threshold is given."""
LOWEST_SCORE = 0.05
"""The faintest named box that is worth keeping, for those who choose a threshold later."""
SAME_OBJECT_IOU = 0.6
SECOND_NAME = 0.45
"""What a detector's second name keeps of its score. It is then never confident, so the default output has none."""

Result = dict[str, Any]
"""As Transformers' object-detection pipeline gives it: `score`, `label` and `box`, but not rounded to whole pixels."""


@dataclass(frozen=True)
class Detections:
    """Corner boxes (n, 4) in pixels, their scores, and their labels as indices into `classes`. All on the CPU."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    classes: Sequence[str] = ("object",)
    # (n, 4): the part of the image in which each was found.
    windows: Tensor | None = None
    # (n, height, width) over each one's window, at any resolution.
    mask_logits: Tensor | None = None
    # (n, 4): how far off each side is expected to be, as a share of the box.
    errors: Tensor | None = None
    # Each box's next likeliest label, and that label's score as a share of the first's.
    second_labels: Tensor | None = None
    second_shares: Tensor | None = None

    @classmethod
    def nameless(cls, boxes: Tensor, scores: Tensor, errors: Tensor | None = None) -> Detections:
        return cls(boxes, scores, torch.zeros(len(scores), dtype=torch.long), errors=errors)

    @classmethod
    def named(cls, boxes: Tensor, class_scores: Tensor) -> Detections:
        """From each box's score for each class."""
        scores, labels = class_scores.topk(min(2, class_scores.shape[1]))
        shares = SECOND_NAME * scores[:, -1] / scores[:, 0].clamp(min=1e-9) * (scores.shape[1] > 1)
        return cls(boxes, scores[:, 0], labels[:, 0], second_labels=labels[:, -1], second_shares=shares)

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Detections:
        """Parts with the same classes and fields."""
        joined: dict[str, Any] = {name: torch.cat([vars(part)[name] for part in parts]) for name in parts[0]._tensors}
        return replace(parts[0], **joined)

    @property
    def _tensors(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @classmethod
    def from_results(cls, results: Sequence[Result]) -> Detections:
        numbers = {name: number for number, name in enumerate(dict.fromkeys(result["label"] for result in results))}
        return cls(
            torch.tensor([[result["box"][key] for key in CORNERS] for result in results], dtype=torch.float64).view(
                -1, 4
            ),
            torch.tensor([result["score"] for result in results], dtype=torch.float64),
            torch.tensor([numbers[result["label"]] for result in results], dtype=torch.long),
            list(numbers),
        )

    def to_results(self) -> list[Result]:
        return [
            {
                "score": score,
                "label": name,
                "box": {key: round(value, 3) for key, value in zip(CORNERS, box, strict=True)},
            }
            for score, name, box in zip(self.scores.tolist(), self.names, self.boxes.tolist(), strict=True)
        ]

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels.tolist()]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, kept: Tensor | slice) -> Detections:
        return replace(self, **{name: value[kept] for name, value in self._tensors.items()})

    def mirrored(self, width: int) -> Detections:
        """As they lie in the mirror image."""
        swapped = [2, 1, 0, 3]
        boxes = self.boxes[:, swapped] * torch.tensor([-1, 1, -1, 1]) + torch.tensor([width, 0, width, 0])
        return replace(self, boxes=boxes, errors=None if self.errors is None else self.errors[:, swapped])

    def best(self, top_k: int | None, duplicate_iou: float | None = None, all_from: float = torch.inf) -> Detections:
        """The best `top_k`, and all that score `all_from` or more, best first; after soft-NMS if it has an IoU."""
        top_k = len(self) if top_k is None else top_k
        if duplicate_iou is None:
            order = self.scores.argsort(descending=True, stable=True)
            return self[order[: max(top_k, int((self.scores >= all_from).sum()))]]
        scores, kept = soft_nms(self.boxes, self.scores, linear_decay(duplicate_iou), top_k, all_from)
        return replace(self[kept], scores=scores)

    def as_labels(self, threshold: float, top_k: int | None) -> Detections:
        """The best that reach the threshold. Zero is for scoring, and gives each box under its second name too."""
        found = self
        if not threshold and self.second_labels is not None and self.second_shares is not None:
            second = replace(self, labels=self.second_labels, scores=self.scores * self.second_shares)
            found = Detections.join([self, second])
        return found[(found.scores >= threshold) & (found.scores > 0)].best(top_k)

    def first_on_each_object(self) -> Tensor:
        """Which boxes are not a second one on the object of an earlier box."""
        boxes, indices = self.boxes.float(), torch.arange(len(self))
        repeats = [
            ((iou(boxes[rows, None], boxes) > SAME_OBJECT_IOU) & (indices < rows[:, None])).any(1)
            for rows in indices.split(256)
        ]
        return ~torch.cat(repeats)


def confident(results: list[Result], threshold: float = CONFIDENT) -> list[Result]:
    """The results that reach the threshold, without second boxes on the same object."""
    check_threshold(threshold)
    results = [result for result in results if result["score"] >= threshold]
    first = Detections.from_results(results).first_on_each_object()
    return [result for result, kept in zip(results, first.tolist(), strict=True) if kept]


def check_threshold(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, not {threshold}")
