"""The wheel, away from the checkout, and the Space that is made from it."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import tomllib
import urllib.request
import zipfile

import pytest
from conftest import BIN, LABELS, ROOT, run
from huggingface_hub import SpaceCard
from packaging.specifiers import SpecifierSet

from modeling_pfrpn.training.length import with_steps
from modeling_pfrpn.training.recipe import load_recipe

SPACE = ROOT / "examples/space"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
pytestmark = pytest.mark.xdist_group("wheel")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which the wheel's files come before the checkout's."""
    folder = tmp_path_factory.mktemp("wheel")
    run(BIN / "hatchling", "build", "--target", "wheel", "--directory", folder)
    zipfile.ZipFile(next(folder.glob("pfrpn-*.whl"))).extractall(folder / "site")
    return {"PYTHONPATH": str(folder / "site")}


def test_the_wheel_fine_tunes_by_a_recipes_name(installed, tmp_path):
    code = "from modeling_pfrpn.training.recipe import *; print(built_in_recipes()['paper/authors'])"
    assert run(sys.executable, "-c", code, cwd=tmp_path, env=installed).stdout.startswith(installed["PYTHONPATH"])
    words = ["train", "finetune", "--train.0.path", LABELS, "--output_dir", "mine", "--num_train_epochs=2"]
    lines = run(BIN / "accelerate", "launch", "-m", "pfrpn", *words, cwd=tmp_path, env=installed).stdout.splitlines()
    assert re.match(r"Recall on \d training images", lines[-5]) and (tmp_path / "mine/model.safetensors").exists()
    (first, before), (second, after) = (
        (cells[1].strip(), float(cells[3])) for cells in (x.split("|") for x in lines[-2:])
    )
    assert (first, second) == ("before", "after") and min(before, after) > 60


@pytest.mark.parametrize(("images", "processes", "steps"), [(4, 1, 28), (200, 1, 198), (200, 2, 99), (10000, 1, 5000)])
def test_the_steps_suit_the_data(images, processes, steps, tmp_path):
    listed = [{"id": number, "file_name": f"{number}.jpg"} for number in range(images)]
    (tmp_path / "a.json").write_text(json.dumps({"images": listed, "annotations": []}))
    recipe = load_recipe("finetune", ["--train.0.path", str(tmp_path / "a.json")])
    assert with_steps(recipe, processes).training["max_steps"] == steps


def test_an_unknown_recipe_names_the_known(cli):
    status, _, errors = cli("train", "fine-tune")
    assert status == 1 and "finetune, paper/authors" in errors and "credits" not in errors


def test_the_space_starts(installed, tmp_path):
    card, dockerfile = SpaceCard.load(SPACE / "README.md").data, (SPACE / "Dockerfile").read_text()
    assert re.search(r"FROM python:([\d.]+)", dockerfile)[1] in SpecifierSet(PROJECT["requires-python"])
    assert re.search(r"\.whl\)\[(\w+)\]", dockerfile)[1] in PROJECT["optional-dependencies"]
    command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    assert card.sdk == "docker" and command[-4:] == ["--host", "0.0.0.0", "--port", str(card.app_port)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [shutil.which(command[0], path=BIN), *command[1:-3], "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | installed, stderr=subprocess.PIPE) as server:
        try:
            assert any(line.startswith(b"Open ") for line in server.stderr)
            time.sleep(0.5)
            page = urllib.request.urlopen(f"http://127.0.0.1:{port}/").read().decode()
            files = re.findall(r'(?:src|href)="/?(static/[^"]+)', page)
            assert files and all(urllib.request.urlopen(f"http://127.0.0.1:{port}/{file}").read() for file in files)
        finally:
            server.kill()
