"""Pushing, loading and streaming through the real clients, against a stand-in on loopback."""

import io
import json
import sys

import datasets
import numpy as np
from conftest import COFFEE, run
from PIL import Image
from stand_in_hub import serving
from transformers import pipeline

PUSH = """
import sys, modeling_pfrpn
from transformers import pipeline
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train
proposer = pipeline("object-proposal", model=sys.argv[1])
proposer.push_to_hub("me/pipeline")
proposer.model.push_to_hub("me/model")
words = ["--output_dir", sys.argv[2], "--max_steps=4", "--push_to_hub"]
words += ["--hub_model_id=me/trainer"]
train(load_recipe("configs/smoke.yaml", words))
for name in ("pipeline", "model", "trainer"):
    assert pipeline("object-proposal", model=f"me/{name}")(sys.argv[3])
"""
LOAD_WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["modeling_pfrpn"] = None
from transformers import pipeline
print(json.dumps(pipeline("object-proposal", model="me/model", trust_remote_code=True)(sys.argv[1])))
"""
STREAM = """
from modeling_pfrpn import Source
print(next(Source("me/data", box_format="xyxy").records()).open()[1].boxes.tolist())
"""


def client(hub, tmp_path, program, *words):
    env = {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_TOKEN": "hf_test",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "NO_PROXY": "127.0.0.1",
    }
    return run(sys.executable, "-c", program, *words, env=env).stdout


def test_pushed_repositories_are_complete(tiny, tmp_path):
    with serving({}) as hub:
        client(hub, tmp_path, PUSH, tiny, tmp_path / "run", COFFEE)
        remote = json.loads(client(hub, tmp_path, LOAD_WITHOUT_THE_PACKAGE, COFFEE))
    assert remote == pipeline("object-proposal", model=tiny, device="cpu")(COFFEE)
    assert len(hub.repositories) == 3
    for files in hub.repositories.values():
        assert {
            "model.safetensors",
            "config.json",
            "preprocessor_config.json",
            "README.md",
            "modeling_pfrpn.py",
        } <= files.keys()
        assert b"backbone.embeddings" in files["model.safetensors"]
        assert not [name for name, content in files.items() if b"hf_test" in content or name.endswith(".bin")]
        assert str(tmp_path).encode() not in files["README.md"] + files["config.json"]
    card = hub.repositories["me/trainer"]["README.md"].decode()
    assert "AR100" in card and "labels.json" in card and "learning_rate" in card


def test_a_hub_data_set_is_streamed_not_downloaded(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 120, 120, 3), np.uint8)
    shard = io.BytesIO()
    datasets.Dataset.from_list(
        [{"image": Image.fromarray(one), "objects": {"bbox": [[5, 5, 110, 110]]}} for one in noise]
    ).to_parquet(shard)
    with serving({"me/data": {f"train-{number:05}-of-00020.parquet": shard.getvalue() for number in range(20)}}) as hub:
        assert client(hub, tmp_path, STREAM).strip() == "[[5.0, 5.0, 110.0, 110.0]]"
    assert 0 < hub.bytes_served < 6 * len(shard.getvalue())
