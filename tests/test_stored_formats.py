"""Files as each released format wrote them. Never regenerate these: a new format adds its own."""

import json
import shutil
import sys

import pytest
import torch
from conftest import COINS, IMAGES, ROOT, corners, run
from transformers import pipeline

from modeling_pfrpn import SupportSet
from modeling_pfrpn.common.written import FOLDER_LIST, WrittenFiles
from modeling_pfrpn.labelling.project.project import Box, Project
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train

STORED = ROOT / "tests" / "stored"
EACH_VERSION = pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda folder: folder.name)


@EACH_VERSION
def test_a_stored_model_gives_its_boxes(stored):
    found = pipeline("object-proposal", model=str(stored / "run/checkpoint-2"), device="cpu")(COINS, top_k=3)
    assert torch.allclose(corners(found), corners(json.loads((stored / "boxes.json").read_text())), atol=0.05)


@EACH_VERSION
def test_a_stored_run_resumes(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copytree(stored / "run", tmp_path, dirs_exist_ok=True)
    trainer = train(load_recipe(stored / "recipe.yaml", ["--output_dir", str(tmp_path)]))
    assert [entry["step"] for entry in trainer.state.log_history if "loss" in entry] == [1, 2, 3, 4]
    assert (
        trainer.state.log_history[0]
        == json.loads((stored / "run/checkpoint-2/trainer_state.json").read_text())["log_history"][0]
    )


@EACH_VERSION
def test_a_stored_support_set_finds_its_class(stored, detector):
    assert len(detector(COINS, support=stored / "support.safetensors")) == pytest.approx(24, abs=2)


def test_stored_class_ids_and_checksums_are_read():
    assert SupportSet.load(STORED / "2/support.safetensors").class_ids == {"coin": 1, "cup": 2}
    written = WrittenFiles(STORED / "2/written" / FOLDER_LIST)
    assert [written.is_ours(STORED / "2/written" / name) for name in ("kept.txt", "edited.txt")] == [True, False]


def test_a_stored_detector_gives_its_boxes():
    found = pipeline("object-detection", model=str(STORED / "2/detector"), device="cpu")(str(COINS), threshold=0.0)[:3]
    expected = json.loads((STORED / "2/detections.json").read_text())
    assert [one["label"] for one in found] == [one["label"] for one in expected]
    assert [one["score"] for one in found] == pytest.approx([one["score"] for one in expected], rel=1e-3)
    assert torch.allclose(corners(found), corners(expected), atol=1)


def test_the_stock_pipeline_asks_nothing_and_complains_of_nothing():
    script = "import sys, modeling_pfrpn, transformers; transformers.pipeline('object-detection', sys.argv[1])"
    done = run(sys.executable, "-c", script, STORED / "2/detector")
    assert done.stdout == "" and "not supported" not in done.stderr


def test_a_stored_project_opens_whole(tmp_path):
    folder = shutil.copytree(IMAGES, tmp_path / "project")
    shutil.copy(STORED / "2/pfrpn-labels.json", folder)
    labels = (project := Project(folder)).labels
    assert (labels.classes, labels.class_now(2), labels.detector) == ({1: "coin", 3: "cup"}, 3, {"coin": 1})
    assert project.names == ["chelsea.jpg", "coffee.jpg", "coins.jpg"] and labels.images["chelsea.jpg"].complete
    assert labels.images["coffee.jpg"].boxes == (Box((170, 15, 412, 305), 3, "corrected", 1),)
    assert labels.images["coffee.jpg"].rejected == ((0, 0, 60, 50),)
