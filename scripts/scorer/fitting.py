"""Training the scorer's two stages on episodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import pad
from torchvision.ops import box_area, box_iou

from modeling_pfrpn.boxes.ops import generalized_iou, intersection
from modeling_pfrpn.fewshot.learned.scorer import Scorer, Shortlist, moved

from .episodes import Query

BATCH = 1024
STEPS = 10000
NOISE = 0.5
"""There are only some tens of fields to learn from. Noise on the evidence keeps the scorer from telling them apart."""
EASY_SHARE = 0.25
"""The share that is kept of the boxes that are far from every object, and which then weigh more."""


def _nearest(boxes: Tensor, query: Query) -> tuple[Tensor, Tensor, Tensor]:
    """Each box's best IoU, which object that is with, and whether the box counts."""
    overlap, which = pad(box_iou(boxes, query.gt_boxes), (0, 1)).max(1)
    in_ignored = intersection(boxes[:, None], query.ignored) / box_area(boxes)[:, None].clamp(min=1)
    unknown = (in_ignored > 0.5) & (box_iou(boxes, query.ignored) > 0.2)
    return overlap, which, (overlap >= 0.5) | ~unknown.any(1)


def _weight(query: Query) -> float:
    """A crowded view counts for more than one with a single object, but not in proportion."""
    return (len(query.gt_boxes) + 4) ** -0.5


def _first_rows(query: Query) -> tuple[Tensor, ...]:
    evidence = query.evidence
    overlap, which, counts = _nearest(evidence.boxes, query)
    easy = (overlap < 0.3) & (torch.arange(len(overlap)) > 30)
    kept = counts & (~easy | (torch.rand(len(easy)) < EASY_SHARE))
    weights, nearest = _weight(query) * torch.where(easy, 1 / EASY_SHARE, 1), pad(query.gt_boxes, (0, 0, 0, 1))[which]
    return tuple(part[kept] for part in (evidence.plain, evidence.by_side, evidence.boxes, nearest, overlap, weights))


def shortlist_of(scorer: Scorer, query: Query) -> tuple[Shortlist, Tensor, Tensor]:
    """The shortlist, which of its boxes are the first on an object, and which count."""
    old = query.evidence
    short = scorer.shortlist(
        replace(old, looks=old.looks.float(), plain=old.plain.float(), by_side=old.by_side.float())
    )
    overlap, which, counts = _nearest(short.boxes, query)
    hits = overlap >= 0.5
    return short, hits & ~((which[:, None] == which) & hits).tril(-1).any(1), counts


def _descend(
    modules: Iterable[nn.Module], rows: Iterable[tuple[Tensor, ...]], loss: Callable[..., Tensor], steps: int
) -> None:
    columns, trained = [torch.cat(column) for column in zip(*rows, strict=True)], nn.ModuleList(modules).train()
    optimizer = torch.optim.AdamW(trained.parameters(), weight_decay=0.2, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, steps, pct_start=0.1)
    for batch in torch.randint(len(columns[0]), (steps, BATCH)):
        optimizer.zero_grad()
        loss(*(column[batch].float() for column in columns)).backward()
        optimizer.step()
        schedule.step()
    trained.eval()


def fit_scorer(queries: Sequence[Query], steps: int = STEPS) -> Scorer:
    scorer = Scorer()
    whole = torch.stack([query.evidence.plain.float().mean(0) for query in queries]).std(0)

    def blurred(inputs: Tensor) -> Tensor:
        return inputs + NOISE * pad(whole, (0, inputs.shape[1] - len(whole))) * torch.randn_like(inputs)

    def first(plain: Tensor, by_side: Tensor, boxes: Tensor, gt: Tensor, overlap: Tensor, weights: Tensor) -> Tensor:
        logits, moves = scorer(blurred(plain), by_side)
        corrected = generalized_iou(moved(boxes, moves), gt)
        quality = corrected.detach().clamp(min=0) * (overlap > 0.2)
        targets = torch.stack([((quality - 0.5) * 20).sigmoid() * (overlap > 0.2), quality**3 * (quality > 0.3)], 1)
        losses = cross_entropy(logits, targets, reduction="none").sum(1)
        return ((losses + 6 * (1 - corrected) * (overlap > 0.35) * overlap**2) * weights).sum() / weights.sum()

    def second(inputs: Tensor, right: Tensor, weights: Tensor) -> Tensor:
        return cross_entropy(scorer.second(blurred(inputs))[:, 0], right, weights) / weights.mean()

    @torch.no_grad()
    def second_rows(query: Query) -> tuple[Tensor, ...]:
        short, right, counts = shortlist_of(scorer, query)
        return short.inputs[counts], right[counts], torch.full((int(counts.sum()),), _weight(query))

    _descend([scorer.standardise, scorer.side, scorer.trunk, scorer.move], map(_first_rows, queries), first, steps)
    _descend([scorer.second], map(second_rows, queries), second, steps // 2)
    return scorer
