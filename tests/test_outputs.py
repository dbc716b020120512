"""What a run may replace, and what its files say. The boxes are made up, so that no model runs."""

import csv
import io
import json
import ntpath
import os
import shutil

import numpy as np
import pytest
import yaml
from conftest import CAT, COFFEE, COINS
from PIL import Image

from modeling_pfrpn import Source, draw
from modeling_pfrpn.common import files
from modeling_pfrpn.common.digests import fingerprint
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.labelling.destinations import Destinations
from modeling_pfrpn.labelling.folder_job import Finder, label_files, list_inputs

BOX = {"xmin": 10, "ymin": 10, "xmax": 60, "ymax": 40}
FOLDERS = ["yolo", "crops", "drawings"]


def label(inputs, names=("coin",), class_ids=None, during=lambda: None, **places):
    """Find one box for each of `names` in every image."""
    started = []

    def find(images):
        during()
        return [[{"score": 0.9, "label": name, "box": BOX} for name in names] for _ in images]

    class_ids = class_ids or {name: number for number, name in enumerate(dict.fromkeys(names), 1)}
    destinations = Destinations(class_ids=class_ids, named=True, **places)
    root, images = list_inputs([inputs])
    destinations.check(images.values())
    try:
        label_files(root, images, destinations, lambda: started.append(1) or Finder(find, names, None, 1))
    except DataError as error:
        error.add_note("after the work began" if started else "before the work")
        raise


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for name, source in {"a.b.jpg": COINS, "c.jpg": COFFEE}.items():
        shutil.copy(source, tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.mark.parametrize("name", ["found.json", "metadata.jsonl"])
def test_a_table_is_replaced_only_while_it_is_what_was_written(name, photos, tmp_path):
    table = tmp_path / name
    label(photos, table=table), label(photos, ["cup"], table=table)
    corrected = table.read_bytes().replace(b"cup", b"mug")
    for folder in (tmp_path, photos):
        (folder / name).write_bytes(corrected)
        with pytest.raises(DataError, match=f"(?s){name}.*--overwrite.*before the work"):
            label(photos, table=folder / name)
        assert (folder / name).read_bytes() == corrected
    label(photos, table=table, overwrite=True), label(photos, table=table)
    assert [record.labels for record in Source(table, images=str(photos)).records()] == [["coin"]] * 2


def test_an_edit_during_the_work_is_kept(photos, tmp_path):
    table, labels = tmp_path / "found.json", tmp_path / "set/labels/c.txt"
    label(photos, table=table, yolo=tmp_path / "set")
    label(photos, yolo=tmp_path / "set", during=lambda: labels.write_text("mine"))
    with pytest.raises(DataError, match="kept"):
        label(photos, table=table, during=lambda: table.write_text("mine"))
    assert table.read_text() == labels.read_text() == "mine"


@pytest.mark.parametrize(
    ("kind", "name"),
    [("yolo", "labels/a.b.txt"), ("yolo", "images/a.b.jpg"), ("crops", "coin/a.b_1.png"), ("drawings", "a.b.jpg")],
)
def test_a_corrected_file_is_kept_and_named_and_the_rest_is_written(kind, name, photos, tmp_path, capsys):
    out = tmp_path / "out"
    label(photos, **{kind: out})
    first = contents(out)
    (out / name).write_bytes(b"0 0.5 0.5 0.1 0.1\n")
    label(photos, ["coin"] * 21, **{kind: out})
    second = contents(out)
    assert second[name] == b"0 0.5 0.5 0.1 0.1\n" and f"{name} is not as pfrpn wrote it" in capsys.readouterr().err
    assert {key: value for key, value in second.items() if "c" in key.rpartition("/")[2]}.items() - first.items()
    label(photos, overwrite=True, **{kind: out})
    assert contents(out) == first


@pytest.mark.parametrize("kind", FOLDERS)
def test_a_new_photo_under_an_old_name_replaces_nothing(kind, photos, tmp_path):
    label(photos, **{kind: tmp_path / "out"})
    first = contents(tmp_path / "out")
    shutil.copy(CAT, photos / "c.jpg")
    label(photos, **{kind: tmp_path / "out"})
    second = contents(tmp_path / "out")
    assert first.items() < second.items() and len(second) == len(first) + 1 + (kind == "yolo")
    label(photos.rename(tmp_path / "moved"), **{kind: tmp_path / "out"})
    assert contents(tmp_path / "out") == second


@pytest.mark.parametrize(("kind", "writer"), zip(FOLDERS, ["YoloFolder", "Crops", "Drawings"], strict=True))
def test_a_folder_from_release_0_1_0_needs_overwrite_once(kind, writer, photos, tmp_path):
    out = tmp_path / "out"
    Image.open(CAT).save(photos / "d.png"), shutil.copy(CAT, photos / "e.jpg")
    label(photos, **{kind: out})
    first = contents(out)
    lines = [
        f"\n{fingerprint([writer, str(photo)])} {name}"
        for photo in photos.iterdir()
        for name in first
        if name.rpartition("/")[2].startswith((f"{photo.stem}.", f"{photo.stem}_"))
    ]
    (out / ".pfrpn-files").write_text("".join(lines))
    if kind == "yolo":
        (out / "data.yaml").write_text('# Model-labelled by pfrpn\ntrain: images\nval: images\nnames: ["coin"]\n')
    (photos / "e.jpg").unlink()
    with pytest.raises(DataError, match=r"(?s)0\.1\.0.*--overwrite.*before the work"):
        label(photos, **{kind: out})
    label(photos, overwrite=True, **{kind: out}), label(photos, **{kind: out})
    assert contents(out) == first
    Image.open(CAT).rotate(9).save(photos / "e.jpg")
    label(photos, overwrite=True, **{kind: out})
    assert kind != "yolo" or first.items() < contents(out).items()


def test_a_set_that_lists_its_images_takes_no_others(photos, tmp_path):
    label(photos / "c.jpg", yolo=tmp_path / "set")
    (tmp_path / "set/.pfrpn-files").unlink(), (tmp_path / "set/train.txt").write_text("./images/c.jpg")
    (tmp_path / "set/data.yaml").write_text("train: train.txt\nnames: [coin]")
    with pytest.raises(DataError, match=r"(?s)train\.txt lists.*a\.b\.jpg.*before the work"):
        label(photos, yolo=tmp_path / "set")


@pytest.mark.parametrize("kind", ["table", *FOLDERS])
def test_a_second_run_on_one_output_is_refused(kind, photos, tmp_path):
    def second():
        with pytest.raises(DataError, match=r"(?s)another run.*before the work"):
            label(photos, **{kind: tmp_path / "out.json"})

    label(photos, during=second, **{kind: tmp_path / "out.json"})
    label(photos, **{kind: tmp_path / "out.json"})


@pytest.mark.parametrize("kind", FOLDERS)
@pytest.mark.parametrize("inside", [".", "deep/out"])
def test_an_earlier_runs_images_are_not_input(kind, inside, photos):
    label(photos, **{kind: photos / inside})
    assert list(list_inputs([photos])[1]) == ["a.b.jpg", "c.jpg"]
    if inside != ".":
        assert len(list_inputs([photos / inside])[1]) == 2


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("images", "labels", {"classes.txt": "cup\ncoin\n"}),
        (".", ".", {"classes.txt": "cup\ncoin\n"}),
        ("train/images", "train/labels", {"data.yaml": "train: ../train/images\nnames: [cup, coin]"}),
        ("images/train", "labels/train", {"mine.yaml": "train: images/train\nnames: {0: cup, 1: coin}"}),
    ],
)
def test_a_persons_set_keeps_its_labels_its_places_and_its_ids(images, labels, names, photos, tmp_path):
    own = tmp_path / "set"
    for name, text in (names | {f"{labels}/c.txt": "0 .5 .5 .2 .2"}).items():
        (own / name).parent.mkdir(parents=True, exist_ok=True)
        (own / name).write_text(text)
    (own / images).mkdir(parents=True, exist_ok=True)
    shutil.copy(COFFEE, own / images / "c.jpg"), shutil.copy(CAT, own / images / "d.jpg")
    before = contents(own)
    for inputs in (own, photos, own):
        label(inputs, class_ids={"coin": 1, "cup": 2}, yolo=own)
    assert before.items() < contents(own).items() and (own / labels / "a.b.txt").read_text().startswith("1 ")
    assert [record.labels for record in Source(own).records()] == [["coin"], ["cup"], ["coin"]]
    with pytest.raises(DataError, match=r"(?s)no class 'cat'.*before the work"):
        label(photos, ["cat"], yolo=own)
    label(photos / "a.b.jpg", ["cat"], yolo=own, overwrite=True)
    assert [record.labels for record in Source(own).records()] == [["cat"], ["cup"], ["coin"]]


def test_our_own_set_gains_classes_and_keeps_its_ids(photos, tmp_path):
    label(photos / "c.jpg", ["no", "7"], yolo=tmp_path / "set")
    label(photos / "a.b.jpg", ["cat", "no"], yolo=tmp_path / "set")
    assert yaml.safe_load((tmp_path / "set/data.yaml").read_text()) == {
        "train": "images",
        "nc": 3,
        "names": ["no", "7", "cat"],
    }
    assert [record.labels for record in Source(tmp_path / "set").records()] == [["cat", "no"], ["no", "7"]]


def test_a_share_is_held_out_and_stays_so(photos, tmp_path):
    def names(split):
        return {record.id for record in Source(tmp_path / "set", split=split).records()}

    for number in range(28):
        Image.new("RGB", (70, 50), number).save(photos / f"{number}.png")
        if number == 18:
            label(photos, yolo=tmp_path / "set", val_share=0.3)
            first = names("val")
    label(photos, yolo=tmp_path / "set")
    assert first <= names("val") and 3 < len(names("val")) < 15 and len(names("val") ^ names("train")) == 30


def test_coco_keeps_the_ids_that_it_is_given_and_a_summary_follows(photos, tmp_path, capsys):
    label(photos, class_ids={"cup": 3, "coin": 17}, table=tmp_path / "a.json")
    content = json.loads((tmp_path / "a.json").read_text())
    assert content["categories"] == [
        {"id": n, "name": name, "supercategory": ""} for n, name in ((3, "cup"), (17, "coin"))
    ]
    assert {entry["category_id"] for entry in content["annotations"]} == {17}
    assert capsys.readouterr().err == "pfrpn: 2 images, 2 boxes (cup: 0, coin: 2); 0 with no box\n"
    label(photos, [], class_ids={"cup": 1})
    assert "2 with no box (a.b.jpg, c.jpg). Nothing was found" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    ["../../up", "/root", "..", "a\\..\\b", "x" * 400, "{0}", "no: [", "é\n\0", "con", "NUL.txt", "dot.", "硬币"],
)
def test_any_class_name_stays_inside_the_folder_on_any_system(name, photos, tmp_path):
    out = tmp_path / "deep/down/out"
    names = list(dict.fromkeys([name, name.swapcase()]))
    label(photos / "c.jpg", names, **dict.fromkeys(FOLDERS, out))
    assert len(contents(tmp_path)) - 2 == len(contents(out)) == 4 + len(names) and Source(out).classes == names
    folders = [path.name for path in out.iterdir() if path.is_dir()]
    assert len({folder.casefold() for folder in folders}) == 2 + len(names)
    assert not [
        one for one in folders if one.lower().partition(".")[0] in ("con", "nul") or one[-1] in ". " or ":" in one
    ]


def test_windows_drives_and_open_files(photos, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "path", ntpath), patch.setattr(files.os, "sep", "\\")
        found = [files.relative_path("D:\\photos", start) for start in ("C:\\out", "D:\\out")]
    assert found == ["D:/photos", "../photos"]

    def refuse(*_):
        raise PermissionError(13, "in use")

    label(photos, table=tmp_path / "a.json")
    with monkeypatch.context() as patch, pytest.raises(PermissionError, match=r"a\.json cannot be replaced; close"):
        patch.setattr(os, "replace", refuse)
        label(photos, ["cup"], table=tmp_path / "a.json")
    label(photos, ["cup"], table=tmp_path / "a.json", during=pytest.fail)


@pytest.mark.parametrize("names", [("硬币", "杯子"), ("кот", "пёс"), ("قطة", "كلب"), ("बिल", "कुत"), ("고양", "강아")])
def test_a_drawing_has_a_legend_in_which_any_script_is_legible(names):
    first, second = (np.asarray(draw(COFFEE, [{"score": 1, "label": name, "box": BOX}])) for name in names)
    assert first.shape[0] > 400 and (first[400:] != second[400:]).any() and (first[:400] != second[:400]).any()
    assert draw(COFFEE, []).size == (600, 400)


@pytest.mark.parametrize(
    "words",
    [
        ["export", "--output", "a.onnx"],
        ["explain", COINS, "--output", "a.png"],
        ["pseudo-label", COINS.parent, "--output", "a.parquet"],
    ],
)
def test_no_other_command_replaces_a_file(words, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / words[-1]).write_text("mine")
    status, _, error = cli(*words, "--model", "./never-loaded")
    assert status == 1 and "--overwrite" in error and (tmp_path / words[-1]).read_text() == "mine"


@pytest.mark.parametrize("name", ["=1+1", "+", "-2+3", "@SUM(A1)", "\t=1", 'a,"b"\nc', "魚"])
def test_spreadsheets_keep_names_as_text_and_count_zeros(name, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(COINS, tmp_path / "in" / "=photo.jpg")
    files = {"table": tmp_path / "objects.csv", "counts": tmp_path / "counts.csv"}
    label(tmp_path / "in", [name] * 2, {"__background__": 0, "unused": 1, name: 2}, **files)
    objects, counts = (list(csv.reader(io.StringIO(file.read_text("utf-8-sig")))) for file in files.values())
    shown = name if name[0].isalpha() else f"'{name}"
    assert counts == [["image", "unused", shown], ["'=photo.jpg", "0", "2"]]
    assert objects[1:] == [["'=photo.jpg", shown, "0.9", "10", "10", "60", "40"]] * 2
    files["counts"].write_text("corrected")
    with pytest.raises(DataError, match="not as pfrpn wrote it"):
        label(tmp_path / "in", **files)
