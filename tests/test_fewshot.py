import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import CAT, COFFEE, COINS, LABELS, ROOT, SUPPORT, corners
from PIL import Image
from pycocotools.coco import COCO
from transformers import AutoConfig, AutoModel, Sam2Model, pipeline

from modeling_pfrpn import Method, Source, SupportSet
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.fewshot.features import FeatureEncoder
from modeling_pfrpn.fewshot.method import load_method
from modeling_pfrpn.fewshot.refinement import refine
from modeling_pfrpn.fewshot.segmenter import DEFAULT_SEGMENTER, Segmenter
from modeling_pfrpn.images.pixels import resized_pixels

COIN = {"image": COINS, "boxes": [[132, 28, 179, 74]], "labels": ["coin"]}
CUP = {"image": COFFEE, "boxes": [[170, 15, 412, 305]], "labels": ["cup"]}
ALL_COINS = torch.tensor(next(Source(LABELS).records()).checked().boxes).float()


@pytest.fixture(scope="module")
def support(detector):
    return detector.encode_support([COIN, CUP])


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


def test_one_example_finds_its_kind_and_nothing_else(detector, support):
    coins, coffee, cat = detector([COINS, COFFEE, CAT], support=support)
    assert {found["label"] for found in coins} == {"coin"} and len(coins) <= 25
    assert (iou(ALL_COINS[:, None], corners(coins)).amax(1) > 0.8).all()
    assert [found["label"] for found in coffee] == ["cup"] and cat == []


def test_every_form_of_support_encodes_alike(detector, support, tmp_path):
    lists = {
        "coin": [{"image": str(COINS), "bbox": [132, 28, 47, 46]}],
        "cup": [{"image": str(COFFEE), "bbox": [170, 15, 242, 290]}],
    }
    (tmp_path / "lists.json").write_text(json.dumps(lists))
    support.save(tmp_path / "saved.safetensors")
    for form in (
        lists,
        tmp_path / "lists.json",
        tmp_path / "saved.safetensors",
        detector.encode_support(COIN) + detector.encode_support(CUP),
    ):
        other = detector.encode_support(form)
        assert (
            other.labels == ["coin", "cup"]
            and torch.equal(other.features, support.features)
            and torch.equal(other.background, support.background)
        )


def test_a_set_from_other_checkpoints_or_a_newer_format_is_refused(detector, support, tmp_path, monkeypatch):
    other = replace(support, encoding=support.encoding | {"encoder": "facebook/dinov2-base"})
    for use in (lambda: detector(COINS, support=other), lambda: support + other):
        with pytest.raises(DataError, match=r"dinov2-base.*dinov2-small"):
            use()
    with monkeypatch.context() as patch:
        patch.setattr("modeling_pfrpn.fewshot.support.FORMAT_VERSION", 99)
        support.save(tmp_path / "new.safetensors")
    with pytest.raises(DataError, match="format 99"):
        SupportSet.load(tmp_path / "new.safetensors")


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([COIN, CUP | {"boxes": [[700, 10, 800, 90]]}], "image 2: box 1.*outside"),
        ([COIN | {"boxes": [[5, 5, 5, 50]]}], "no area"),
        ([COIN | {"image": "gone.jpg"}], "gone.jpg"),
        ([COIN | {"labels": []}], "example 1"),
        ({"coin": [{"image": str(COINS), "bbox": [1, 1, 9, 9]}], "urchin": []}, "urchin"),
        ([], "no example"),
    ],
)
def test_bad_supports_name_their_entry(detector, examples, message):
    with pytest.raises(ValueError, match=message):
        detector.encode_support(examples)


def test_a_hundred_classes_of_tiny_boxes_all_get_features(detector):
    support = detector.encode_support(
        {"image": COINS, "boxes": [[3 * n, 50, 3 * n + 1.5, 52] for n in range(100)], "labels": range(100)}
    )
    assert len(support.classes) == 100 and (support.features.norm(dim=1) > 1).all()
    assert len(detector(COINS, support=support, threshold=0, top_k=30)) == 30


def test_an_example_that_fills_its_image_needs_no_background(detector):
    found = detector([CAT, COINS], support={"image": CAT, "boxes": [[0, 0, 451, 300]], "labels": ["cat"]})
    assert [len(results) for results in found] == [1, 0]


def test_masks_on_request(detector, support):
    (found,) = detector(COFFEE, support=support, masks=True)
    rows, columns = np.nonzero(found["mask"])
    assert (
        found["mask"].shape == (400, 600)
        and iou(torch.tensor([columns.min(), rows.min(), columns.max(), rows.max()]), corners([found])[0]) > 0.85
    )


def test_the_command_with_precomputed_boxes(tmp_path, cli):
    boxes, found = tmp_path / "boxes.json", tmp_path / "found.json"
    assert cli("propose", COINS, CAT, "--threshold", 0.6, "--output", boxes)[0] == 0
    content = json.loads(boxes.read_text())
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] == 1]
    boxes.write_text(json.dumps(content))
    saved = tmp_path / "set.safetensors"
    assert (
        cli(
            "detect",
            COINS,
            CAT,
            "--support",
            SUPPORT,
            "--proposals",
            boxes,
            "--masks",
            "--output",
            found,
            "--save-support",
            saved,
        )[0]
        == 0
    )
    coco = COCO(found)
    assert (
        len(coco.imgs) == 2
        and {entry["image_id"] for entry in coco.anns.values()} == {1}
        and SupportSet.load(saved).classes == ["coin", "cup"]
    )
    for entry in coco.anns.values():
        assert 0.6 < entry["area"] / np.prod(entry["bbox"][2:]) < 1 and entry["area"] == coco.annToMask(entry).sum()
    assert "no entry" in cli("detect", COFFEE, "--support", saved, "--proposals", boxes)[2]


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


def test_the_papers_method_keeps_the_proposals(proposer):
    detector = pipeline(
        "few-shot-object-detection", method=load_method("paper", segmenter_size=256, candidates=40), support=COIN
    )
    found = corners(detector(COINS))
    proposals = corners(proposer(COINS, top_k=40, threshold=0.001))
    assert 30 < len(found) <= 40 and (iou(found[:, None], proposals).amax(1) > 0.999).all()
    assert load_method(ROOT / "configs/fewshot/paper-large.yaml") == replace(
        load_method("paper"), segmenter="facebook/sam2.1-hiera-large", encoder="facebook/dinov2-large"
    )


def test_the_proposers_pass_gives_the_encoders_features(detector):
    assert detector.encoder.model is detector.model.backbone
    image, passes = detector.preprocess(COFFEE), []
    with detector.model.backbone.register_forward_hook(lambda *_: passes.append(1)):
        detector(COFFEE, support=detector.encode_support(COIN))
    lent = detector.proposer.run_batch([image])[0].features
    own = FeatureEncoder.from_pretrained(Method.encoder, Method.grid, True, torch.device("cpu"), torch.float32)(
        image.rgb
    )
    lent = torch.nn.functional.interpolate(lent[None], own.shape[:2], mode="bilinear")[0].permute(1, 2, 0)
    assert len(passes) == 2 and torch.cosine_similarity(lent, own, dim=-1).mean() > 0.9


def test_dinov3_and_any_proposer_on_random_weights(tiny, tmp_path):
    config = AutoConfig.for_model(
        "dinov3_vit",
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        num_register_tokens=4,
    )
    AutoModel.from_config(config).save_pretrained(tmp_path)
    detector = pipeline("few-shot-object-detection", model=tiny, encoder=str(tmp_path), support=COIN)
    assert detector.support.features.shape == (1, 32) and detector(COINS, threshold=0)


def test_precision_by_class_on_the_command_line(cli):
    scores = json.loads(cli("evaluate", LABELS, "--support", SUPPORT, "--json")[1])["labels"]
    assert set(scores["classes"]) == {"coin", "cup"} and scores["AP50"] > 95
