"""The dense assigner, soft-NMS and the optimiser, each against values worked out another way."""

import pytest
import torch

from modeling_pfrpn.boxes.detections import Detections
from modeling_pfrpn.boxes.nms import linear_decay, soft_nms
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.model.dense.loss import TOPK_PER_GT, PaddedTargets, assign_cells, assign_queries, level_shares
from modeling_pfrpn.model.parts.levels import Levels
from modeling_pfrpn.training.optimizer import MuonWithAdamW, orthogonalize, parameter_groups

LEVELS = Levels.from_maps([torch.zeros(1, 1, 32 >> level, 48 >> level) for level in range(4)], None)
CENTRES = torch.cat(LEVELS.centres(), 1)
LEVEL_OF_CELL = torch.arange(4).repeat_interleave(torch.tensor(LEVELS.counts))
ANCHORS = torch.cat([CENTRES, 3 / LEVELS.valid_sizes[:, LEVEL_OF_CELL]], -1)


def targets(*boxes, weights=None):
    weights = torch.tensor(weights or [1.0] * len(boxes))
    return PaddedTargets.pad([{"boxes": torch.tensor(boxes).view(-1, 4), "weights": weights}])


@pytest.mark.parametrize("cell", [5 * 48 + 9, 1536 + 7 * 24 + 20, 1920 + 3 * 12 + 4, 2016 + 6 + 2])
def test_a_box_goes_first_to_the_cell_whose_anchor_it_is(cell):
    gt = targets([0.9, 0.1, 0.01, 0.01], ANCHORS[0, cell].tolist())
    matched, fit = (part[0] for part in assign_cells(ANCHORS, gt, LEVELS))
    own = (matched == 1) & (fit > 0)
    assert own[cell] and fit[cell] == 1 and 3 <= own.sum() <= TOPK_PER_GT
    assert ((CENTRES[0, own] - CENTRES[0, cell]).abs() <= ANCHORS[0, cell, 2:] / 2).all()
    assert level_shares(targets(ANCHORS[0, cell].tolist()), LEVELS).argmax() == LEVEL_OF_CELL[cell]


@pytest.mark.parametrize("seed", range(10))
def test_every_box_gets_a_cell_however_small_and_padding_gets_none(seed):
    torch.manual_seed(seed)
    boxes = torch.cat([torch.tensor([[0.0, 0.0], [1, 1], [0.5, 0.2], [0.2, 0.7]]), torch.rand(4, 2) ** 4 / 3 + 1e-3], 1)
    matched, fit = assign_cells(
        ANCHORS, targets(*boxes.tolist(), [0.8, 0.5, 0.1, 0.1], weights=[1, 1, 1, 1, 0]), LEVELS
    )
    assert set(matched[fit > 0].tolist()) == {0, 1, 2, 3}
    assert not assign_cells(ANCHORS, targets(), LEVELS)[1].any()


@pytest.mark.parametrize("weights", [[1, 0.4], [0.4, 1]])
def test_a_contested_cell_goes_to_the_surer_box(weights):
    matched, fit = assign_cells(ANCHORS, targets(*[ANCHORS[0, 300].tolist()] * 2, weights=weights), LEVELS)
    assert set(matched[fit > 0].tolist()) == {weights.index(1)}


def test_a_query_is_matched_with_the_box_that_it_overlaps_enough():
    queries = torch.tensor([[[0.7, 0.7, 0.2, 0.1], [0.2, 0.2, 0.2, 0.2], [0.2, 0.2, 0.2, 0.07]]])
    matched, fit = assign_queries(queries, targets([0.2, 0.2, 0.2, 0.2], [0.7, 0.7, 0.2, 0.2]))
    assert (matched.tolist(), fit.tolist()) == ([[1, 0, 0]], [[1, 1, 0]])


def test_soft_nms_by_hand():
    boxes = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 8], [0, 0, 10, 10], [0, 0, 10, 4], [5, 5, 5, 9]]).float()
    scores, kept = soft_nms(boxes, torch.tensor([0.9, 0.8, 0.7, 0.5, 1]), linear_decay(0.5), 10)
    assert kept.tolist() == [0, 3, 1] and scores.tolist() == pytest.approx([0.9, 0.5, 0.8 * 0.2 / 0.5])


@pytest.mark.parametrize("seed", range(5))
def test_soft_nms_equals_the_plain_algorithm_and_drops_no_sure_box(seed):
    torch.manual_seed(seed)
    boxes, given = torch.rand(60, 2, 2).sort(1).values.flatten(1), torch.rand(60)
    waiting, expected = dict(enumerate(given.tolist())), []
    while waiting:
        best = max(waiting, key=waiting.get)
        expected.append(waiting.pop(best))
        for other in waiting:
            waiting[other] *= min(1, (1 - iou(boxes[best], boxes[other]).item()) / 0.7)
    found = Detections.nameless(boxes, given)
    assert found.best(20, 0.3).scores.tolist() == pytest.approx(expected[:20], abs=1e-5)
    assert len(found.best(2, 0.3, all_from=0.4)) == sum(score >= 0.4 for score in expected) > 2


def test_orthogonalizing_keeps_the_directions_and_evens_their_sizes():
    matrices = torch.randn(3, 16, 64, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.1, 1, 16)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalize(matrices) @ right.mT
    sizes = inner.diagonal(dim1=1, dim2=2)
    assert torch.allclose(inner, sizes.diag_embed(), atol=1e-3) and 0.65 < sizes.min() < sizes.max() < 1.25


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_the_optimiser_steps_as_torchs_muon_and_adamw_do(shape):
    layers = []
    for _ in range(2):
        torch.manual_seed(0)
        layers.append(torch.nn.Linear(*shape))
    ours, theirs = layers
    start = ours.weight.detach().clone()
    optimisers = [
        MuonWithAdamW(parameter_groups(ours, {"weight": 1, "bias": 0.5}, 0.01, 1.0, muon=True), torch.float32),
        torch.optim.Muon([theirs.weight], 0.01, 1.0, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs.bias], 0.005, weight_decay=0),
    ]
    for _ in range(5):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = torch.randn_like(other)
            mine.grad = other.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert torch.allclose(ours.bias, theirs.bias)
    assert (ours.weight - theirs.weight).norm() < 0.03 * (theirs.weight - start).norm()
