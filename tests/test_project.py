import io
import json
import random
import shutil
import signal
import subprocess
import sys

import pytest
from conftest import COFFEE, COINS, IMAGES, LABELS

from modeling_pfrpn import Source
from modeling_pfrpn.common.errors import DataError, ImageError
from modeling_pfrpn.fewshot.examples import read_support
from modeling_pfrpn.labelling.project.labels import Box
from modeling_pfrpn.labelling.project.project import Conflict, Project
from modeling_pfrpn.training.augmentation.views import Targets

CUP = (170, 15, 412, 305)


@pytest.fixture
def project(tmp_path):
    return Project(shutil.copytree(IMAGES, tmp_path / "project"))


def edit(project, name, boxes, rejected=(), complete=False, author="a"):
    return project.edit(author, name, project.labels.images[name].revision, boxes, rejected, complete)


def content(labels):
    return labels.classes, labels.images


def test_other_commands_read_what_is_finished_unfinished_and_unwanted(project, cli):
    cup = project.add_class("a", "cup")
    edit(project, "coffee.jpg", [Box(CUP, cup)], rejected=[(0, 0, 60, 50), (175, 20, 400, 300)])
    edit(project, "chelsea.jpg", [], complete=True)
    for given in ((project.root, None), (None, project.file)):
        images = read_support(*given).images
        assert [(one.labels, one.complete) for one in images] == [([], True), (["cup", "__background__"], False)]
    _, coffee = Source(project.root).records()
    assert Targets.of(coffee.with_negatives().checked()).weights.tolist() == [1, -1, 0]
    assert "no labelled boxes" in cli("evaluate", project.root)[2]


def test_examples_are_the_last_edited_images_and_lack_no_class(project):
    cup, coin = (project.add_class("a", name) for name in ("cup", "coin"))
    edit(project, "coins.jpg", [Box((1, 1, 50, 50), coin)])
    edit(project, "chelsea.jpg", [Box((1, 1, 50, 50), cup)])
    edit(project, "coffee.jpg", [Box(CUP, cup)])
    edit(project, "astronaut.jpg", [Box(CUP, cup, crowd=True)])
    assert project.labels.examples(project.names, 1) == ["coffee.jpg", "coins.jpg"]


def test_any_edits_are_saved_and_can_all_be_undone(project):
    rng, states = random.Random(0), []
    for _ in range(60):
        labels, name = project.labels, rng.choice(project.names)
        names = list(labels.class_ids)
        if not names or rng.random() < 0.2:
            project.add_class("a", f"class {labels.edits}")
        elif rng.random() < 0.2:
            project.rename_class("a", rng.choice(names), rng.choice([*names, f"new {labels.edits}"]))
        else:
            x, kept = rng.uniform(0, 200), [box for box in labels.images[name].boxes if rng.random() < 0.8]
            new = Box((x, x / 3, x + 40.123, 200), rng.choice(list(labels.classes)))
            saved = edit(project, name, [*kept, new], [(1, 2, x + 5, 9)], rng.random() < 0.5)
            assert saved.boxes[:-1] == tuple(kept) and saved.boxes[-1].id == labels.last_box_id + 1
        states.append(content(labels))
        assert Project(project.root).labels == project.labels
    for state in reversed(states):
        project.undo("a")
        assert content(project.labels) == state
    assert project.add_class("a", "late") > max(max(classes, default=0) for classes, _ in states)


def test_no_author_undoes_anothers_work(project):
    cup, stale = project.add_class("a", "cup"), project.labels.images["coffee.jpg"].revision
    edit(project, "coffee.jpg", [Box(CUP, cup)])
    edit(project, "coins.jpg", [Box((1, 1, 50, 50), cup)], author="b")
    with pytest.raises(Conflict):
        project.edit("b", "coffee.jpg", stale, [], [], True)
    assert project.undo("a") == "coffee.jpg"
    with pytest.raises(Conflict):
        project.undo("a")
    assert project.labels.counts == {cup: 1} and project.labels.classes == {cup: "cup"}


def test_a_change_from_outside_is_not_overwritten(project):
    cup = project.add_class("a", "cup")
    edit(Project(project.root), "coins.jpg", [Box((1, 1, 50, 50), cup)])
    edit(project, "coffee.jpg", [Box(CUP, cup)])
    assert Project(project.root).labels.counts == {cup: 2}


def test_another_tools_labels_are_opened_and_left_as_they_are(tmp_path):
    for split, image, line in (("train", COFFEE, "1 0.5 0.5 0.2 0.2"), ("val", COINS, "0 0.5 0.5 0.5 0.5")):
        for kind in ("images", "labels"):
            (tmp_path / kind / split).mkdir(parents=True)
        shutil.copy(image, tmp_path / "images" / split / "a.jpg")
        (tmp_path / "labels" / split / "a.txt").write_text(line)
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [coin, cup]")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    project = Project(tmp_path)
    assert [project.labels.results(name)[0]["label"] for name in project.names] == ["cup", "coin"]
    edit(project, "images/train/a.jpg", [])
    for split, labels in ((None, []), ("val", ["coin"])):
        assert [record.labels for record in Source(tmp_path, split=split).records()] == [labels]
    assert before == {file: file.read_bytes() for file in before}


def test_a_models_boxes_come_as_suggestions(project):
    coco = json.loads(LABELS.read_text())
    coco["annotations"][0]["score"] = 0.6
    for image in coco["images"]:
        image["file_name"] = image["file_name"].rpartition("/")[2]
    (project.root / "found.json").write_text(json.dumps(coco))
    opened = Project(project.root)
    assert opened.labels.counts.total() == len(coco["annotations"]) - 1
    assert [one["score"] for found in opened.imported_suggestions.values() for one in found] == [0.6]
    (project.root / "other.json").write_text(json.dumps(coco))
    assert "--labels" in Project(project.root).notices[0]
    assert Project(project.root, project.root / "other.json").labels == opened.labels


def test_the_labels_of_an_image_that_is_away_wait_for_it(project, tmp_path):
    cup = project.add_class("a", "cup")
    edit(project, "coffee.jpg", [Box(CUP, cup)])
    (project.root / "coffee.jpg").rename(tmp_path / "away.jpg")
    edit(Project(project.root), "coins.jpg", [], complete=True)
    assert len([record.checked() for record in Source(project.root).records()]) == 1
    (tmp_path / "away.jpg").rename(project.root / "coffee.jpg")
    assert Project(project.root).labels.images["coffee.jpg"].boxes[0].box == CUP


@pytest.mark.parametrize(("name", "stored"), [("COFFEE.jpg", "COFFEE (2).jpg"), ("../../.up.jpg", "_up.jpg")])
def test_an_upload_stays_inside_and_replaces_nothing(project, name, stored):
    assert project.add_image(name, io.BytesIO(COINS.read_bytes())) == stored
    with pytest.raises(ImageError, match=r"^broken\.jpg: "):
        project.add_image("broken.jpg", io.BytesIO(COINS.read_bytes()[:3000]))
    assert {file.name for file in project.root.iterdir()} == {stored, *(file.name for file in IMAGES.iterdir())}


@pytest.mark.parametrize("box", [(5, 5, 5, 9), (9, 9, 2, 20), (0, 0, float("nan"), 5), (900, 900, 950, 950)])
def test_a_bad_box_is_refused(project, box):
    with pytest.raises(DataError, match=r"coffee\.jpg"):
        edit(project, "coffee.jpg", [Box(box, project.add_class("a", "cup"))])


def test_every_edit_that_was_answered_survives_a_kill(project):
    script = f"""
from pathlib import Path
from modeling_pfrpn.labelling.project.project import Box, Project
project = Project(Path({str(project.root)!r}))
cup = project.add_class("a", "cup")
while True:
    image = project.labels.images["coffee.jpg"]
    saved = project.edit("a", "coffee.jpg", image.revision, [*image.boxes, Box({CUP}, cup)], [], False)
    print(len(saved.boxes), flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        answers = [process.stdout.readline() for _ in range(40)]
        process.send_signal(signal.SIGKILL)
        answered = int([*answers, *process.stdout][-1])
    assert len(Project(project.root).labels.images["coffee.jpg"].boxes) in (answered, answered + 1)
