"""The one trained part: from evidence to the chance that a box is right. It sees no features, so it knows no class."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.ops import box_area, box_iou, nms

from ...boxes.ops import intersection
from ...model.dense.pooling import sides
from .evidence import Evidence

WEIGHTS = Path(__file__).with_name("scorer.safetensors")
PLAIN, BY_SIDE, RELATIONS = 89, 59, 19
WIDTH, DROPOUT = 128, 0.25
SHORTLIST = 100
"""So many boxes of a view are judged together, and all others that have a chance of `LIKELY`."""
LIKELY = 0.05
COPY_IOU = 0.65


def _mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.SiLU(), nn.Dropout(DROPOUT)]
    return nn.Sequential(*layers[:-2])


@dataclass
class Shortlist:
    """The corrected boxes that are left, best first, and the second stage's inputs."""

    boxes: Tensor
    inputs: Tensor


class Scorer(nn.Module):
    """A first stage judges and corrects each box alone. A second judges it among the others."""

    def __init__(self) -> None:
        super().__init__()
        self.standardise = nn.BatchNorm1d(PLAIN, affine=False)
        self.side = _mlp(BY_SIDE, 48, 24)
        self.trunk = _mlp(PLAIN + 48, WIDTH, WIDTH, 26)
        self.move = _mlp(48, 32, 1)
        self.second = nn.Sequential(
            nn.BatchNorm1d(PLAIN + RELATIONS, affine=False), _mlp(PLAIN + RELATIONS, WIDTH, WIDTH // 2, 1)
        )

    def forward(self, plain: Tensor, by_side: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of being on an object and of the IoU's cube, and how far each side should move outwards."""
        each = self.side(by_side)
        hidden = self.trunk(torch.cat([self.standardise(plain), each.mean(1), each.amax(1)], 1))
        moves = self.move(torch.cat([each, hidden[:, None, 2:].expand_as(each)], 2))[..., 0]
        return hidden[:, :2], moves.tanh() / 2

    def shortlist(self, evidence: Evidence) -> Shortlist:
        logits, moves = self(evidence.plain, evidence.by_side)
        boxes, chances = moved(evidence.boxes, moves), logits.sigmoid()
        rank = chances.prod(1).sqrt()
        kept = nms(boxes, rank, COPY_IOU)
        kept = kept[: max(SHORTLIST, int((chances[kept, 0] > LIKELY).sum()))]
        agreement = (box_iou(boxes[kept], boxes) ** 4 @ chances[:, :1]).log1p()
        among = _relations(boxes[kept], chances[kept, 0], evidence.labels[kept], evidence.looks[kept])
        inputs = [evidence.plain[kept], logits[kept].clamp(min=-8), agreement, among]
        return Shortlist(boxes[kept], torch.cat(inputs, 1))

    def chances(self, shortlist: Shortlist) -> Tensor:
        """That each box is the first on an object of one of the classes."""
        return self.second(shortlist.inputs)[:, 0].sigmoid()


def moved(boxes: Tensor, moves: Tensor) -> Tensor:
    return boxes + moves * torch.cat([-sides(boxes), sides(boxes)], 1)


def _relations(boxes: Tensor, chances: Tensor, labels: Tensor, looks: Tensor) -> Tensor:
    """How each box, best first, stands to those that it overlaps, and to those elsewhere that look like it."""
    shared, areas = intersection(boxes[:, None], boxes), box_area(boxes).clamp(min=1)
    inside, overlaps = shared / areas[:, None], shared / (areas[:, None] + areas - shared)
    better, same, alike = torch.ones_like(shared).tril(-1), labels[:, None] == labels, looks @ looks.T
    columns = []
    for relation in (overlaps, inside, inside.T):
        columns += [(relation * chances * mask).amax(1) for mask in (better, better * same * alike, better.T)]
    columns.append((inside.T.square() * chances * (1 - torch.eye(len(boxes)))).sum(1).log1p())

    apart = (inside < 0.2) & (inside.T < 0.2)
    peers = (apart & same) * chances**3
    mass = peers.sum(1)
    sizes = areas.log() / 2
    neighbours = (8 * alike).exp() * apart * (-2 * (sizes[:, None] - sizes).square()).exp()
    columns += [
        mass.log1p(),
        (peers * alike).sum(1) / (mass + 0.1),
        (peers * (sizes[:, None] - sizes).abs()).sum(1) / (mass + 0.1),
        neighbours @ chances / (neighbours.sum(1) + 20),
        (same * chances).amax(1),
        (apart * chances * alike.clamp(min=0) ** 2).amax(1),
    ]
    return torch.stack(columns, 1)


@cache
def default_scorer() -> Scorer:
    scorer = Scorer()
    scorer.load_state_dict(load_file(WEIGHTS))
    return scorer.eval()
