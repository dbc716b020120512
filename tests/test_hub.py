"""Pushing, loading and streaming through the real clients, against a stand-in on loopback."""

import io
import json
import socket
import sys
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet
import pytest
from conftest import BIN, COFFEE, run
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from stand_in_hub import serving
from transformers import pipeline

from modeling_pfrpn import PFRPNForObjectDetection, PFRPNImageProcessor, Source

PUSH = """
import sys, modeling_pfrpn
from transformers import pipeline
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train
proposer = pipeline("object-proposal", model=sys.argv[1])
proposer.push_to_hub("me/pipeline")
proposer.model.push_to_hub("me/model")
proposer.model.save_pretrained(sys.argv[2] + "-saved", push_to_hub=True, repo_id="me/saved")
proposer.model.push_to_hub("me/edited")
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
proposer = pipeline("object-proposal", model=sys.argv[2], trust_remote_code=True)
print(json.dumps(proposer(sys.argv[1])))
proposer.save_pretrained(sys.argv[3])
"""
PSEUDO_LABEL = """
import sys
from pfrpn.__main__ import main
models = ["--model", sys.argv[2], "--segmenter", sys.argv[3]]
assert main(["pseudo-label", sys.argv[1], *models, "--output", sys.argv[4]]) == 0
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
    edited = {"README.md": b"My words.", "preprocessor_config.json": b'{"size": {"height": 64, "width": 64}}'}
    expected = pipeline("object-proposal", model=tiny, device="cpu")(COFFEE)
    with serving({"me/edited": dict(edited)}) as hub:
        client(hub, tmp_path, PUSH, tiny, tmp_path / "run", COFFEE)
        # The second is a local folder, and what the first saved.
        for name, copy in (("me/saved", "first"), (tmp_path / "first", "second")):
            assert (
                json.loads(client(hub, tmp_path, LOAD_WITHOUT_THE_PACKAGE, COFFEE, name, tmp_path / copy)) == expected
            )
    assert edited.items() < hub.repositories.pop("me/edited").items() and len(hub.repositories) == 4
    for name, files in hub.repositories.items():
        assert f'model="{name}"'.encode() in files["README.md"] and b"license: " in files["README.md"]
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


def test_saving_keeps_a_processor_and_a_card_that_are_the_users(tiny, tmp_path):
    def saved_size(folder):
        model.save_pretrained(folder)
        return PFRPNImageProcessor.from_pretrained(folder).size["height"]

    model, own = PFRPNForObjectDetection.from_pretrained(tiny), PFRPNImageProcessor({"height": 64, "width": 64})
    own.save_pretrained(tmp_path / "before"), saved_size(tmp_path / "after"), own.save_pretrained(tmp_path / "after")
    card = tmp_path / "after/README.md"
    card.write_text(text := card.read_text().replace("finds", "counts"))
    assert [saved_size(tmp_path / name) for name in ("before", "after", "plain")] == [64, 64, 128]
    model.config.preprocessing["size"], model.config.license = {"height": 96, "width": 96}, "mit"
    assert [saved_size(tmp_path / name) for name in ("after", "plain")] == [64, 96]
    assert card.read_text() == text and 'license: "mit"' in (tmp_path / "plain/README.md").read_text()
    assert len({file.stat().st_mode for file in (tmp_path / "plain").iterdir()}) == 1


@pytest.mark.parametrize("words", [[], ["--model", "me/model"]])
def test_with_no_network_and_no_cache_a_command_says_so_without_retrying(words, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1", "HF_HUB_VERBOSITY": "warning"}
        done = run(BIN / "pfrpn", "propose", COFFEE, *words, check=False, env=env)
    assert done.returncode == 1 and "Hub cannot be reached" in done.stderr and len(done.stderr.splitlines()) == 1


def test_loading_in_python_prints_nothing(detector):
    program = "import modeling_pfrpn, transformers; transformers.pipeline('few-shot-object-detection')"
    done = run(
        "env", "-u", "TRANSFORMERS_VERBOSITY", "-u", "HF_HUB_DISABLE_PROGRESS_BARS", sys.executable, "-c", program
    )
    assert done.stdout + done.stderr == ""


def test_rows_that_point_to_the_hub_are_labelled(tiny, detector, tmp_path):
    rows = [{"image": {"bytes": None, "path": "hf://datasets/me/data/coffee.jpg"}}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "in.parquet")
    segmenter = Path(try_to_load_from_cache(detector.networks.segmenter.model.name_or_path, "config.json")).parent
    with serving({"me/data": {"coffee.jpg": COFFEE.read_bytes()}}) as hub:
        client(hub, tmp_path, PSEUDO_LABEL, tmp_path / "in.parquet", tiny, segmenter, tmp_path / "out.parquet")
    assert [record.open()[0].size_wh for record in Source(str(tmp_path / "out.parquet")).records()] == [(600, 400)]


def test_a_hub_data_set_is_streamed_not_downloaded(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (20, 120, 120, 3), np.uint8)
    shard = io.BytesIO()
    datasets.Dataset.from_list(
        [{"image": Image.fromarray(one), "objects": {"bbox": [[5, 5, 110, 110]]}} for one in noise]
    ).to_parquet(shard)
    with serving({"me/data": {f"train-{number:05}-of-00020.parquet": shard.getvalue() for number in range(20)}}) as hub:
        assert client(hub, tmp_path, STREAM).strip() == "[[5.0, 5.0, 110.0, 110.0]]"
    assert 0 < hub.bytes_served < 6 * len(shard.getvalue())
