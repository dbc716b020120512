"""Other boxes that a person might draw round the same objects."""

from dataclasses import replace

import torch

from .detections import CONFIDENT, Detections

MOVES = (
    ((1, 1, 1, 1), 0.6),
    ((2.2, 2.2, 2.2, 2.2), 0.42),
    ((1.2, 0, 1.2, 0), 0.4),
    ((0, 1.2, 0, 1.2), 0.4),
    ((2.5, 0, 0, 0), 0.33),
    ((0, 2.5, 0, 0), 0.33),
    ((0, 0, 2.5, 0), 0.33),
    ((0, 0, 0, 2.5), 0.33),
)
"""How far each side moves, both out and in, in its expected errors; and the result's share of the box's score."""
USUAL_ERROR = 0.06


def with_alternatives(found: Detections, size_wh: tuple[int, int]) -> Detections:
    """Add looser and tighter boxes. They are better guesses than the faintest objects, but none is ever confident."""
    if found.errors is None:
        return found
    first = found.first_on_each_object()
    boxes, errors = found.boxes[first], (found.errors[first] + 0.01).clamp(max=0.15)
    moves, shares = (torch.tensor(column) for column in zip(*MOVES, strict=True))
    sides = boxes[:, 2:] - boxes[:, :2]
    moved = boxes[:, None] + (errors * torch.cat([-sides, sides], 1))[:, None] * torch.cat([moves, -moves])
    # The less sure the model is of a box's sides, the more its alternatives are worth.
    scores = (found.scores[first] * (errors.mean(1) / USUAL_ERROR) ** 0.15)[:, None] * shares.repeat(2)
    knee = 0.9 * CONFIDENT
    others = Detections.nameless(
        moved.flatten(0, 1).clamp(torch.zeros(4), torch.tensor(size_wh * 2)),
        torch.minimum(scores, knee + (scores - knee) / 10).flatten(),
    )
    return Detections.join([replace(found, errors=None), others[(others.boxes[:, 2:] > others.boxes[:, :2]).all(1)]])
