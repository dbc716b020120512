import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import pipeline

from modeling_pfrpn import PFRPNConfig, PFRPNForObjectDetection, Source
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import build_model
from pfrpn.__main__ import main

ROOT = Path(__file__).parent.parent
IMAGES = ROOT / "examples" / "pictures"
COINS, COFFEE, CAT = (IMAGES / f"{name}.jpg" for name in ("coins", "coffee", "chelsea"))
LABELS, SUPPORT = ROOT / "examples" / "labels.json", ROOT / "examples" / "support.json"
COIN = {"image": COINS, "boxes": [[132, 28, 179, 74]], "labels": ["coin"]}
CUP = {"image": COFFEE, "boxes": [[170, 15, 412, 305]], "labels": ["cup"]}
ALL_COINS = torch.tensor(next(Source(LABELS).records()).checked().boxes).float()
BIN = Path(sys.executable).parent
TWO_PROCESSES = [
    BIN / "accelerate",
    "launch",
    "--config_file",
    ROOT / "configs/accelerate/cpu2.yaml",
    "--main_process_port",
    29641 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]),
]

BACKBONES = {
    "swin": {
        "model_type": "swin",
        "embed_dim": 8,
        "depths": [2, 2, 2, 2],
        "num_heads": [1, 1, 2, 2],
        "window_size": 4,
        "drop_path_rate": 0.0,
        "out_indices": [2, 3, 4],
    },
    "resnet": {
        "model_type": "resnet",
        "embedding_size": 8,
        "hidden_sizes": [8, 16, 16, 32],
        "depths": [1, 1, 1, 1],
        "out_indices": [2, 3, 4],
    },
    "dinov2": {
        "model_type": "dinov2",
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "out_indices": [1, 2],
    },
}
SMALL = {
    "d_model": 64,
    "num_queries": 20,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
}
DESIGNS = {
    "release": {"backbone": "swin", "adapter_layers": 1, "pool_position_rows": 2000},
    "paper": {"backbone": "resnet", "formulation": "paper"},
    "dense": {"backbone": "dinov2", "formulation": "paper", "dense": True, "num_training_queries": 20},
    "detail": {"backbone": "dinov2", "formulation": "paper", "dense": True, "detail": True, "num_training_queries": 20},
}


def small_model(design, **changes):
    """A small model in which no weight is left at zero, so that every path matters."""
    settings = SMALL | DESIGNS[design] | changes
    torch.manual_seed(0)
    model = PFRPNForObjectDetection(PFRPNConfig(backbone_config=dict(BACKBONES[settings.pop("backbone")]), **settings))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.03 * torch.randn_like(parameter)
    return model.eval()


def corners(results):
    return torch.tensor([list(result["box"].values()) for result in results]).view(-1, 4)


def assert_each_once(results, gt_boxes, least_iou=0.7):
    overlap = iou(gt_boxes[:, None], corners(results))
    assert ((overlap > least_iou).sum(1) == 1).float().mean() > 0.95 and len(results) <= 1.05 * len(gt_boxes) + 2


def run(*command, check=True, env=None, cwd=ROOT):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, cwd=cwd, env=os.environ | (env or {})
    )
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("PFRPN_REFERENCE_DATA", ROOT.parent / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("needs the reference outputs and data sets, which are not part of the repository")
    return folder


@pytest.fixture(scope="session")
def proposer():
    return pipeline("object-proposal", device="cpu")


@pytest.fixture(scope="session")
def exact():
    """The proposer in float32, whatever the processor."""
    return pipeline("object-proposal", device="cpu", dtype=torch.float32)


@pytest.fixture(scope="session")
def detector():
    return pipeline("few-shot-object-detection", device="cpu")


@pytest.fixture(scope="session")
def many_coins(tmp_path_factory):
    """A file with 144 coins, and their boxes."""
    file = tmp_path_factory.mktemp("coins") / "many.png"
    Image.fromarray(np.tile(np.asarray(Image.open(COINS)), (2, 3, 1))).save(file)
    return file, torch.cat([ALL_COINS + torch.tensor([384 * x, 303 * y] * 2) for x in range(3) for y in range(2)])


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a random model that runs in milliseconds."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    build_model(load_recipe(ROOT / "configs/smoke.yaml").model)[0].save_pretrained(folder)
    return folder


@pytest.fixture
def cli(capsys):
    """Run the command in this process: its exit status, its output parsed as JSON lines on request, its errors."""

    def call(*words, lines=False):
        capsys.readouterr()
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()] if lines else out, err

    return call
