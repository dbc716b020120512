"""FSOD-VFM: masks, prototypes and refinements."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import ALL_COINS, COFFEE, COIN, COINS, CUP, ROOT, assert_each_once, corners
from PIL import Image
from transformers import Sam2Model, pipeline

from modeling_pfrpn import Method
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.fewshot.features import FeatureEncoder
from modeling_pfrpn.fewshot.method import load_method
from modeling_pfrpn.fewshot.refinement import refine
from modeling_pfrpn.fewshot.segmenter import DEFAULT_SEGMENTER, Segmenter
from modeling_pfrpn.images.pixels import resized_pixels


def test_masks_equal_stock_sam2():
    stock, image = Sam2Model.from_pretrained(DEFAULT_SEGMENTER), Image.open(COFFEE)
    boxes = torch.tensor([[0.28, 0.04, 0.69, 0.76], [0.54, 0.16, 0.71, 0.82], [0.0, 0.0, 0.1, 0.1]])
    with torch.no_grad():
        expected = stock(
            resized_pixels(image, (1024, 1024))[None], input_boxes=1024 * boxes[None], multimask_output=False
        )
    kinds, settings = [type(module) for module in stock.modules()], stock.config.to_dict()
    segmenter = Segmenter(stock, 1024)
    logits, quality = segmenter.masks_for_boxes(segmenter.encode(image), boxes)
    assert (logits - expected.pred_masks[0, :, 0]).abs().max() < 1e-3
    assert torch.allclose(quality, expected.iou_scores[0, :, 0], atol=1e-4)
    assert (kinds, settings) == ([type(module) for module in stock.modules()], stock.config.to_dict())


@pytest.mark.parametrize(
    ("refinement", "expected"),
    [
        ("none", [0.9, 0.8, 0.7, 0.6]),
        ("nms", [0.9, 0, 0.7, 0.6]),
        ("soft-nms", [0.9, 0.8 * np.exp(-(0.75**2) / 0.5), 0.7, 0.6]),
        ("soft-merge", [0.9, 0.8 * (1 - 0.6) ** 0.5, 0.7, 0.6]),
        ("diffusion", [0.9, 0.8 * (1 - 0.7) ** 0.5, 0.7, 0.6]),
    ],
)
def test_each_refinement_lowers_a_part_of_its_own_class_only(refinement, expected):
    """A whole, three quarters of it with a likeness of 0.6, the same part in another class, and a neighbour."""
    boxes = torch.tensor([[0, 0, 4, 1], [0, 0, 3, 1], [0, 0, 3, 1], [4, 0, 6, 1]]).float()
    masks = ((torch.arange(6) >= boxes[:, :1]) & (torch.arange(6) < boxes[:, 2:3]))[:, None]
    scores, features = torch.tensor([0.9, 0.8, 0.7, 0.6]), torch.tensor([[1, 0], [0.6, 0.8], [1, 0], [1, 0]])
    found = refine(Method(refinement=refinement), boxes, masks, scores, torch.tensor([0, 0, 1, 0]), scores, features)
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


def test_the_papers_method_keeps_the_proposals():
    detector = pipeline(
        "few-shot-object-detection", method=load_method("paper", segmenter_size=256, candidates=40), support=COIN
    )
    found = corners(detector(COINS))
    proposals = corners(detector.proposer(COINS, top_k=40, threshold=0.001))
    assert 30 < len(found) <= 40 and (iou(found[:, None], proposals).amax(1) > 0.999).all()
    assert load_method(ROOT / "configs/fewshot/paper-large.yaml") == replace(
        load_method("paper"), segmenter="facebook/sam2.1-hiera-large", encoder="facebook/dinov2-large"
    )


def test_prototypes_find_their_kind_and_heed_negatives():
    detector = pipeline("few-shot-object-detection", method="prototypes", device="cpu")
    coins, coffee = detector([COINS, COFFEE], support=[COIN, CUP], threshold=0.4)
    assert_each_once(coins, ALL_COINS, 0.8)
    # The cup with its saucer is proposed too, and this method gives that box a middling score.
    assert {found["label"] for found in coffee} == {"cup"} and len(coffee) <= 2
    assert_each_once([found for found in coffee if found["score"] > 0.6], torch.tensor(CUP["boxes"]).float())
    assert detector(COFFEE, support=[COIN, {"image": COFFEE, "negatives": CUP["boxes"]}], threshold=0.2) == []


def test_an_encoder_of_its_own_gives_the_maps_that_the_proposer_lends():
    detector = pipeline("few-shot-object-detection", device="cpu", dtype="float32")
    image = detector.preprocess(COFFEE)
    lent = torch.stack(detector.proposer.run_batch([image])[0].features).permute(2, 3, 0, 1)
    encoder = FeatureEncoder.from_pretrained(Method.encoder, torch.device("cpu"), torch.float32)
    own = encoder.quarters(detector.image_processor(image)["pixel_values"], lent.shape[:2])[0]
    assert torch.allclose(lent, own, atol=2e-3)
