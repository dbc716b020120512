import json
import shutil

import numpy as np
import pytest
from conftest import BIN, LABELS, TWO_PROCESSES, run
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from modeling_pfrpn.evaluation.metrics import DetectionPrecision, ProposalRecall
from modeling_pfrpn.evaluation.quality import LabelQuality
from modeling_pfrpn.evaluation.report import as_table
from scripts.benchmark.speed import compare


def random_images(seed):
    rng, predictions, references = np.random.default_rng(seed), [], []
    for _ in range(6):
        count = rng.integers(0, 12)
        start, size = rng.uniform(0, 300, (count, 2)), rng.uniform(8, 150, (count, 2))
        truth = np.hstack([start, start + size])
        references.append(
            {
                "boxes": truth.tolist(),
                "labels": rng.choice(["a", "b"], count).tolist(),
                "crowd": (rng.random(count) < 0.2).tolist(),
                "areas": size.prod(1).tolist(),
            }
        )
        guesses = np.repeat(truth, 40, 0) + rng.uniform(-0.45, 0.45, (count * 40, 4)) * np.repeat(
            np.tile(size, 2), 40, 0
        )
        predictions.append(
            {
                "boxes": guesses.tolist(),
                "scores": rng.random(len(guesses)).tolist(),
                "labels": rng.choice(["a", "b"], len(guesses)).tolist(),
            }
        )
    return predictions, references


def pycocotools_evaluation(predictions, references, most, by_class):
    def entries(images):
        for image, entry in enumerate(images):
            for index, (left, top, right, bottom) in enumerate(entry["boxes"]):
                extra = (
                    {"score": entry["scores"][index]}
                    if "scores" in entry
                    else {"iscrowd": int(entry["crowd"][index]), "area": entry["areas"][index]}
                )
                yield {
                    "image_id": image,
                    "category_id": int(by_class and entry["labels"][index] == "b"),
                    "bbox": [left, top, right - left, bottom - top],
                    **extra,
                }

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(6)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries(references), 1)],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(list(entries(predictions))), "bbox")
    evaluation.params.maxDets = most
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def plain_pycocotools(*arguments, **options):
    evaluation = pycocotools_evaluation(*arguments, **options)
    return [None if value < 0 else pytest.approx(100 * value, abs=0.006) for value in evaluation.stats]


@pytest.mark.parametrize("seed", range(4))
def test_metrics_equal_plain_pycocotools(seed):
    predictions, references = random_images(seed)
    recall = ProposalRecall().compute(predictions=predictions, references=references)
    assert list(recall.values())[1:] == plain_pycocotools(predictions, references, [100, 300, 900], False)[6:]
    precision = DetectionPrecision().compute(predictions=predictions, references=references)
    assert list(precision.values())[:3] == plain_pycocotools(predictions, references, [1, 10, 100], True)[:3]


@pytest.mark.parametrize(("boxes", "figure"), [([], 0), ([[0, 0, 9, 9]], 100)])
def test_no_prediction_and_the_first_annotation(boxes, figure):
    given = {
        "predictions": [{"boxes": boxes, "scores": [1] * len(boxes), "labels": ["a"] * len(boxes)}],
        "references": [{"boxes": [[0, 0, 9, 9]], "labels": ["a"], "crowd": [False], "areas": [81]}],
    }
    assert ProposalRecall().compute(**given)["AR100"] == DetectionPrecision().compute(**given)["AP"] == figure


def test_a_folder_of_sets_scores_the_same_on_two_processes(tiny, tmp_path, cli):
    for name in "ab":
        shutil.copytree(LABELS.parent, tmp_path / name)
        shutil.copy(LABELS, tmp_path / name / "test.json")
    words = ["evaluate", tmp_path, "--model", tiny, "--json"]
    scores = json.loads(cli(*words)[1])
    assert list(scores) == ["a", "b", "mean"] and scores["a"] == scores["mean"] and scores["a"]["AR100"] > 0
    assert json.loads(run(*TWO_PROCESSES, "--no_python", BIN / "pfrpn", *words).stdout) == scores
    assert "AR100" in cli(*words[:-1])[1]


@pytest.mark.parametrize("form", ["list", "coco", "lines"])
def test_a_file_of_boxes_is_what_gets_scored(form, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("pfrpn.commands.load_pipeline", None)
    truth = json.loads(LABELS.read_text())
    found = [entry | {"score": 0.5} for entry in truth["annotations"][::2]]
    rows = [
        {
            "file_name": image["file_name"],
            "objects": [
                {"score": 0.5, "label": "object", "box": {"xmin": x, "ymin": y, "xmax": x + width, "ymax": y + height}}
                for x, y, width, height in (entry["bbox"] for entry in found if entry["image_id"] == image["id"])
            ],
        }
        for image in truth["images"]
    ]
    content = {"list": [found], "coco": [truth | {"annotations": found}], "lines": rows}[form]
    file = tmp_path / ("found.jsonl" if form == "lines" else "found.json")
    file.write_text("\n".join(map(json.dumps, content)))
    scores = json.loads(cli("evaluate", LABELS, "--proposals", file, "--json")[1])["labels"]
    assert scores["AR100"] == pytest.approx(100 * len(found) / len(truth["annotations"]), abs=0.01)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--method", "paper"], "--method has no effect"),
        (["--proposals", "results.json", "--model", "mine"], "--model has no effect"),
        (["--proposals", "results.json"], "entry 1: no image has the id 999"),
    ],
)
def test_nothing_is_scored_in_place_of_what_was_asked_for(words, message, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results.json").write_text('[{"image_id": 999, "bbox": [1, 1, 5, 5], "score": 1}]')
    status, out, error = cli("evaluate", LABELS, *words)
    assert (status, out) == (1, "") and message in error


def test_a_benchmark_without_its_peer_is_an_error():
    def timed(group, name):
        if "DETR" in name:
            raise ImportError("no timm")
        return 1, 1

    with pytest.raises(SystemExit, match=r"DETR.*no timm"):
        list(compare("proposals", timed))


def test_label_quality_on_a_case_worked_by_hand():
    a, b, c, crowd, nowhere = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60, 80))
    truth = {"boxes": [a, b, c, crowd], "labels": ["cat", "cat", "dog", "cat"], "crowd": [False] * 3 + [True]}
    found = {
        "boxes": [a, a, b, crowd, c],
        "scores": [0.9, 0.8, 0.7, 0.6, 0.3],
        "labels": ["cat", "cat", "dog", "cat", "dog"],
    }
    empty = {"boxes": [], "labels": [], "crowd": [], "areas": []}
    scores = LabelQuality().compute(
        predictions=[found, {"boxes": [nowhere], "scores": [0.5], "labels": ["cat"]}],
        references=[truth | {"areas": [100] * 4}, empty],
        threshold=0.4,
    )
    assert [scores[key] for key in ("Precision", "Recall", "F1", "Count error")] == [25, 33.33, 28.57, 0]
    assert (scores["Best F1"], scores["Best threshold"]) == (50, 0.9)
    assert [scores["classes"]["dog"][key] for key in ("F1", "Best F1", "Best threshold")] == [0, 66.67, 0.3]
    assert scores["confused"] == [{"class": "cat", "named": "dog", "count": 1}]
    assert "1 cat as dog" in as_table({"pets": scores})


@pytest.mark.parametrize("seed", range(3))
def test_label_quality_matches_as_pycocotools_does(seed):
    predictions, references = random_images(seed)
    plain = pycocotools_evaluation(predictions, references, [100, 300, 900], by_class=True)
    images = [entry for entry in plain.evalImgs if entry and entry["aRng"] == plain.params.areaRng[0]]
    counted = [(np.array(entry["dtScores"]) >= 0.9) & ~entry["dtIgnore"][0].astype(bool) for entry in images]
    right = np.concatenate([entry["dtMatches"][0][kept] > 0 for entry, kept in zip(images, counted, strict=True)])
    scores = LabelQuality().compute(predictions=predictions, references=references, threshold=0.9)
    assert scores["Precision"] == pytest.approx(100 * right.mean(), abs=0.01)
