"""Graph diffusion (FSOD-VFM): lower the scores of detections that better ones already cover."""

import torch
from torch import Tensor

from ..model.parts.kernels import fast_kernels


def coverage_graph(masks: Tensor, objectness: Tensor | None = None, labels: Tensor | None = None) -> Tensor:
    """Entry (i, j) is the share of mask i that mask j covers, where j is of i's class and ranks above it."""
    flat = masks.flatten(1).float()
    with fast_kernels(flat):
        shared = torch.nn.functional.linear(flat, flat)
    rank = (
        torch.arange(len(flat), device=flat.device)
        if objectness is None
        else objectness.argsort(descending=True, stable=True).argsort()
    )
    edges = rank[:, None] > rank
    if labels is not None:
        edges &= labels[:, None] == labels
    return (shared / shared.diagonal()[:, None].clamp(min=1e-12)).clamp(max=1) * edges


def graph_diffusion(
    masks: Tensor,
    scores: Tensor,
    objectness: Tensor | None = None,
    labels: Tensor | None = None,
    alpha: float = 0.3,
    strength: float = 0.5,
    max_steps: int = 30,
    tolerance: float = 1e-6,
) -> Tensor:
    """The scores, each multiplied by (1 - suppression) ** strength.

    Suppression is the fixed point of `alpha * P @ suppression + (1 - alpha) * w`, where P is the coverage graph
    with its rows normalised and w is each row's largest entry. The paper calls `strength` lambda.

    Args:
        masks: (n, height, width), boolean or in [0, 1], from any detector and at any resolution.
        scores: (n,).
        objectness: (n,), which ranks the masks. Without it, and in ties, an earlier mask ranks higher.
        labels: (n,) class numbers. Only masks of one class suppress each other.
    """
    masks, scores = torch.as_tensor(masks), torch.as_tensor(scores)
    if len(masks) != len(scores):
        raise ValueError(f"{len(masks)} masks need as many scores, not {len(scores)}")
    if not len(scores):
        return scores
    edges = coverage_graph(masks, *(None if part is None else torch.as_tensor(part) for part in (objectness, labels)))
    prior, transition = edges.amax(1), edges / edges.sum(1, keepdim=True).clamp(min=1e-12)
    suppression = torch.full_like(prior, 1 / len(prior))
    for _ in range(max_steps):
        previous, suppression = suppression, alpha * transition @ suppression + (1 - alpha) * prior
        if (suppression - previous).norm() < tolerance:
            break
    return scores * (1 - suppression).clamp(min=0) ** strength
