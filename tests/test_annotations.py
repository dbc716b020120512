import copy
import json

import datasets
import numpy as np
import pytest
from PIL import Image

from modeling_pfrpn import Source
from modeling_pfrpn.common.errors import DataError

COCO = {
    "images": [{"id": 1, "file_name": "sub/é a.jpg", "width": 200, "height": 100}],
    "categories": [{"id": 1, "name": "fish"}],
    "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [20, 10, 180, 40], "area": 7200, "iscrowd": 0}],
}
VOC = """<annotation><filename>old.jpg</filename><size><width>{}</width><height>{}</height></size>
<object><name> fish </name><bndbox><xmin>{}</xmin><ymin>10</ymin><xmax>200</xmax><ymax>50</ymax></bndbox>
<part><name>fin</name><bndbox/></part></object></annotation>"""
CLEAN = [([[20, 10, 200, 50]], ["fish"], [False])]


def read(path, **fields):
    records = [record.open()[1] for record in Source(path, **fields).records()]
    return [(record.boxes.round(3).tolist(), record.labels, record.crowd) for record in records]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200, 100)).save(path) if content is None else path.write_bytes(content.encode())
    return path


def coco_file(folder, change, prefix=""):
    content = copy.deepcopy(COCO)
    change(content["images"][0], content["annotations"][0], content["categories"])
    write(folder / "images/sub/é a.jpg", None)
    return write(folder / "a.json", prefix + json.dumps(content, indent=1).replace("\n", "\r\n"))


@pytest.mark.parametrize(
    "change",
    [
        lambda image, box, classes: None,
        lambda image, box, classes: (
            image.update(id=0),
            box.update(id=0, image_id=0, category_id=0),
            classes[0].update(id=0),
        ),
        lambda image, box, classes: (image.update(id="1"), box.update(category_id="1", iscrowd="0", image_id=1.0)),
        lambda image, box, classes: (box.pop("area"), box.pop("iscrowd"), box.pop("id"), image.pop("width")),
        lambda image, box, classes: (
            classes[0].update(supercategory="all"),
            classes.insert(0, {"id": 0, "name": "all", "supercategory": "none"}),
        ),
        lambda image, box, classes: image.update(file_name="sub\\é a.jpg"),
        lambda image, box, classes: image.update(file_name="C:\\Users\\me\\sub\\e\u0301 a.jpg"),
        lambda image, box, classes: box.update(bbox=["20", 10.0, 183.5, 40]),
    ],
)
@pytest.mark.parametrize("prefix", ["", "\ufeff"])
def test_coco_as_tools_save_it(change, prefix, tmp_path):
    file = coco_file(tmp_path, change, prefix)
    assert read(file) == CLEAN and Source(file).classes == ["fish"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda image, box, classes: box.update(image_id=7), "entry 1 of annotations: no image has the id 7"),
        (lambda image, box, classes: box.update(category_id=7), "no category has the id 7"),
        (lambda image, box, classes: image.update(width=float("inf")), "entry 1 of images"),
        (lambda image, box, classes: box.pop("bbox"), "no 'bbox'"),
        (lambda image, box, classes: box.update(bbox=[1, 2, 3]), "four numbers"),
        (lambda image, box, classes: box.update(bbox=[150, 60, 200, 100]), "read as xywh, lies outside"),
        (lambda image, box, classes: box.update(bbox=[201, 10, 5, 5]), "lies outside"),
        (lambda image, box, classes: box.update(bbox=[0.1, 0.1, 0.5, 0.5]), "normalised"),
        (lambda image, box, classes: box.update(bbox=[50, 50, -9, 9]), "negative"),
        (lambda image, box, classes: box.update(bbox=[50, 50, float("nan"), 9]), "not finite"),
        (lambda image, box, classes: image.update(width=100, height=200), "stated to be 100x200.*EXIF"),
        (lambda image, box, classes: image.update(file_name="gone.jpg"), "gone.jpg"),
    ],
)
def test_bad_coco_names_the_file_and_entry(change, message, tmp_path):
    with pytest.raises(ValueError, match=rf"a\.json.*{message}"):
        read(coco_file(tmp_path, change))


@pytest.mark.parametrize(
    "line", ["0 .55 .3 .9 .4", "\ufeff0\t5.5e-1 0.3 0.9 0.4 \r\n\r\n", "0.0 .55 .3 .9 .4 0.87", "0 .1 .1 1 .2 .5 .5"]
)
@pytest.mark.parametrize("layout", ["train/{}", "{}/train", "{}"])
def test_yolo_as_tools_save_it(line, layout, tmp_path):
    write(tmp_path / "data.yaml", "\ufeffnames:\r\n  0: fish\r\n")
    for name in "abc":
        write(tmp_path / layout.format("images") / f"{name}.1.JPG", None)
    write(tmp_path / layout.format("labels") / "a.1.txt", line)
    write(tmp_path / layout.format("labels") / "b.1.txt", "")
    assert read(tmp_path) == read(tmp_path / "data.yaml") == [*CLEAN, ([], [], []), ([], [], [])]


@pytest.mark.parametrize("line", ["3 .5 .5 .2 .2", "0 .5 .5", "0 0,5 0,5 0,2 0,2", "0 100 50 20 20"])
def test_bad_yolo_names_the_file(line, tmp_path):
    (
        write(tmp_path / "classes.txt", "fish\n"),
        write(tmp_path / "images/a.jpg", None),
        write(tmp_path / "labels/a.txt", line),
    )
    with pytest.raises(DataError, match=r"a\.txt"):
        read(tmp_path)


@pytest.mark.parametrize("fields", [(200, 100, 20), ("200.0", "100", "20.0"), (0, 0, " 20 ")])
def test_voc_as_tools_save_it(fields, tmp_path):
    write(tmp_path / "JPEGImages/a.jpg", None), write(tmp_path / "Annotations/a.xml", "\ufeff" + VOC.format(*fields))
    assert read(tmp_path) == CLEAN


def test_lists_by_class_and_plain_folders(tmp_path):
    write(tmp_path / "a.jpg", None), write(tmp_path / "._a.jpg", "resource fork")
    assert (
        read(write(tmp_path / "s.json", json.dumps({"fish": [{"image": "a.jpg", "bbox": [20, 10, 180, 40]}]}))) == CLEAN
    )
    assert read(tmp_path) == CLEAN and read(tmp_path, format="images") == [([], [], [])]


@pytest.mark.parametrize(
    ("folder", "images"), [("roboflow_coco/test", 3), ("voc_xml", 3), ("yolo_txt", 1), ("yolo_txt/valid", 1)]
)
def test_real_exports(shared, folder, images):
    found = read(shared / "data/formats" / folder)
    assert len(found) == images and all(
        boxes and not any(name.isdigit() for name in names) for boxes, names, _ in found
    )


def parquet(folder, count, box):
    rows = [
        {"photo": Image.new("RGB", (200, 100), (number, 0, 0)), "things": [{"where": box, "kind": "fish"}]}
        for number in range(count)
    ]
    datasets.Dataset.from_list(rows).to_parquet(folder / "train.parquet")
    return {"image_column": "photo", "boxes_column": "things.where", "category_column": "things.kind"}


@pytest.mark.parametrize(
    ("box", "fields"),
    [
        ([20, 10, 200, 50], {"box_format": "xyxy"}),
        ([0.55, 0.3, 0.9, 0.4], {"box_format": "cxcywh", "normalized": True}),
    ],
)
def test_parquet_columns_and_box_formats(box, fields, tmp_path):
    assert read(tmp_path, **parquet(tmp_path, 1, box), **fields) == CLEAN
    with pytest.raises(DataError, match="no column 'image'"):
        read(tmp_path)


def test_corners_stated_as_sizes_are_refused(tmp_path):
    with pytest.raises(DataError, match="read as xywh"):
        read(tmp_path, **parquet(tmp_path, 1, [120, 10, 200, 50]))


def test_a_fraction_is_seeded_in_any_order_and_decodes_nothing(tmp_path, monkeypatch):
    columns = parquet(tmp_path, 200, [1, 1, 9, 9])
    monkeypatch.setattr(Image, "open", None)
    chosen = [
        {record.id for record in Source(tmp_path, fraction=0.25, seed=seed, **columns).records(order)}
        for seed, order in ((0, None), (0, 5), (1, None))
    ]
    assert chosen[0] == chosen[1] != chosen[2] and np.isclose(len(chosen[0]), 50, atol=18)
