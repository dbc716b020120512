"""The papers' benchmarks and training data, as miniatures of their published layouts."""

import json
import shutil

import pytest
from conftest import COFFEE, COINS, LABELS, ROOT, small_model
from PIL import Image

from modeling_pfrpn import PFRPNImageProcessor
from modeling_pfrpn.training.recipe import load_recipe
from modeling_pfrpn.training.run import train

CUP, SIZE = [170, 15, 242, 290], (600, 400)
ODINW = [
    "AerialMaritimeDrone/large/valid/",
    "Aquarium/Aquarium Combined.v2-raw-1024.coco/valid/",
    "CottontailRabbits/valid/",
    "EgoHands/generic/valid/",
    "NorthAmericaMushrooms/North American Mushrooms.v1-416x416.coco/valid/",
    "Packages/Raw/valid/",
    "PascalVOC/valid/",
    "pistols/export/val_",
    "pothole/valid/",
    "Raccoon/Raccoon.v2-raw.coco/valid/",
    "ShellfishOpenImages/raw/valid/",
    "thermalDogsAndPeople/valid/",
    "VehiclesOpenImages/416x416/valid/",
]


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def put_coco(file, images, name="1.jpg", classes=("DUMMY_CLS", "cup"), more=()):
    put(images / name, COFFEE.read_bytes())
    boxes = [{"id": 1, "image_id": 7, "category_id": classes.index("cup"), "bbox": CUP, "area": 70180, "iscrowd": 0}]
    put(
        file,
        {
            "images": [{"id": 7, "file_name": name, "width": SIZE[0], "height": SIZE[1]}],
            "annotations": [*boxes, *more],
            "categories": [{"id": number, "name": one} for number, one in enumerate(classes)],
        },
    )


def put_list(file, root, image):
    put(root / image, COFFEE.read_bytes())
    put(file, {"cup": [{"image": image, "bbox": CUP}]})


def cd_fsod(root, steel, nested):
    for name in ("ArTaxOr", "clipart1k", "DIOR", "FISH", steel, "UODD"):
        for split, file in (("test", "test.json"), ("train", "1_shot.json")):
            inner = f"new_{split}" if nested and name == "DIOR" else ""
            put_coco(root / name / "annotations" / file, root / name / split / inner)


def scored(cli, *words):
    status, out, errors = cli("evaluate", *words, "--json")
    assert status == 0, errors
    return json.loads(out)


@pytest.mark.parametrize(
    ("inside", "steel", "nested", "given"),
    [
        ("datasets", "NEUDET", False, "datasets"),
        ("data/cdfsod", "NEUDET", False, "."),
        ("dataset/CDFSOD", "NEU-DET", True, "."),
        ("dataset/CDFSOD", "NEU-DET", True, "dataset/CDFSOD"),
    ],
)
def test_cd_fsod_recall(inside, steel, nested, given, tmp_path, cli):
    cd_fsod(tmp_path / inside, steel, nested)
    scores = scored(cli, tmp_path / given, "--suite", "cd-fsod", "--preset", "fast")
    assert list(scores) == ["ArTaxOr", "Clipart1k", "DIOR", "DeepFish", "NEU-DET", "UODD", "mean"]
    assert scores["mean"]["AR100"] >= 80 and scores["mean"]["paper"]["AR100"] == 60.7


def test_cd_fsod_from_its_examples(tmp_path, cli):
    cd_fsod(tmp_path / "dataset/CDFSOD", "NEU-DET", True)
    table = cli("evaluate", tmp_path, "--suite", "cd-fsod", "--shots", 1)[1]
    rows = {cells[1].strip(): cells[2:] for line in table.splitlines() if (cells := line.split("|"))}
    assert float(rows["mean"][1]) == 100 and float(rows["mean, the paper's"][0]) == 25.3
    assert float(rows["DeepFish, the paper's"][0]) == 35 and "DIOR, the paper's" not in rows


@pytest.mark.parametrize("file", ["annotations.json", "annotations_without_background.json"])
def test_odinw13(file, tmp_path, cli):
    for start in ODINW:
        put_coco(labels := tmp_path / f"{start}{file}", labels.parent)
    scores = scored(cli, tmp_path, "--suite", "odinw13", "--preset", "fast")
    assert len(scores) == 14 and scores["mean"]["AR100"] >= 80 and scores["mean"]["paper"]["AR100"] == 76.5


@pytest.mark.parametrize(
    ("test", "lists", "images"),
    [
        ("dataset/PascalVOC/VOC2007Test/VOC2007", "data/Pascal/vocsplit/split{}/1shot_seed33.json", "dataset"),
        ("VOC2007", "supports/split{}/1shot.json", "."),
    ],
)
def test_pascal_5i(test, lists, images, tmp_path, cli):
    def entry(name, left, top, right, bottom):
        corners = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
        return f"<object><name>{name}</name><difficult>1</difficult><bndbox>{corners}</bndbox></object>"

    xml = f"<annotation><filename>000001.jpg</filename>{entry('cup', 170, 15, 412, 305)}{entry('cat', 1, 1, 9, 9)}"
    put(tmp_path / test / "Annotations/000001.xml", f"{xml}</annotation>".encode())
    put(tmp_path / test / "JPEGImages/000001.jpg", COFFEE.read_bytes())
    for name, line in {"test": b"000001\n", "cat_test": b"000001 -1\n"}.items():
        put(tmp_path / test / f"ImageSets/Main/{name}.txt", line)
    for split, year in ((1, 2012), (2, 2007), (3, 2012)):
        put_list(tmp_path / lists.format(split), tmp_path / images, f"PascalVOC/VOC{year}/JPEGImages/2009_001999.jpg")
    scores = scored(cli, tmp_path, "--suite", "pascal-5i", "--shots", 1)
    found = [(row["AP50"], row["paper"]["AP50"], [*row["classes"]]) for name, row in scores.items() if name != "mean"]
    assert found == [(100, figure, ["cup"]) for figure in (77.5, 64.8, 65.3)]


@pytest.mark.parametrize(
    ("coco", "examples", "images"),
    [("dataset/coco", "data/coco/few_shot_10shot_seed33.json", "dataset"), (".", "supports/10shot.json", ".")],
)
def test_coco_20i(coco, examples, images, tmp_path, cli):
    other = {"id": 2, "image_id": 7, "category_id": 1, "bbox": [1, 1, 30, 30], "iscrowd": 0}
    labels = tmp_path / coco / "annotations/instances_val2017.json"
    put_coco(labels, tmp_path / coco / "val2017", classes=("cup", "spoon"), more=[other])
    put_list(tmp_path / examples, tmp_path / images, "coco/train2017/000000000009.jpg")
    row = scored(cli, tmp_path, "--suite", "coco-20i", "--shots", 10)["coco-20i"]
    assert (row["AP50"], row["paper"], list(row["classes"])) == (100, {"AP": 44.0, "AP50": 59.4}, ["cup"])


@pytest.mark.parametrize(
    ("suite", "first"),
    [
        ("cd-fsod", "ArTaxOr/annotations/test.json"),
        ("odinw13", "AerialMaritimeDrone/large/valid/annotations.json"),
        ("pascal-5i", "dataset/PascalVOC/VOC2007Test/VOC2007"),
        ("coco-20i", "dataset/coco/annotations/instances_val2017.json"),
    ],
)
def test_suites_name_what_is_missing(suite, first, tmp_path, cli):
    assert cli("evaluate", tmp_path, "--suite", suite)[2].endswith(f"{tmp_path / first} does not exist\n")


def test_a_suite_of_your_own(tiny, tmp_path, cli):
    shutil.copytree(LABELS.parent, tmp_path / "a")
    (tmp_path / "mine.yaml").write_text("mine: {test: {path: a/labels.json}}")
    own = scored(cli, tmp_path, "--suite", tmp_path / "mine.yaml", "--model", tiny)
    assert own == {"mine": scored(cli, LABELS, "--model", tiny)["labels"]}


def test_the_authors_run_on_their_layout(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ["000000000009.jpg", "part_1/n01/a.jpg", "part_2/n02/b.jpg", "part_2/n02/wrong.jpg"]
    for name in names:
        put(tmp_path / "data/coco/train2017" / name, COINS.read_bytes())
    width, height = Image.open(COINS).size
    images = [{"id": n, "file_name": name, "width": width + (n == 3), "height": height} for n, name in enumerate(names)]
    boxes = [{"id": n, "image_id": n, "category_id": 1, "bbox": [132, 28, 47, 46], "area": 2162} for n in range(4)]
    merged = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "object"}]}
    put(tmp_path / "data/coco/annotations/merged_one_class_area.json", merged)
    model = small_model("paper", backbone="swin")
    model.config.preprocessing = PFRPNImageProcessor({"shortest_edge": 96, "longest_edge": 128}).settings
    model.save_pretrained("start")

    words = ["--model.start_from=start", "--output_dir=run", "--per_device_train_batch_size=3", "--logging_steps=1"]
    trainer = train(load_recipe(ROOT / "configs/paper/authors.yaml", [*words, "--dataloader_num_workers=0"]))
    rates = [entry["learning_rate"] for entry in trainer.state.log_history if "learning_rate" in entry]
    assert [rate / rates[0] for rate in rates] == pytest.approx([1] * 11 + [0.1])
    assert max(getattr(layer, "drop_prob", 0) for layer in trainer.model.backbone.modules()) == pytest.approx(0.3)
    assert capsys.readouterr().err.count("left out") == 1
