"""Whole folders as labelling tools and data sets lay them out. Each holds one fish at (20, 10, 200, 50)."""

import base64
import io
import json
import zipfile

import datasets
import pyarrow.parquet
import pytest
from PIL import Image

from modeling_pfrpn import Source
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.fewshot.examples import read_examples

FISH = [([[20, 10, 200, 50]], ["fish"])]
LINE = "0 .55 .3 .9 .4"
BNDBOX = "<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>200</xmax><ymax>50</ymax></bndbox>"
VOC = f"<annotation><filename>a.jpg</filename><object><name>fish</name>{BNDBOX}</object></annotation>"
RECTANGLE = {"x": 10, "y": 10, "width": 90, "height": 40, "rectanglelabels": ["fish"]}
SIZE = {"original_width": 200, "original_height": 100}
ROW = {"file_name": "a.jpg", "objects": {"bbox": [[20, 10, 180, 40]], "categories": ["fish"]}}
IMAGE = object()


def jpeg():
    Image.new("RGB", (200, 100)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def coco(name="a.jpg", box=(20, 10, 180, 40)):
    return {
        "images": [{"id": 3, "file_name": name}],
        "categories": [{"id": 7, "name": "fish"}],
        "annotations": [{"image_id": 3, "category_id": 7, "bbox": box}],
    }


def cvat(shape, attributes=""):
    return (
        f'<annotations><image id="0" name="a.jpg" width="200" height="100" {attributes}>{shape}</image></annotations>'
    )


def labelme(*shapes, **fields):
    return {"shapes": [{"label": "fish", **shape} for shape in shapes], "imagePath": "a.jpg", **fields}


def studio(*results, image="/data/upload/4/0a1b2c3d-a.jpg"):
    skipped = {"was_cancelled": True, "result": [], "updated_at": "2025-01-02"}
    finished = {"result": [{"id": "r", "value": value, **SIZE} for value in results]}
    return [{"data": {"image": image}, "annotations": [finished, skipped]}, {"data": {}, "annotations": []}]


def make(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = jpeg() if content is IMAGE else json.dumps(content) if isinstance(content, dict | list) else content
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def read(path, **fields):
    records = [record.open()[1] for record in Source(path, **fields).records()]
    return [(record.boxes.round(2).tolist(), record.labels) for record in records]


CVAT_BOX = '<box label="fish" xtl="20" ytl="10" xbr="200" ybr="50"/>'
CORNERS = {"points": [[200, 50], [20, 10]], "shape_type": "rectangle"}
LAYOUTS = {
    "CVAT COCO": {"annotations/instances_default.json": coco(), "images/default/a.jpg": IMAGE},
    "CVAT XML": {"annotations.xml": cvat(CVAT_BOX + '<tag label="day"/>'), "images/a.jpg": IMAGE},
    "CVAT project": {
        "annotations.xml": cvat(CVAT_BOX, 'subset="Train"'),
        "images/Train/a.jpg": IMAGE,
        "images/Test/a.jpg": b"another",
    },
    **{
        f"CVAT {shape.split()[0]}": {"annotations.xml": cvat(f'<{shape} label="fish"/>'), "a.jpg": IMAGE}
        for shape in (
            'box xtl="90" ytl="-60" xbr="130" ybr="120" rotation="90"',
            'polygon points="20,10;200,30;50,50"',
            'ellipse cx="110" cy="30" rx="20" ry="90" rotation="90"',
            'mask left="20" top="10" width="180" height="40"',
        )
    },
    "CVAT Darknet": {
        "obj.names": "fish",
        "obj.data": "classes = 1",
        "train.txt": "data/obj_train_data/a.jpg\r\n",
        "obj_train_data/a.jpg": IMAGE,
        "obj_train_data/a.txt": LINE,
    },
    "CVAT Ultralytics": {
        "data.yaml": "names: {0: fish}\npath: .\nTrain: Train.txt",
        "Train.txt": "data/images/Train/a.jpg",
        "images/Train/a.jpg": IMAGE,
        "labels/Train/a.txt": LINE,
    },
    "CVAT VOC": {
        "labelmap.txt": "fish:::",
        "ImageSets/Main/default.txt": "day/a",
        "Annotations/day/a.xml": VOC,
        "JPEGImages/day/a.jpg": IMAGE,
        "JPEGImages/a.jpg": b"another",
    },
    "COCO 2017": {
        "annotations/instances_train2017.json": coco(),
        "annotations/instances_val2017.json": coco(box=[1, 1, 5, 5]),
        "annotations/captions_train2017.json": {"images": [], "annotations": [{"caption": "a fish"}]},
        "train2017/a.jpg": IMAGE,
        "val2017/a.jpg": b"another",
    },
    "Label Studio COCO": {"result.json": coco("..\\..\\media\\upload\\4\\a.jpg"), "images/a.jpg": IMAGE},
    "Label Studio YOLO": {"classes.txt": "fish", "notes.json": {}, "images/a.jpg": IMAGE, "labels/a.txt": LINE},
    "Label Studio JSON": {"project-4.json": studio(RECTANGLE), "a.jpg": IMAGE},
    "Label Studio, turned": {
        "p.json": studio(RECTANGLE | {"x": 100, "width": 20, "height": 180, "rotation": 90}),
        "a.jpg": IMAGE,
    },
    "Label Studio, two tags": {
        "p.json": studio(
            {"points": [[10, 10], [100, 50]]}, {"labels": ["fish"]}, image="/data/local-files/?d=x/a%20b.jpg"
        ),
        "a b.jpg": IMAGE,
    },
    "Label Studio JSON-MIN": {
        "p.json": [{"image": "a.jpg", "label": [RECTANGLE | SIZE], "annotation_id": 1}],
        "images/a.jpg": IMAGE,
    },
    "LabelMe": {"a.json": labelme(CORNERS), "a.jpg": IMAGE, "unlabelled.jpg": IMAGE},
    "LabelMe, renamed": {"b.json": labelme(CORNERS), "b.jpg": IMAGE, "a.jpg": b"another"},
    "LabelMe, apart": {"labels/a.json": labelme(CORNERS, imagePath="..\\images\\a.jpg"), "images/a.jpg": IMAGE},
    "LabelMe, embedded": {"a.json": labelme(CORNERS, imageData=base64.b64encode(jpeg()).decode())},
    "LabelMe, pieces": {
        "a.json": labelme(
            {"points": [[20, 10], [30, 30], [20, 30]], "group_id": 1},
            {"points": [[200, 50], [90, 30], [90, 40]], "group_id": 1},
            {"points": [[5, 5]], "shape_type": "point"},
        ),
        "a.jpg": IMAGE,
    },
    "labelImg Create ML": {
        "a.json": [
            {
                "image": "a.jpg",
                "annotations": [{"label": "fish", "coordinates": {"x": 110, "y": 30, "width": 180, "height": 40}}],
            }
        ],
        "a.jpg": IMAGE,
    },
    "labelImg YOLO": {"classes.txt": "dog\n\nfish\n", "a.jpg": IMAGE, "a.txt": "2" + LINE[1:]},
    "labelImg, split": {"labels/train/classes.txt": "fish", "images/train/a.jpg": IMAGE, "labels/train/a.txt": LINE},
    "image folder": {"train/metadata.jsonl": ROW, "train/a.jpg": IMAGE, "test/metadata.jsonl": ROW},
    "image folder, CSV": {"metadata.csv": f'file_name,objects\na.jpg,"{ROW["objects"]}"', "a.jpg": IMAGE},
    "image folder, spreadsheet": {
        "metadata.csv": f'File_Name; Objects\r\na.jpg;"{ROW["objects"]}"\r\n;\r\n',
        "a.jpg": IMAGE,
    },
    "Kaggle VOC": {"annotations/a.xml": VOC, "images/a.png": IMAGE},
    "Roboflow VOC": {"train/a.xml": VOC, "train/a.jpg": IMAGE, "valid/a.xml": VOC, "README.roboflow.txt": "hello"},
    "VOC with lists": {
        **{f"Annotations/{name}.xml": VOC for name in "abc"},
        **{"JPEGImages/a.jpg": IMAGE, "SegmentationClass/a.png": b"mask"},
        **{"ImageSets/Main/trainval.txt": "a", "ImageSets/Main/test.txt": "b"},
    },
    "Ultralytics, any name": {"fish.yml": "train: images\nnames: [fish]", "images/a.jpg": IMAGE, "labels/a.txt": LINE},
    "Ultralytics, path": {
        "data.yaml": "path: new\ntrain: images\nnames: [fish]",
        **{"new/images/a.jpg": IMAGE, "new/labels/a.txt": LINE, "images/old.jpg": IMAGE},
    },
    "Ultralytics, from elsewhere": {
        "data.yaml": "path: C:\\data\ntrain: /content/fish/train/images\nnames: [fish]",
        **{"train/images/a.jpg": IMAGE, "train/labels/a.txt": LINE},
    },
    "Ultralytics, a list": {
        "data.yaml": "train: lists/a.txt\nnames: [fish]",
        **{"lists/a.txt": "./../images/a.jpg", "images/a.jpg": IMAGE, "labels/a.txt": LINE},
    },
    **{
        f"Ultralytics pose {shape}": {
            "data.yaml": f"names: [fish]\nkpt_shape: {shape}",
            **{"images/a.jpg": IMAGE, "labels/a.txt": LINE + " 0.5" * shape[0] * shape[1]},
        }
        for shape in ([2, 2], [17, 3])
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_is_read_as_its_tool_saved_it(layout, tmp_path, monkeypatch):
    assert read(make(tmp_path, LAYOUTS[layout])) == FISH
    monkeypatch.chdir(tmp_path)
    assert read(".") == FISH


@pytest.mark.parametrize(
    ("layout", "part"),
    [
        ("Ultralytics, from elsewhere", "train/images"),
        ("Ultralytics, from elsewhere", "train"),
        ("labelImg, split", "images/train"),
        ("labelImg, split", "labels"),
        ("Label Studio YOLO", "images"),
        ("COCO 2017", "train2017"),
        ("COCO 2017", "annotations"),
        ("COCO 2017", "annotations/instances_train2017.json"),
        ("CVAT COCO", "images/default"),
        ("CVAT XML", "images"),
        ("CVAT XML", "annotations.xml"),
        ("CVAT Darknet", "obj_train_data"),
        ("Kaggle VOC", "images"),
        ("Kaggle VOC", "annotations"),
        ("VOC with lists", "JPEGImages"),
        ("image folder", "train"),
    ],
)
def test_a_part_of_a_set_has_its_labels(layout, part, tmp_path, monkeypatch):
    assert read(make(tmp_path, LAYOUTS[layout]) / part) == FISH
    if (tmp_path / part).is_dir():
        monkeypatch.chdir(tmp_path / part)
        assert read(".") == FISH


@pytest.mark.parametrize(
    ("encoding", "name"), [("GBK", "硬币"), ("Shift_JIS", "魚"), ("UTF-16", "é"), ("cp1251", "рыба")]
)
def test_xml_in_the_encoding_that_it_declares(encoding, name, tmp_path):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{VOC.replace("fish", name)}'
    assert read(make(tmp_path, {"a.xml": text.encode(encoding), "a.jpg": IMAGE}))[0][1] == [name]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"_annotations.csv": "a.jpg,1,2,3,4"}, "_annotations.csv"),
        ({"via.json": {"a.jpg": {"regions": []}}}, "via.json"),
        ({"deep/boxes.txt": "a.jpg 1 2 3 4"}, "deep/boxes.txt"),
        ({"boxes.xml": "<dataset/>"}, "boxes.xml"),
        ({"a.json": labelme(CORNERS), "b.json": {"objects": []}, "b.jpg": IMAGE}, "b.json"),
        ({"a.json": labelme({"points": [[5, 5]], "shape_type": "point"})}, "only points"),
        ({"a.txt": LINE, "b.jpg": IMAGE, "b.xml": VOC}, "b.xml.*one format"),
        ({"one.json": coco(), "two.json": coco()}, "one.json and two.json"),
        ({"p.json": studio({"x": 1, "y": 1, "radiusX": 3, "radiusY": 3})}, "ellipses"),
        ({"annotations.xml": "<annotations><track/></annotations>"}, "tracks"),
        ({"metadata.jsonl": {"file_name": "a.jpg", "faces": [[1, 2, 3, 4]]}}, "no column 'objects.bbox'"),
        ({"a.yaml": "names: [a]", "b.yaml": "names: [b]", "a.txt": LINE}, "both a.yaml and b.yaml"),
        ({"data.yaml": "train: /content/train/images", "images/b.jpg": IMAGE}, "change that line"),
        ({"metadata.csv": 'file_name,objects\na.jpg,"{1 2"'}, "metadata.csv: row 1"),
        ({"metadata.csv": f'file_name,objects\na.jpg,"{ROW["objects"]}"\na.jpg,todo'}, "'todo', not boxes"),
        ({"metadata.jsonl": f"{json.dumps(ROW)}\n{json.dumps(ROW | {'objects': 3})}"}, "3, not boxes"),
        ({"c.json": coco() | {"categories": [{"id": 7, "name": None}]}}, "no name"),
        ({"a.txt": LINE + " 1 1 1"}, "kpt_shape"),
        ({"c.json": coco("b.jpg"), "x/b.jpg": IMAGE, "y/b.jpg": IMAGE}, "could be"),
    ],
)
def test_what_is_not_understood_is_named(files, message, tmp_path):
    with pytest.raises(DataError, match=message):
        read(make(tmp_path, files | {"a.jpg": IMAGE}))


@pytest.mark.parametrize(
    "files",
    [
        {"train/a.jpg": IMAGE, "valid/b.jpg": IMAGE},
        {"train.json": coco(), "val.json": coco("b.jpg"), "a.jpg": IMAGE, "b.jpg": IMAGE},
        {
            f"{split}/{name}": content
            for split, image in (("train", "a.jpg"), ("valid", "b.jpg"))
            for name, content in ((image, IMAGE), ("_annotations.coco.json", coco(image)))
        },
        {"Annotations/a.xml": VOC, "Annotations/b.xml": VOC, "JPEGImages/a.jpg": IMAGE, "JPEGImages/b.jpg": IMAGE}
        | {"ImageSets/Main/train.txt": "a", "ImageSets/Main/val.txt": "b"},
        {"train.txt": "a.jpg", "valid.txt": "b.jpg", "a.jpg": IMAGE, "b.jpg": IMAGE, "a.txt": LINE, "b.txt": LINE},
    ],
)
def test_every_format_keeps_its_splits_apart(files, tmp_path):
    make(tmp_path, files)
    for split, name in {None: "a.jpg", "train": "a.jpg", "val": "b.jpg", "validation": "b.jpg"}.items():
        assert [str(record.image)[-5:] for record in Source(tmp_path, split=split).records()] == [name]
    with pytest.raises(DataError, match="no split 'test'"):
        read(tmp_path, split="test")


def test_a_file_of_another_split_is_refused(tmp_path):
    make(tmp_path, {"instances_train.json": coco(), "a.jpg": IMAGE})
    assert read(tmp_path / "instances_train.json", split="train") == FISH
    with pytest.raises(DataError, match="no split 'val'"):
        read(tmp_path / "instances_train.json", split="val")


def test_examples_keep_their_ids_and_their_unused_classes(tmp_path):
    assert read_examples(make(tmp_path / "y", LAYOUTS["labelImg YOLO"])).class_ids == {"dog": 1, "fish": 3}
    assert read_examples(make(tmp_path / "c", LAYOUTS["CVAT COCO"])).class_ids == {"fish": 7}


def test_a_null_category_shifts_no_label(tmp_path):
    objects = {"bbox": [[1, 1, 5, 5]] * 3, "category": ["a", None, "c"]}
    datasets.Dataset.from_list([{"image": {"bytes": jpeg(), "path": None}, "objects": objects}]).to_parquet(
        tmp_path / "a.parquet"
    )
    assert read(tmp_path)[0][1] == ["a", "object", "c"]


@pytest.mark.parametrize("place", ["zip://a.jpg::{}/images.zip", "a.jpg"])
def test_pseudo_labels_keep_every_row_and_box_of_any_table(place, tiny, tmp_path, cli):
    make(tmp_path / "in", {"a.jpg": IMAGE})
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        archive.writestr("a.jpg", jpeg())
    row = {
        "image": {"bytes": None, "path": place.format(tmp_path)},
        "things": {"at": [[20, 10, 180, 40]], "label": ["fish"]},
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "in/a.parquet")
    words = ["pseudo-label", tmp_path / "in/a.parquet", "--model", tiny, "--output", tmp_path / "out.parquet"]
    status, _, error = cli(*words)
    assert status == 1 and "things" in error and "boxes_column" in error
    assert cli(*words, "--set", "boxes_column=things.at")[0] == 0
    ((boxes, labels),) = read(tmp_path / "out.parquet")
    assert [(boxes[:1], labels[:1])] == FISH


def test_the_reference_cases(shared):
    names = {"hf-imagefolder": "0", "voc-gbk": "硬币"}
    for folder in sorted((shared / "cases/labels").iterdir()):
        found = read(folder / "train/images" if folder.name == "train-on-yolo-images" else folder)
        if folder.name == "split-ignored":
            assert found == read(folder, split="val") == [([], [])]
        else:
            assert found[0][0] == [pytest.approx([132, 29, 179, 75], abs=0.2)], folder
            assert found[0][1] == [names.get(folder.name, "coin")]
            assert len(found) == 1 + (folder.name in ("cvat-voc", "ls-yolo-two-classes"))
