import numpy as np
import pytest
import torch

from modeling_pfrpn import graph_diffusion


@pytest.mark.parametrize("seed", range(10))
def test_it_reaches_the_closed_form_solution(seed):
    rng = np.random.default_rng(seed)
    count, alpha, strength = rng.integers(1, 30), rng.uniform(0.1, 0.5), rng.uniform(0.3, 2)
    masks = rng.random((count, 6, 6)) < rng.random((count, 1, 1))
    scores, objectness, labels = rng.random(count), rng.integers(0, 8, count), rng.integers(0, 2, count)
    edges = np.zeros((count, count))
    for i, j in np.ndindex(count, count):
        if labels[i] == labels[j] and (-objectness[j], j) < (-objectness[i], i) and masks[i].any():
            edges[i, j] = (masks[i] & masks[j]).sum() / masks[i].sum()
    transition = edges / np.maximum(edges.sum(1, keepdims=True), 1e-12)
    suppression = np.linalg.solve(np.eye(count) - alpha * transition, (1 - alpha) * edges.max(1))
    found = graph_diffusion(masks, scores, objectness, labels, alpha, strength)
    assert np.allclose(found, scores * (1 - suppression) ** strength, atol=1e-4)


def test_a_part_is_lowered_and_its_whole_and_a_neighbour_are_not():
    masks = torch.tensor([[[1, 1, 0]], [[1, 0, 0]], [[0, 0, 1]]])
    assert graph_diffusion(masks, torch.ones(3)).tolist() == pytest.approx([1, 0.3**0.5, 1])
    assert len(graph_diffusion(masks[:0], torch.ones(0))) == 0
