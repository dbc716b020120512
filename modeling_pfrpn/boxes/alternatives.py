"""Other boxes that a person might draw round the same objects."""

from dataclasses import replace

import torch

from .detections import CONFIDENT, Detections

ALTERNATIVES = (
    ((1, 1, 1, 1), 0.7),
    ((-1, -1, -1, -1), 0.7),
    ((1, 0, 1, 0), 0.5),
    ((0, 1, 0, 1), 0.5),
    ((-1, 0, -1, 0), 0.5),
    ((0, -1, 0, -1), 0.5),
    ((2, 2, 2, 2), 0.45),
    ((-2, -2, -2, -2), 0.45),
)
"""How far out each side moves, in its expected errors, and the share of the box's score that the result gets."""


def with_alternatives(found: Detections, size_wh: tuple[int, int]) -> Detections:
    """Add looser and tighter boxes. They are better guesses than the faintest objects, but none is ever confident."""
    first = found[found.first_on_each_object()]
    if first.errors is None:
        return found
    moves, shares = (torch.tensor(column) for column in zip(*ALTERNATIVES, strict=True))
    sides = first.boxes[:, 2:] - first.boxes[:, :2]
    steps = (first.errors.clamp(max=0.2) * torch.cat([-sides, sides], 1))[:, None] * moves
    boxes = (first.boxes[:, None] + steps).flatten(0, 1).clamp(torch.zeros(4), torch.tensor(size_wh * 2))
    scores = (first.scores[:, None] * shares).flatten()
    knee = 0.9 * CONFIDENT
    others = Detections.nameless(boxes, torch.minimum(scores, knee + (scores - knee) / 10))
    return Detections.join([replace(found, errors=None), others])
