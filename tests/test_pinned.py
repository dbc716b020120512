"""Results must not move unless a change means them to. `pins.py` says what is stored."""

import subprocess
import tarfile
from io import BytesIO

import pins
import pytest
import torch
from conftest import DESIGNS, ROOT
from safetensors.torch import load_file
from transformers import pipeline


@pytest.mark.parametrize("design", DESIGNS)
def test_weights_outputs_losses_and_gradients(design):
    found, expected = pins.of_design(design), load_file(pins.FOLDER / f"{design}.safetensors")
    torch.testing.assert_close(found.pop("initial_scales"), expected.pop("initial_scales"), rtol=0.1, atol=0)
    gradients, stored = found.pop("gradients"), expected.pop("gradients")
    assert ((gradients - stored).abs() <= 5e-3 * stored[:, :1] + 1e-4).all()
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def assert_same_boxes(proposer, name):
    for image, expected in load_file(pins.FOLDER / f"{name}.safetensors").items():
        found = pins.of_proposer(proposer)[image]
        # Boxes whose scores tie to a rounding error may change places.
        assert torch.cdist(expected[:8], found, torch.inf).amin(1).max() < 0.02
        torch.testing.assert_close(found[:, 4], expected[:, 4], rtol=0, atol=1e-3)


def test_the_default_model(exact):
    assert_same_boxes(exact, "default")


def test_the_default_model_of_release_0_1_0(tmp_path):
    archive = subprocess.run(["git", "archive", "39e6247:modeling_pfrpn/weights"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    assert_same_boxes(pipeline("object-proposal", model=tmp_path, device="cpu"), "default-0.1.0")
