"""The default method, on real weights."""

import csv
import json

import numpy as np
import pytest
import torch
from conftest import ALL_COINS, CAT, COFFEE, COIN, COINS, CUP, LABELS, SUPPORT, assert_each_once, corners
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from transformers import AutoConfig, AutoModel, pipeline

from modeling_pfrpn import Method, SupportSet
from modeling_pfrpn.boxes.masks import encode_mask, full_mask
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.fewshot.learned.scale import example_windows, windows, zooms_for
from modeling_pfrpn.fewshot.support import ExampleImage


@pytest.fixture(scope="module")
def support(detector):
    return detector.encode_support([COIN, CUP])


def test_one_example_finds_its_kind_and_nothing_else(detector, support):
    coins, coffee, cat = detector([COINS, COFFEE, CAT], support=support)
    assert {found["label"] for found in coins} == {"coin"} and len(coins) <= 25
    assert (iou(ALL_COINS[:, None], corners(coins)).amax(1) > 0.8).all()
    assert [found["label"] for found in coffee] == ["cup"] and cat == []


def test_a_hundred_classes_of_tiny_boxes_can_be_used(detector):
    support = detector.encode_support(
        {"image": COINS, "boxes": [[3 * n, 50, 3 * n + 1.5, 52] for n in range(100)], "labels": range(100)}
    )
    assert len(support.classes) == 100
    assert len(detector(COINS, support=support, threshold=0, top_k=30)) == 30


@pytest.mark.parametrize("which", [0, 11, 23])
def test_unboxed_objects_beside_an_example_are_not_taken_for_background(detector, which):
    assert_each_once(detector(COINS, support=COIN | {"boxes": [ALL_COINS[which].tolist()]}), ALL_COINS)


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
    assert detector(COINS, threshold=0, top_k=5) and detector.networks.encoder.model.config.hidden_size == 32


def lookalikes(seed, count=5):
    """Equal discs that differ only in a small sign, with each one's box and name."""
    rng, image = np.random.default_rng(seed), Image.new("RGB", (420, 420), (200, 190, 160))
    pen, boxes, labels = ImageDraw.Draw(image), [], []
    for index, name in enumerate(rng.permutation(np.resize(["bar", "cross", "ring"], count**2)).tolist()):
        x, y = (50 + 80 * place + int(rng.integers(-8, 9)) for place in divmod(index, count))
        boxes.append([x - 24, y - 24, x + 24, y + 24])
        labels.append(name)
        pen.ellipse(boxes[-1], (240, 225, 170), "black", 2)
        if name == "ring":
            pen.ellipse([x - 10, y - 10, x + 10, y + 10], outline="black", width=3)
        for across, down in {"bar": [(11, 0)], "cross": [(11, 0), (0, 11)], "ring": []}[name]:
            pen.line([x - across, y - down, x + across, y + down], "black", 3)
    return {"image": image, "boxes": boxes, "labels": labels}


def boxes_of(scene, *names):
    return [box for box, label in zip(scene["boxes"], scene["labels"], strict=True) if label in names]


@pytest.mark.parametrize("shots", [1, 4])
def test_lookalikes_get_their_own_names(detector, shots):
    first, second, names = lookalikes(0), lookalikes(1), ("bar", "cross", "ring")
    boxes = [box for name in names for box in boxes_of(first, name)[:shots]]
    found = detector(second["image"], support=first | {"boxes": boxes, "labels": np.repeat(names, shots).tolist()})
    for name in names:
        assert_each_once([one for one in found if one["label"] == name], torch.tensor(boxes_of(second, name)))


@pytest.mark.parametrize("way", ["negatives", "class", "complete", "labelled"])
def test_what_is_marked_as_unwanted_is_left_out(detector, way):
    first, second = lookalikes(0), lookalikes(1)
    wanted, unwanted = boxes_of(first, "ring"), boxes_of(first, "bar")[:2] + boxes_of(first, "cross")[:2]
    rings = first | {"boxes": wanted, "labels": ["ring"] * len(wanted)}
    options = {
        "negatives": {"support": rings | {"negatives": unwanted}},
        "class": {"support": [rings, first | {"boxes": unwanted, "labels": ["__background__"] * 4}]},
        "complete": {"support": rings | {"complete": True}},
        "labelled": {"labelled": rings},
    }[way]
    found = detector(second["image"], **options)
    assert {one["label"] for one in found} == {"ring"} and len(found) == len(boxes_of(second, "ring"))
    assert_each_once(found, torch.tensor(boxes_of(second, "ring")))


def test_an_empty_complete_image_is_all_background(detector):
    first, second = lookalikes(0), lookalikes(1)
    ring = first | {"boxes": boxes_of(first, "ring")[:1], "labels": ["ring"]}
    without_rings = lookalikes(2)
    for box in boxes_of(without_rings, "ring"):
        without_rings["image"].paste((200, 190, 160), [box[0], box[1], box[2] + 1, box[3] + 1])
    empty = detector.encode_support({"image": without_rings["image"], "complete": True})
    assert len(detector(second["image"], support=ring)) > 15
    found = detector(second["image"], support=detector.encode_support(ring) + empty)
    assert_each_once(found, torch.tensor(boxes_of(second, "ring")))


def test_small_examples_lead_to_tiles_and_each_object_gets_one_box_and_its_mask(detector, many_coins):
    file, gt_boxes = many_coins
    found = detector(file, support={"image": file, "boxes": gt_boxes[:3].tolist(), "labels": ["coin"] * 3}, masks="rle")
    assert_each_once(found, gt_boxes)
    left, top, width, height = torch.tensor(coco_mask.toBbox([one["mask"] for one in found])).T
    assert iou(torch.stack([left, top, left + width, top + height], 1), corners(found)).quantile(0.05) > 0.75


@pytest.mark.parametrize(("size", "place"), [((3072, 303), (1500, 0)), ((4000, 3000), (2600, 700))])
def test_objects_with_the_examples_pixels_are_found_in_a_far_larger_image(detector, support, size, place):
    image = Image.new("RGB", size, (90, 90, 90))
    image.paste(Image.open(COINS), place)
    assert_each_once(detector(image, support=support), ALL_COINS + torch.tensor(place * 2))


def test_a_larger_copy_of_a_photograph_takes_one_pass_of_the_shared_backbone(detector, support):
    detector(COFFEE, support=support)
    for image, count in ((COINS, 24), (CAT, 0)):
        passes, large = [], Image.open(image).resize((3840, 3030), Image.Resampling.BICUBIC)
        with detector.model.neck.register_forward_pre_hook(lambda _, given, seen=passes: seen.append(given[1])):
            assert len(detector(large, support=support)) == count
        assert len(passes) == 1 and detector.networks.encoder.run == detector.model.run_backbone


def test_thin_examples_that_no_tile_can_hold_keep_a_wider_pass(detector):
    image, boxes = Image.new("RGB", (400, 400), "white"), [[20, top, 380, top + 2] for top in (80, 200, 320)]
    for box in boxes:
        image.paste("black", box)
    found = detector(image, support={"image": image, "boxes": boxes[:1], "labels": ["wire"]}, threshold=0, top_k=20)
    assert zooms_for({"wire": torch.tensor([16.0])}, 460, 4000) == pytest.approx([1, 2.75])
    assert max(one["box"]["xmax"] - one["box"]["xmin"] for one in found) > 300


def test_a_second_name_comes_only_without_a_threshold(detector, support):
    everything, labels = (detector(COINS, support=support, threshold=least) for least in (0, 1e-9))
    assert len({str(one["box"]) for one in labels}) == len(labels) < len(everything)
    assert [one for one in everything if one["score"] >= Method.threshold] == detector(COINS, support=support)


@pytest.mark.parametrize("seed", range(20))
def test_every_example_that_fits_a_tile_is_in_exactly_one(seed):
    rng = np.random.default_rng(seed)
    size, zoom = tuple(rng.integers(200, 3000, 2).tolist()), float(rng.choice([1, 1.8, 3, 6]))
    side = 0.6 * min(np.prod(size) ** 0.5 / zoom, *size)
    sides = torch.tensor(rng.uniform(0.05, 1, (12, 2)) * side / size).float()
    start = torch.tensor(rng.random((12, 2))).float() * (1 - sides)
    image = ExampleImage(b"", size, size, torch.cat([start, start + sides], 1), ["a"] * 12, torch.zeros(0, 4), False)
    tiles = [part[1:] for part in example_windows(image, zoom)]
    assert torch.stack([held for _, held in tiles]).sum(0).eq(1).all()
    for (left, top, right, bottom), held in tiles:
        boxes = image.boxes[held] * torch.tensor(size * 2)
        assert (right - left, bottom - top) == windows(size, zoom)[0][2:] and right <= size[0] and bottom <= size[1]
        assert (boxes[:, :2] > torch.tensor([left, top]) - 1).all() and (
            boxes[:, 2:] < torch.tensor([right, bottom]) + 1
        ).all()


@pytest.mark.parametrize(
    ("sizes", "image_side", "expected"),
    [
        ([[40, 200]], 1000, [1]),
        ([[11, 11]], 1000, [4]),
        ([[11], [90]], 1000, [1, 4]),
        ([[11]], 224, [2]),
        ([[5]], 99, [1]),
    ],
)
def test_the_zoom_follows_the_smallest_class_as_far_as_there_are_pixels(sizes, image_side, expected):
    by_class = {str(number): torch.tensor(one).float() for number, one in enumerate(sizes)}
    assert zooms_for(by_class, max(map(max, sizes)), image_side) == pytest.approx(expected)


@pytest.mark.parametrize("window", [(0, 0, 40, 30), (5, 0, 25, 30), (17, 9, 40, 30), (3, 4, 9, 11)])
@pytest.mark.parametrize("offset", [-9, 0, 9])
def test_a_windows_mask_is_encoded_as_coco_would(window, offset):
    logits = torch.randn(8, 8, generator=torch.Generator().manual_seed(0)) + offset
    size, expected = (window[3] - window[1], window[2] - window[0]), np.zeros((30, 40), bool, order="F")
    enlarged = torch.nn.functional.interpolate(logits[None, None], size, mode="bilinear")[0, 0]
    expected[window[1] : window[3], window[0] : window[2]] = enlarged > 0
    assert (
        encode_mask(logits, (40, 30), window)["counts"] == coco_mask.encode(expected.view(np.uint8))["counts"].decode()
    )
    assert (full_mask(logits, (40, 30), window) == expected).all()


def test_counts_and_sizes_on_the_command_line(cli, tmp_path):
    objects, counts = tmp_path / "objects.csv", tmp_path / "counts.csv"
    assert cli("detect", COINS, CAT, "--support", SUPPORT, "--masks", "--output", objects, "--counts", counts)[0] == 0
    rows = list(csv.DictReader(objects.read_text("utf-8-sig").splitlines()))
    assert counts.read_text("utf-8-sig").splitlines() == ["image,coin,cup", "coins.jpg,24,0", "chelsea.jpg,0,0"]
    for row in rows:
        box = (float(row["xmax"]) - float(row["xmin"])) * (float(row["ymax"]) - float(row["ymin"]))
        assert int(row["mask_area"]) / box == pytest.approx(np.pi / 4, abs=0.15)


def test_labelled_images_alone_serve_on_the_command_line(cli):
    (row,) = cli("detect", COINS, "--labelled", LABELS, lines=True)[1]
    assert [found["label"] for found in row["objects"]] == ["coin"] * 24
    assert "--support, --labelled" in cli("detect", COFFEE)[2]


def test_quality_by_class_on_the_command_line(cli):
    scores = json.loads(cli("evaluate", LABELS, "--support", SUPPORT, "--json")[1])["labels"]
    assert set(scores["classes"]) == {"coin", "cup"} and scores["AP50"] > 95 and scores["F1"] > 95
    assert scores["classes"]["coin"]["Count error"] < 5 and scores["confused"] == []


def test_steps_of_the_paper_can_be_added(support):
    plain, refined = (
        pipeline("few-shot-object-detection", method=method, device="cpu")(COINS, support=support, threshold=0.001)
        for method in (Method(), Method(refinement="nms", tighten=True))
    )
    assert len(refined) <= len(plain) and corners(refined[:24]).ne(corners(plain[:24])).any()
    assert_each_once(refined[:24], ALL_COINS, 0.8)
