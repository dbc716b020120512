"""COCO's recall and precision as `evaluate` metrics. They need no network.

Both take one dict an image. Boxes are corners in pixels. A prediction has `boxes`, `scores` and `labels`; a
reference has `boxes`, `labels`, `crowd` and `areas`. Figures are percentages, or None where nothing could be scored.
"""

import contextlib
import io
from typing import Any

import datasets
import evaluate
import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

RECALL_AT = (10, 100, 300, 900)
Entries = list[dict[str, Any]]


def xywh(boxes: Any) -> np.ndarray:
    corners = np.asarray(boxes, dtype=np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def _coco(annotations: Entries, images: int, classes: int) -> COCO:
    coco = COCO()
    # pycocotools counts a match with annotation 0 as a miss.
    for number, annotation in enumerate(annotations, 1):
        annotation["id"] = number
    coco.dataset = {
        "annotations": annotations,
        "images": [{"id": i} for i in range(images)],
        "categories": [{"id": i} for i in range(classes)],
    }
    coco.createIndex()
    return coco


def _matched(found: Entries, references: Entries, classes: dict[str, int] | None, most: int) -> COCOeval:
    gt = [
        {
            "image_id": image,
            "category_id": classes[label] if classes else 0,
            "bbox": box,
            "iscrowd": int(crowd),
            "area": area,
        }
        for image, entry in enumerate(references)
        for box, label, crowd, area in zip(
            xywh(entry["boxes"]).tolist(), entry["labels"], entry["crowd"], entry["areas"], strict=True
        )
    ]
    sizes = len(references), len(classes) if classes else 1
    evaluation = COCOeval(_coco(gt, *sizes), _coco(found, *sizes), "bbox")
    evaluation.params.maxDets = [most]
    if classes:
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
    evaluation.evaluate()
    return evaluation


def _answer(image: int, category: int, box: list[float], score: float, rank: int) -> dict[str, Any]:
    return {
        "image_id": image,
        "category_id": category,
        "bbox": box,
        "area": box[2] * box[3],
        "score": score,
        "rank": rank,
    }


def _percent(values: np.ndarray) -> float | None:
    return round(100 * float(values.mean()), 2) if values.size else None


class BoxMetric(evaluate.Metric):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"keep_in_memory": True, **kwargs})

    def _info(self) -> evaluate.MetricInfo:
        numbers, names = datasets.List(datasets.Value("float64")), datasets.List(datasets.Value("string"))
        features = datasets.Features(
            predictions={"boxes": datasets.List(numbers), "scores": numbers, "labels": names},
            references={
                "boxes": datasets.List(numbers),
                "labels": names,
                "crowd": datasets.List(datasets.Value("bool")),
                "areas": numbers,
            },
        )
        return evaluate.MetricInfo(description=self.__doc__ or "", citation="", features=features)


class ProposalRecall(BoxMetric):
    """Class-agnostic recall over IoU 0.5 to 0.95 with 10, 100, 300 and 900 boxes, and by size with 900."""

    def _compute(self, predictions: Entries, references: Entries) -> dict[str, float | None]:
        found = []
        for image, (prediction, reference) in enumerate(zip(predictions, references, strict=True)):
            order = np.argsort(-np.asarray(prediction["scores"]), kind="stable")[: RECALL_AT[-1]]
            boxes, gt = xywh(prediction["boxes"])[order], xywh(reference["boxes"])
            if len(boxes) and len(gt):
                # A box that overlaps nothing cannot change recall, and pycocotools is slow on each box.
                near = np.flatnonzero(coco_mask.iou(boxes, gt, [0] * len(gt)).max(1) >= 0.5)
                found += [_answer(image, 0, boxes[rank].tolist(), -rank, rank) for rank in near.tolist()]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = _matched(found, references, None, RECALL_AT[-1])
        ranks = np.array([np.inf, *(answer["rank"] for answer in found)])

        def recall(size: int, most: int) -> float | None:
            images = [
                entry for entry in evaluation.evalImgs if entry and entry["aRng"] == evaluation.params.areaRng[size]
            ]
            hits = [ranks[entry["gtMatches"][:, entry["gtIgnore"] == 0].astype(int)].ravel() < most for entry in images]
            return _percent(np.concatenate([np.zeros(0), *hits]))

        by_size = {f"AR{name}": recall(size, RECALL_AT[-1]) for size, name in enumerate("sml", 1)}
        return {f"AR{most}": recall(0, most) for most in RECALL_AT} | by_size


class DetectionPrecision(BoxMetric):
    """AP, AP50 and AP75 with 100 boxes an image and class, overall and under `classes`."""

    def _compute(self, predictions: Entries, references: Entries) -> dict[str, Any]:
        names = sorted({label for entry in references for label in entry["labels"]})
        classes = {name: index for index, name in enumerate(names)}
        found = [
            _answer(image, classes[label], box, score, 0)
            for image, entry in enumerate(predictions)
            for box, score, label in zip(xywh(entry["boxes"]).tolist(), entry["scores"], entry["labels"], strict=True)
            if label in classes
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            evaluation = _matched(found, references, classes, 100)
            evaluation.accumulate()

        def summary(curves: np.ndarray) -> dict[str, float | None]:
            return {
                name: _percent(part[part >= 0])
                for name, part in {"AP": curves, "AP50": curves[0], "AP75": curves[5]}.items()
            }

        precision = evaluation.eval["precision"][..., 0, 0]
        return summary(precision) | {
            "classes": {name: summary(precision[..., index]) for name, index in classes.items()}
        }
