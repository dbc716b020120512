import csv
import json
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import ALL_COINS, CAT, COFFEE, COIN, COINS, CUP, IMAGES, LABELS, ROOT, assert_each_once, corners, run
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoImageProcessor, AutoModelForObjectDetection, pipeline

from modeling_pfrpn import DetectorPipeline, adapt
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.common.errors import DataError, ImageError
from modeling_pfrpn.common.written import OutputDirectory
from modeling_pfrpn.model.detector.passes import Scale
from modeling_pfrpn.training.adaptation import schedule as adaptation
from modeling_pfrpn.training.adaptation.inputs import read_labels
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train


def briefly(patch, steps=12):
    for name, value in {"STEPS": steps, "COMPLETE_VIEWS": 18, "PARTIAL_VIEWS": 8, "SECONDS": 1e6}.items():
        patch.setattr(adaptation, name, value)


def arrows(seed):
    """An image of arrows that differ only in their direction, with all its boxes."""
    rng, image, boxes, labels = np.random.default_rng(seed), Image.new("RGB", (320, 240), "#dde"), [], []
    for cell in rng.permutation(12)[:6]:
        x, y = cell % 4 * 80 + rng.integers(5, 20), cell // 4 * 80 + rng.integers(5, 20)
        labels.append(["left", "=right"][len(labels) % 2])
        tip, base = (x, x + 55) if labels[-1] == "left" else (x + 55, x)
        colour = tuple(rng.integers(0, 120, 3).tolist())
        ImageDraw.Draw(image).polygon([(tip, y + 22), (base, y), (base, y + 44)], colour)
        boxes.append([x, y, x + 56, y + 45])
    return {"image": image, "boxes": boxes, "labels": labels}


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """The folder of a detector from one coin, one cup, and an image with neither."""
    folder = tmp_path_factory.mktemp("adapted") / "mine"
    with pytest.MonkeyPatch.context() as patch:
        briefly(patch)
        report = adapt([COIN, CUP], [{"image": CAT, "complete": True}], output=folder, device="cpu").report
    assert "too few" in report and "coin (has 1), cup (has 1)" in report
    return folder


@pytest.mark.xdist_group("mine")
class TestADetector:
    def test_the_stock_pipeline_and_the_command_agree(self, mine, many_coins, cli):
        stock = pipeline("object-detection", model=str(mine), device="cpu")
        for file, truth in ((COINS, ALL_COINS), many_coins):
            found, (row,) = stock(str(file)), cli("detect", file, "--model", mine, lines=True)[1]
            assert_each_once(row["objects"], truth)
            assert [one["label"] for one in found] == [one["label"] for one in row["objects"]] == ["coin"] * len(found)
            assert (corners(found) - corners(row["objects"])).abs().max() < 1.01
        assert [[one["label"] for one in found] for found in stock([str(COFFEE)] * 2, batch_size=2)] == [["cup"]] * 2
        assert stock(str(CAT)) == []

    def test_it_keeps_up_with_a_larger_copy_and_a_crop(self, mine):
        detect, coins = DetectorPipeline(AutoModelForObjectDetection.from_pretrained(mine)), Image.open(COINS)
        assert_each_once(detect(coins.resize((384 * 6, 303 * 6))), ALL_COINS * 6)
        assert_each_once(
            detect(coins.crop((0, 0, 186, 160))), ALL_COINS[(ALL_COINS[:, 2:] < 184).all(1) & (ALL_COINS[:, 3] < 160)]
        )

    def test_every_output_and_evaluation(self, mine, cli, tmp_path):
        outputs = [
            "--output",
            tmp_path / "found.json",
            "--review",
            tmp_path / "review.csv",
            "--yolo",
            tmp_path / "yolo",
        ]
        assert cli("detect", COINS, CAT, "--model", mine, "--masks", *outputs)[0] == 0
        coco = json.loads((tmp_path / "found.json").read_text())
        assert [entry["name"] for entry in coco["categories"]] == ["coin", "cup"] and len(coco["annotations"]) == 24
        assert all(0.6 < one["area"] / one["bbox"][2] / one["bbox"][3] < 0.9 for one in coco["annotations"])
        rows = list(csv.reader((tmp_path / "review.csv").read_text("utf-8-sig").splitlines()))
        assert [(row[0], row[2]) for row in rows] == [("image", "boxes"), ("coins.jpg", "24"), ("chelsea.jpg", "0")]
        assert json.loads(cli("evaluate", LABELS, "--model", mine, "--json")[1])["labels"]["F1"] > 90
        assert "--support has no effect" in cli("detect", COINS, "--model", mine, "--support", LABELS)[2]

    def test_it_runs_as_remote_code_and_has_a_card(self, mine, tmp_path):
        script = f"""
import sys
sys.modules["modeling_pfrpn"] = None
from transformers import pipeline
print(len(pipeline("object-detection", model={str(mine)!r}, trust_remote_code=True)({str(COINS)!r})))"""
        assert run(sys.executable, "-c", script, cwd=tmp_path, env={"HF_MODULES_CACHE": str(tmp_path)}).stdout == "24\n"
        card = (mine / "README.md").read_text()
        assert 'pipeline("object-detection", model="mine")' in card and "coin: 1" in card and str(ROOT) not in card

    def test_its_names_learn_in_a_plain_loop(self, mine):
        model, processor = AutoModelForObjectDetection.from_pretrained(mine), AutoImageProcessor.from_pretrained(mine)
        batches = (
            processor(COFFEE, {"annotations": [{"bbox": [170, 15, 242, 290], "category_id": n}]}) for n in (0, 1)
        )
        as_coin, as_cup = (model(**batch).loss_dict["loss_name"] for batch in batches)
        assert as_cup < 0.1 and as_coin > 2 and as_coin.requires_grad

    def test_the_onnx_file_stands_alone(self, mine, many_coins, cli, tmp_path):
        assert cli("export", "--model", mine, "--end-to-end", "--output", tmp_path / "m.onnx")[0] == 0
        session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
        stated = session.get_modelmeta().custom_metadata_map
        for file in (COFFEE, many_coins[0], CAT):
            boxes, scores, labels = session.run(None, {"image": np.array(Image.open(file).convert("RGB"))})
            kept, (row,) = scores >= float(stated["threshold"]), cli("detect", file, "--model", mine, lines=True)[1]
            assert [json.loads(stated["classes"])[label] for label in labels[kept]] == [
                one["label"] for one in row["objects"]
            ]
            assert (iou(torch.tensor(boxes[kept])[:, None], corners(row["objects"])) > 0.85).any(1).all()
        assert session.run(None, {"image": np.zeros((1, 1, 3), np.uint8)})[0].shape[1] == 4


def test_mirror_images_are_told_apart_and_measured_on_unseen_images(monkeypatch):
    briefly(monkeypatch)
    shares = []
    adapted = adapt(labelled=list(map(arrows, range(7))), device="cpu", progress=lambda _, share: shares.append(share))
    assert shares == sorted(shares) and adapted.report.startswith("On 2 images that it had not fitted")
    assert adapted.model.config.training_summary["quality"]["classes"]["left"]["objects"] == 6
    detect, test = DetectorPipeline(adapted.model), arrows(99)
    for image, flipped in ((test["image"], False), (ImageOps.mirror(test["image"]), True)):
        boxes = torch.tensor(test["boxes"]).float()
        boxes = torch.stack([320 - boxes[:, 2], boxes[:, 1], 320 - boxes[:, 0], boxes[:, 3]], 1) if flipped else boxes
        assert_each_once(found := detect(image), boxes)
        nearest = iou(boxes[:, None], corners(found)).argmax(1)
        assert [found[n]["label"] == name for n, name in zip(nearest, test["labels"], strict=True)] == [not flipped] * 6


def test_a_recipe_trains_the_same_kind_of_model_and_can_start_from_one(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    words = ["--classes", "--train.0.augmentation.synthetic", "0", "--max_steps", "2", "--output_dir"]
    monkeypatch.setattr("modeling_pfrpn.training.classes.specimens.MOST_VIEWS", 8)
    for _ in range(2):
        config = train(load_recipe("configs/smoke.yaml", [*words, str(tmp_path / "a")])).model.config
        assert config.classes[:2] == ["coin", "cup"] and config.training_summary["quality"]["images"] >= 2
    found = pipeline("object-detection", model=str(tmp_path / "a"), device="cpu")(str(COINS), threshold=0.0)
    assert found and {one["label"] for one in found} <= set(config.classes)
    again = ["--model.config", "{}", "--model.start_from", str(tmp_path / "a"), *words[3:], str(tmp_path / "b")]
    assert not train(load_recipe("configs/smoke.yaml", again)).model.config.is_detector
    with pytest.raises(DataError, match="have no class"):
        load_recipe("configs/smoke.yaml", ["--classes"])


@pytest.mark.parametrize(
    ("support", "labelled", "message"),
    [
        (None, None, "give examples"),
        (None, [{"image": CAT, "complete": True}], "no boxes"),
        ([COIN, CUP], [COIN | {"labels": ["Coin"]}, CUP], "'coin', and the labelled images 'Coin'"),
        ([COIN], [CUP], "no class in common"),
        (ROOT / "tests/stored/1/support.safetensors", None, "holds no pixels"),
    ],
)
def test_bad_input_is_named_at_once(support, labelled, message, tmp_path):
    with pytest.raises(DataError, match=message):
        adapt(support, labelled, output=tmp_path / "mine")
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_image_is_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(COINS.read_bytes()[:4000])
    with pytest.raises(ImageError, match=r"cut\.jpg"):
        adapt(labelled=[COIN | {"image": tmp_path / "cut.jpg"}], output=tmp_path / "mine", device="cpu")
    assert [file.name for file in tmp_path.iterdir()] == ["cut.jpg"]


def test_an_image_in_both_sources_counts_once_and_saved_sets_serve():
    labels = read_labels([COIN, CUP], [COIN | {"boxes": ALL_COINS.tolist(), "labels": ["coin"] * 24}])
    assert [(len(record.boxes), record.complete) for record in labels.records] == [(1, False), (24, True)]
    stored = read_labels(ROOT / "tests/stored/2/support.safetensors", None)
    assert stored.class_ids == {"coin": 1, "cup": 2} and np.allclose(
        stored.records[0].boxes[:1], COIN["boxes"], atol=0.01
    )


def test_a_detectors_folder_is_replaced_whole_or_not_at_all(tmp_path):
    def write(text, stop=False, overwrite=False):
        with OutputDirectory(tmp_path / "mine", overwrite).claimed() as folder, folder.creating() as draft:
            draft.mkdir()
            (draft / "config.json").write_text(text)
            if stop:
                raise KeyboardInterrupt

    config, notes = tmp_path / "mine/config.json", tmp_path / "mine/notes.txt"
    write("first")
    notes.write_text("mine")
    (tmp_path / "mine").rename(tmp_path / ".mine.replaced")  # As a kill between the two renames leaves it.
    with pytest.raises(KeyboardInterrupt):
        write("second", stop=True)
    assert config.read_text() == "first" and [file.name for file in tmp_path.iterdir()] == ["mine"]
    write("third")
    assert (config.read_text(), notes.read_text()) == ("third", "mine")
    config.write_text("edited")
    with pytest.raises(DataError, match="--overwrite"):
        write("fourth")
    write("fifth", overwrite=True)
    shutil.copytree(IMAGES, tmp_path / "photos")
    with pytest.raises(DataError, match="other things"):
        OutputDirectory(tmp_path / "photos", overwrite=True).check()


def test_passes_cover_any_image_and_leave_no_size_unanswered():
    rng, scale = np.random.default_rng(0), Scale(512, [1.0, 2.5], [600, 600, 600], [0.03])
    for width, height in np.exp(rng.uniform(0, 8.5, (40, 2))).astype(int).tolist():
        passes = scale.first_passes(torch.tensor([width, height]).float())
        assert (passes[:, 4:6] % 16 == 0).all() and (passes[:, 4] * passes[:, 5] <= 512**2).all()
        assert passes[0, :4].tolist() == [0, 0, width, height] and passes[0, 6] < passes[1, 7] and passes[1, 6] == 0
        points = torch.tensor(rng.uniform(0, 1, (50, 1, 2)) * [width, height])
        assert ((points >= passes[1:, :2]) & (points <= passes[1:, 2:4])).all(2).any(1).all()


@pytest.mark.parametrize(("pass_seconds", "views"), [(0.05, 70), (0.45, 28), (9, 21)])
def test_the_views_follow_the_machines_speed(pass_seconds, views, monkeypatch):
    def planned(recipe, *_, **__):
        assert (recipe.train[0].cached_views, recipe.training["max_steps"]) == (views, 170)
        raise InterruptedError

    monkeypatch.setattr(adaptation.timeit, "repeat", lambda *_, **__: [pass_seconds] * 3)
    monkeypatch.setattr(adaptation, "trainer_for", planned)
    with pytest.raises(InterruptedError):
        adapt(labelled=list(map(arrows, range(5))), device="cpu")


def test_with_no_time_left_the_fewest_steps_still_give_a_detector(monkeypatch):
    briefly(monkeypatch, steps=170)
    monkeypatch.setattr(adaptation, "SECONDS", 0)
    model = adapt(labelled=[arrows(0), arrows(1)], device="cpu").model
    assert model.config.training_summary["settings"]["steps"] == adaptation.LEAST_STEPS
    assert_each_once(DetectorPipeline(model)(arrows(99)["image"]), torch.tensor(arrows(99)["boxes"]).float())
