"""What pfrpn hands to other tools, read by those tools where they install beside it."""

import json
import pickle
import pickletools
import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
import shapely
import supervision
import torch
from conftest import ALL_COINS, COFFEE, COINS, IMAGES, LABELS, SUPPORT, assert_each_once, corners
from lxml import etree
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from scipy import ndimage
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn
from torchvision.ops import box_iou
from torchvision.transforms.functional import to_tensor

from modeling_pfrpn import RegionProposer, Source, to_supervision
from modeling_pfrpn.boxes.masks import decode_mask
from modeling_pfrpn.boxes.polygons import joined, outlines


def mask_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def filled(polygons, size_hw):
    return decode_mask(coco_mask.merge(coco_mask.frPyObjects([one.ravel().tolist() for one in polygons], *size_hw)))


@pytest.mark.parametrize("masks", [False, True, "rle"])
def test_supervision(masks, detector):
    results = detector(COINS, support=SUPPORT, masks=masks)
    found = to_supervision(results, ["cup", "coin"])
    assert np.allclose(found.xyxy, corners(results)) and set(found.class_id) == {1} and len(found) == len(ALL_COINS)
    assert found.confidence.tolist() == pytest.approx([one["score"] for one in results])
    assert set(found["class_name"]) == {"coin"} and len(supervision.Detections.merge([found, to_supervision([])])) == 24
    if masks:
        assert box_iou(torch.tensor(supervision.mask_to_xyxy(found.mask)), corners(results)).diag().min() > 0.7


@pytest.mark.parametrize("seed", range(8))
def test_outlines_hold_a_mask_with_its_holes_and_parts(seed):
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(150, 200)), 14) > 0
    parts = outlines({"mask": coco_mask.encode(np.asfortranarray(mask))})
    assert min(mask_iou(filled(some, mask.shape), mask) for some in (parts, [joined(parts)])) > 0.97


@pytest.mark.parametrize("side", [0, 1, 2, 20])
def test_outlines_of_the_least_and_the_greatest_masks(side):
    mask = np.zeros((20, 20), bool, "F")
    mask[:side, :side] = True
    (outline,) = outlines({"mask": coco_mask.encode(mask), "box": {"xmin": 0, "ymin": 0, "xmax": 3, "ymax": 3}})
    assert shapely.Polygon(outline).equals(shapely.box(0, 0, side or 3, side or 3))


def test_masks_as_polygons_in_coco_and_yolo(tmp_path, cli):
    words = ["detect", COINS, "--support", SUPPORT, "--output"]
    assert cli(*words, tmp_path / "runs.json", "--masks", "--yolo", tmp_path / "yolo")[0] == 0
    assert cli(*words, tmp_path / "polygons.json", "--polygons")[0] == 0
    runs, polygons = (COCO(tmp_path / name) for name in ("runs.json", "polygons.json"))
    yolo = supervision.DetectionDataset.from_yolo(
        *(str(tmp_path / "yolo" / n) for n in ("images", "labels", "data.yaml"))
    )
    (read,) = yolo.annotations.values()
    assert len(runs.anns) == len(read) == len(ALL_COINS) and {yolo.classes[n] for n in read.class_id} == {"coin"}
    for exact, outline, line in zip(runs.anns.values(), polygons.anns.values(), read.mask, strict=True):
        assert isinstance(exact["segmentation"], dict) and len(outline["segmentation"][0]) < 150
        mask = runs.annToMask(exact) > 0
        assert mask_iou(polygons.annToMask(outline) > 0, mask) > 0.95 and mask_iou(line, mask) > 0.88


def test_label_studio_tasks_come_back_as_the_same_boxes(tmp_path, cli):
    name, label = "a&b #1/é 100%.jpg", '<coin> & "co"'
    (image := tmp_path / "photos" / name).parent.mkdir(parents=True)
    shutil.copy(COINS, image)
    (tmp_path / "support.json").write_text(json.dumps({label: [{"image": str(COINS), "bbox": [132, 28, 47, 46]}]}))
    words = ["detect", tmp_path / "photos", "--support", tmp_path / "support.json", "--label-studio"]
    assert cli(*words, tmp_path / "tasks.json")[0] == 0
    (task,), interface = json.loads((tmp_path / "tasks.json").read_bytes()), etree.parse(tmp_path / "tasks.xml")
    assert parse_qs(urlsplit(task["data"]["image"]).query) == {"d": [f"photos/{name}"]}
    control = interface.find("RectangleLabels")
    assert [one.get("value") for one in control] == [label] and interface.find("Image").get("value") == "$image"
    regions = task["predictions"][0]["result"]
    assert {(one["from_name"], one["to_name"]) for one in regions} == {(control.get("name"), control.get("toName"))}
    (tmp_path / "export.json").write_text(json.dumps([task | {"annotations": task["predictions"]}]))
    (record,) = (one.checked() for one in Source(tmp_path / "export.json").records())
    assert_each_once([{"box": dict(enumerate(box))} for box in record.boxes.tolist()], ALL_COINS)
    assert set(record.labels) == {label}


def test_detectron2s_proposal_file(tmp_path, cli, proposer):
    listed = [{"id": 90, "file_name": "pictures/coins.jpg"}, {"id": "x", "file_name": "coffee.jpg"}]
    (tmp_path / "ids.json").write_text(json.dumps({"images": listed, "annotations": []}))
    assert cli("propose", IMAGES, "--ids", tmp_path / "ids.json", "--output", tmp_path / "p.pkl")[0] == 0
    stored = (tmp_path / "p.pkl").read_bytes()
    content = pickle.loads(stored, encoding="latin1")
    assert content.keys() == {"ids", "boxes", "objectness_logits"} and content["ids"] == [90, "x"]
    for image, boxes, logits in zip((COINS, COFFEE), content["boxes"], content["objectness_logits"], strict=True):
        results = proposer(image)
        assert boxes.dtype == logits.dtype == np.float32 and np.allclose(boxes, corners(results), atol=1e-3)
        assert torch.tensor(logits).sigmoid().tolist() == pytest.approx([one["score"] for one in results], abs=1e-5)
    assert {text for _, text, _ in pickletools.genops(stored) if "numpy" in str(text)[:6]} == {"numpy"}
    assert cli("evaluate", LABELS, "--proposals", tmp_path / "p.pkl")[0] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--output", "p.pkl"], "needs --ids"),
        (["--output", "p.pkl", "--ids", "missing.json"], "'b.jpg' is not among the images"),
        (["--output", "p.pkl", "--ids", "twice.json"], "'a.jpg' is ambiguous"),
        (["--ids", "one.json"], "--ids needs"),
        (["--ids", "one.json", "--output", "one.json"], "is an input"),
        (["--image-url", "/x"], "needs --label-studio"),
        (["--label-studio", "t.json", "--output", "t.json"], "cannot hold both"),
    ],
)
def test_outputs_that_cannot_be_made_are_refused_first(words, message, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pfrpn.commands.load_pipeline", None)
    for folder in ("x", "y"):
        (tmp_path / "images" / folder).mkdir(parents=True)
        shutil.copy(COINS, tmp_path / "images" / folder / "a.jpg")
    for file, name in {"missing": "b.jpg", "twice": "a.jpg", "one": "x/a.jpg"}.items():
        (tmp_path / f"{file}.json").write_text(json.dumps({"images": [{"id": 1, "file_name": name}], "categories": []}))
    status, _, errors = cli("propose", "images", *words)
    assert status == 1 and message in errors


def test_as_the_rpn_of_faster_rcnn(proposer):
    torch.manual_seed(0)
    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        weights=None, weights_backbone=None, num_classes=2, box_score_thresh=0, box_batch_size_per_image=64
    )
    model.rpn = RegionProposer(proposer, model.transform, top_k=50)
    proposed = []
    model.rpn.register_forward_hook(lambda _, inputs, output: proposed.append((inputs[0].image_sizes, output[0])))
    images = [to_tensor(Image.open(file).convert("RGB")) for file in (COINS, COFFEE)]
    boxes = [ALL_COINS, torch.tensor([[170.0, 15, 412, 305]])]
    losses = model.train()(images, [{"boxes": own, "labels": torch.ones(len(own)).long()} for own in boxes])
    sum(losses.values()).backward()
    assert losses.keys() == {"loss_classifier", "loss_box_reg"} and not proposer.model.training
    assert model.roi_heads.box_predictor.bbox_pred.weight.grad.any() and not list(model.rpn.parameters())
    for image, own, (height, _), found in zip(images, boxes, *proposed[0], strict=True):
        assert len(found) == 50 and box_iou(own * height / image.shape[1], found).amax(1).min() > 0.75
    with torch.no_grad():
        assert all(len(one["boxes"]) for one in model.eval()(images))
