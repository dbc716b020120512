"""Files as each released format wrote them. Never regenerate these: a new format adds its own."""

import json
import shutil

import pytest
import torch
from conftest import COINS, ROOT, corners
from transformers import pipeline

from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train

STORED = ROOT / "tests" / "stored" / "1"


def test_a_stored_model_gives_its_boxes():
    found = pipeline("object-proposal", model=str(STORED / "run/checkpoint-2"), device="cpu")(COINS, top_k=3)
    assert torch.allclose(corners(found), corners(json.loads((STORED / "boxes.json").read_text())), atol=0.05)


def test_a_stored_run_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    shutil.copytree(STORED / "run", tmp_path, dirs_exist_ok=True)
    trainer = train(load_recipe(STORED / "recipe.yaml", ["--output_dir", str(tmp_path)]))
    assert [entry["step"] for entry in trainer.state.log_history if "loss" in entry] == [1, 2, 3, 4]
    assert (
        trainer.state.log_history[0]
        == json.loads((STORED / "run/checkpoint-2/trainer_state.json").read_text())["log_history"][0]
    )


def test_a_stored_support_set_finds_its_class(detector):
    assert len(detector(COINS, support=STORED / "support.safetensors")) == pytest.approx(24, abs=2)
