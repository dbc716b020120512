import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time

import datasets
import numpy as np
import pyarrow.parquet
import pytest
import supervision
from conftest import BIN, CAT, COFFEE, COINS, IMAGES, LABELS, SUPPORT, TWO_PROCESSES, run
from PIL import Image
from pycocotools.coco import COCO

from modeling_pfrpn import ObjectProposalPipeline, Source
from modeling_pfrpn.labelling import destinations


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "my photos"
    for name, source in {"a/1.jpg": COINS, "b/1.jpg": COFFEE, "1.jpg": CAT}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
    exif = Image.Exif()
    exif[274] = 6
    Image.open(COINS).save(folder / "1.PNG", exif=exif)
    return folder


@pytest.fixture
def worked_on(monkeypatch):
    paths, forward = [], ObjectProposalPipeline._forward
    monkeypatch.setattr(
        ObjectProposalPipeline,
        "_forward",
        lambda self, images, **options: paths.extend(one.path for one in images) or forward(self, images, **options),
    )
    return paths


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_help_imports_nothing_heavy():
    imported = run(sys.executable, "-X", "importtime", "-m", "pfrpn", "--help").stderr
    assert "argparse" in imported and "torch" not in imported and "numpy" not in imported


def test_only_data_is_printed_and_no_network_is_needed(proposer, detector):
    for words in (["propose"], ["detect", "--support", SUPPORT]):
        done = run(BIN / "pfrpn", *words, COINS, env={"HF_ENDPOINT": "http://127.0.0.1:9", "HF_HUB_OFFLINE": "0"})
        assert json.loads(done.stdout)["objects"] and re.fullmatch(r"pfrpn: 1 image, \d+ boxes .*\n", done.stderr)


@pytest.mark.parametrize(
    "words",
    [["gone.jpg"], [LABELS], [COINS, "--model", "./gone"], [COINS, "--output", "a.txt"], [COINS, "--device", "tpu"]],
)
def test_a_mistake_is_one_line(cli, words):
    status, out, error = cli("propose", *words)
    assert (status, out, len(error.splitlines())) == (1, "", 1) and str(words[-1]).removeprefix("./") in error


def test_an_unreachable_model_is_one_line():
    done = run(BIN / "pfrpn", "propose", COINS, "--model", "no/such", check=False, env={"HF_HUB_OFFLINE": "1"})
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1) and "no/such" in done.stderr


def test_other_libraries_read_the_outputs(photos, tiny, tmp_path, cli):
    coco, yolo = tmp_path / "out.json", tmp_path / "yolo"
    assert (
        cli(
            "propose",
            photos,
            "--model",
            tiny,
            "--top-k",
            3,
            "--threshold",
            0,
            "--output",
            coco,
            "--yolo",
            yolo,
            "--crops",
            tmp_path / "crops",
            "--draw",
            tmp_path / "drawn",
        )[0]
        == 0
    )
    assert [image["file_name"] for image in COCO(coco).dataset["images"]] == ["1.PNG", "1.jpg", "a/1.jpg", "b/1.jpg"]
    assert COCO(coco).imgs[1]["width"] == 303
    readings = [
        [found.xyxy for found in supervision.DetectionDataset.from_coco(str(photos), str(coco)).annotations.values()],
        [
            found.xyxy
            for found in supervision.DetectionDataset.from_yolo(
                str(yolo / "images"), str(yolo / "labels"), str(yolo / "data.yaml")
            ).annotations.values()
        ],
        *([record.checked().boxes for record in Source(path).records()] for path in (coco, yolo)),
    ]
    for boxes in readings:
        assert (
            np.allclose(np.sort(np.concatenate(boxes), 0), np.sort(np.concatenate(readings[0]), 0), atol=0.01)
            and len(boxes) == 4
        )
    assert (len(list(tmp_path.glob("crops/object/*.png"))), len(list(tmp_path.glob("drawn/*.jpg")))) == (12, 4)


@pytest.mark.parametrize("option", ["--draw", "--crops", "--yolo"])
def test_writing_into_the_input_folder_harms_nothing_and_repeats(option, photos, tiny, cli):
    before, words = (
        contents(photos),
        ["propose", photos, "--model", tiny, "--top-k", 2, "--threshold", 0, option, photos],
    )
    assert cli(*words)[0] == 0
    first = contents(photos)
    assert cli(*words)[0] == 0 and before.items() < first.items() and contents(photos) == first


def test_annotations_are_never_replaced(tmp_path, tiny, cli):
    shutil.copytree(SUPPORT.parent, tmp_path, dirs_exist_ok=True)
    os.symlink(tmp_path / "support.json", tmp_path / "link.json")
    before = contents(tmp_path)
    for name in ("support.json", "link.json", "labels.json", "pictures/coins.jpg"):
        assert (
            cli("detect", tmp_path / "pictures", "--support", tmp_path / "support.json", "--output", tmp_path / name)[0]
            == 1
        )
    assert contents(tmp_path) == before


def test_a_damaged_file_is_named_and_only_it_is_tried_again(photos, tiny, tmp_path, cli, worked_on):
    (photos / "0.jpg").write_bytes(COINS.read_bytes()[:2000]), (photos / "clip.mov").write_bytes(b"video")
    words = ["propose", photos, "--model", tiny, "--output", tmp_path / "out.jsonl"]
    status, _, error = cli(*words)
    assert (
        status == 1
        and "0.jpg" in error
        and "clip.mov: videos" in error
        and len((tmp_path / "out.jsonl").read_text().splitlines()) == 4
    )
    worked_on.clear(), cli(*words, "--top-k", 5)
    assert len(worked_on) == 4
    worked_on.clear(), shutil.copy(CAT, photos / "0.jpg"), (photos / "clip.mov").unlink()
    assert cli(*words)[0] == 0 and worked_on == [str(photos / "0.jpg")]
    assert sorted(path.name for path in tmp_path.iterdir()) == [".out.jsonl.pfrpn", "my photos", "out.jsonl"]


def test_a_full_disk_leaves_no_half_file_and_keeps_the_work(photos, tiny, tmp_path, cli, worked_on, monkeypatch):
    def fill_up(file, *_, **__):
        file.write("{")
        raise OSError(28, "No space left on device")

    words = ["propose", photos, "--model", tiny, "--output", tmp_path / "out.json"]
    with monkeypatch.context() as patch:
        patch.setattr(destinations, "write_coco", fill_up)
        assert cli(*words)[0] == 1 and not (tmp_path / "out.json").exists()
    assert cli(*words)[0] == 0 and len(worked_on) == len(COCO(tmp_path / "out.json").imgs) == 4


def finished(journal):
    try:
        return (
            sqlite3.connect(f"file:{journal}?mode=ro", uri=True).execute("SELECT count(*) FROM results").fetchone()[0]
        )
    except sqlite3.OperationalError:
        return 0


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_job_carries_on(stop, tiny, tmp_path, cli, worked_on):
    for number in range(80):
        shutil.copy(COINS, tmp_path / f"{number}.jpg")
    words = ["propose", tmp_path, "--model", tiny, "--output", tmp_path / "out.jsonl"]
    with subprocess.Popen(
        [BIN / "pfrpn", *words], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as job:
        while finished(tmp_path / ".out.jsonl.progress/0.sqlite") < 5 and job.poll() is None:
            time.sleep(0.01)
        job.send_signal(stop)
    assert job.returncode != 0 and not (tmp_path / "out.jsonl").exists()
    assert cli(*words)[0] == 0 and 0 < len(worked_on) <= 75
    assert (tmp_path / "out.jsonl").read_text() == cli(*words[:-2])[1]


def test_two_processes_write_what_one_does(photos, tiny, tmp_path):
    words = [BIN / "pfrpn", "propose", photos, "--model", tiny, "--output"]
    run(*words, tmp_path / "one.json", env={"OMP_NUM_THREADS": "1"})
    run(*TWO_PROCESSES, "-m", "pfrpn", *words[1:], tmp_path / "two.json")
    assert (tmp_path / "one.json").read_text() == (tmp_path / "two.json").read_text()


@pytest.mark.parametrize(("method", "source", "given"), [("objects", IMAGES, False), ("segments", LABELS, True)])
def test_pseudo_labels_are_marked_and_readable(method, source, given, tmp_path, cli):
    assert cli("pseudo-label", source, "--method", method, "--output", tmp_path / "out.parquet")[0] == 0
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    marks = {mark for row in table["objects"].to_pylist() for mark in row["model_labelled"]}
    assert marks == {True, not given} and method.encode() in table.schema.metadata[b"model_labelled_by"]
    assert max(len(record.open()[1].boxes) for record in Source(tmp_path / "out.parquet").records()) >= 20
    assert cli("pseudo-label", tmp_path, "--output", tmp_path / "out.parquet")[0] == 1


def test_pseudo_labelling_classification_data_carries_on(tiny, tmp_path, cli, worked_on, monkeypatch):
    rows = datasets.Dataset.from_list([{"image": Image.open(path).copy(), "label": 7} for path in (CAT, COINS)])
    rows.to_parquet(tmp_path / "in.parquet")
    words = ["pseudo-label", tmp_path / "in.parquet", "--model", tiny, "--output", tmp_path / "out.parquet"]
    with monkeypatch.context() as patch:
        patch.setattr(pyarrow.parquet, "ParquetWriter", lambda *_: open(tmp_path / "no/room"))  # noqa: SIM115
        assert cli(*words)[0] == 1
    assert cli(*words)[0] == 0 and len(worked_on) == pyarrow.parquet.read_table(tmp_path / "out.parquet").num_rows == 2


def test_explain_draws_each_step(tiny, tmp_path, cli):
    assert cli("explain", COINS, "--model", tiny, "--output", tmp_path / "a.png")[0] == 0
    assert Image.open(tmp_path / "a.png").size == (3 * 320, 2 * (252 + 24))
