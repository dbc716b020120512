"""What is done for speed gives the plain computation's answer, or one that is as good."""

import copy
from dataclasses import replace

import pytest
import torch
from conftest import ALL_COINS, COFFEE, COIN, COINS, assert_each_once, corners, small_model
from torch.nn.functional import scaled_dot_product_attention
from transformers import pipeline

from modeling_pfrpn import DEFAULT_MODEL, PFRPNForObjectDetection, confident
from modeling_pfrpn.boxes.agreement import agreed
from modeling_pfrpn.boxes.detections import CONFIDENT, Detections
from modeling_pfrpn.boxes.nms import linear_decay
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.model.parts.kernels import attention


@pytest.mark.parametrize(("rows", "width"), [(400, 64), (3000, 8)])
@pytest.mark.parametrize("spread", [0.1, 3, 8, 100])
@pytest.mark.parametrize("offset", [0, 30])
def test_attention_at_any_size_of_logit(rows, width, spread, offset):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, rows, width)
    query, key = query * spread * torch.rand(rows, 1), key + offset * torch.randn(width)
    expected = scaled_dot_product_attention(query.double(), key.double(), value.double())
    assert (attention(query, key, value) - expected).abs().max() < 2e-5 * max(spread, 1) * (1 + offset / 10)


def test_the_lean_backbone_gives_the_stock_ones_maps(exact):
    model, pixels = exact.model, torch.randn(2, 3, 14 * 20, 14 * 27, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(model.run_backbone(pixels), model.backbone(pixels).feature_maps, rtol=0, atol=2e-3)


class WithAdapter(torch.nn.Linear):
    def forward(self, rows):
        return 30 * super().forward(rows)


@pytest.mark.parametrize("change", ["in place", "loaded", "copied", "cast", "wrapped", "trained"])
def test_inference_follows_a_change_of_the_weights(change):
    model, pixels = small_model("detail"), torch.randn(1, 3, 56, 84)
    with torch.no_grad():
        before = model.run_backbone(pixels)[-1]
        model = copy.deepcopy(model) if change == "copied" else model.double() if change == "cast" else model
        if change == "loaded":
            model.load_state_dict({name: 1.5 * value for name, value in model.state_dict().items()})
        elif change == "wrapped":
            model.backbone.encoder.layer[0].mlp.fc2.__class__ = WithAdapter
        elif change == "trained":
            model.train().backbone.encoder.layer[0].mlp.fc2.weight.data *= 30
            model.eval()
        else:
            model.backbone.encoder.layer[0].mlp.fc2.weight *= 30
        after, expected = model.run_backbone(pixels)[-1], model.backbone(pixels.to(model.dtype)).feature_maps[-1]
    assert torch.allclose(after, expected, atol=1e-4) and not torch.allclose(after.float(), before, atol=1e-2)


@pytest.mark.parametrize("fast", [True, False])
def test_only_a_model_with_no_dtype_follows_the_processor(fast, exact, proposer, monkeypatch, tmp_path):
    monkeypatch.setattr("modeling_pfrpn.model.modeling_pfrpn.has_fast_bfloat16", lambda _: fast)
    found, expected = (one(COINS, top_k=20) for one in (proposer, exact))
    assert (found != expected) == fast and iou(corners(expected)[:, None], corners(found)).amax(1).median() > 0.97
    proposer.save_pretrained(tmp_path)
    saved, first = (PFRPNForObjectDetection.from_pretrained(one).state_dict() for one in (tmp_path, DEFAULT_MODEL))
    assert all(torch.equal(saved[name], first[name]) for name in first)


@pytest.mark.parametrize("preset", ["fast", "accurate"])
def test_each_preset_finds_the_coins(preset, proposer, cli):
    found = proposer(COINS, preset=preset)
    assert_each_once(confident(found), ALL_COINS)
    assert len(found) == 100 and found != proposer(COINS)
    assert cli("propose", COINS, "--preset", preset, lines=True)[1][0]["objects"] == found
    assert_each_once(pipeline("few-shot-object-detection", support=COIN, preset=preset)(COINS), ALL_COINS)


@pytest.mark.parametrize("design", ["release", "paper", "dense"])
def test_presets_serve_any_model(design, tmp_path):
    model = small_model(design)
    model.config.preprocessing = {"size": {"height": 96, "width": 128}}
    model.save_pretrained(tmp_path)
    propose = pipeline("object-proposal", model=tmp_path, top_k=5)
    assert len({str(propose(COFFEE, preset=preset)) for preset in ("fast", "default", "accurate")}) == 3
    with pytest.raises(ValueError, match="preset must be one of"):
        propose(COFFEE, preset="best")


def test_two_looks_agree_by_how_sure_each_is_of_each_side():
    first = Detections.nameless(
        torch.tensor([[10.0, 0, 110, 100], [300, 0, 310, 10]]), torch.tensor([0.8, 0.4]), torch.full((2, 4), 0.02)
    )
    seen_mirrored = Detections.nameless(
        torch.tensor([[280.0, 0, 380, 100]]), torch.tensor([0.8]), torch.tensor([[0.04, 0.02, 0.01, 0.02]])
    )
    found = agreed([first, seen_mirrored.mirrored(400)], linear_decay(0.5, 0.9))
    assert torch.allclose(found.boxes, torch.tensor([[18.0, 0, 112, 100], [300, 0, 310, 10]]))
    assert found.scores.tolist() == pytest.approx([0.8, 0.38])


def test_openvino_chooses_its_own_precision_for_proposals_only(exact):
    found = confident(pipeline("object-proposal", backend="openvino")(COINS))
    assert iou(corners(confident(exact(COINS)))[:, None], corners(found)).amax(1).median() > 0.95
    few_shot = pipeline("few-shot-object-detection", backend="openvino")
    lent, expected = (one.run_batch([one.preprocess(COFFEE)])[0].features[-1] for one in (few_shot.proposer, exact))
    assert (lent - expected).norm() < 0.06 * expected.norm()


@pytest.mark.parametrize("seed", range(5))
def test_a_second_name_never_counts_as_found(seed):
    scores = torch.rand(50, 3, generator=torch.Generator().manual_seed(seed)).round(decimals=1)
    found = replace(Detections.named(torch.rand(50, 4), scores), classes="abc")
    everything = found.as_labels(0, None)
    assert everything[everything.scores >= CONFIDENT].to_results() == found.as_labels(CONFIDENT, None).to_results()
