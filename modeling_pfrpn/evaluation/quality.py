"""How good the boxes that reach a threshold are as labels and as counts."""

from collections import Counter
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from .metrics import BoxMetric, Entries, xywh

MATCH_IOU = 0.5


def _matches(overlaps: np.ndarray) -> np.ndarray:
    """For each box, best first, the free object that it overlaps most, or -1."""
    matched, free = np.full(len(overlaps), -1), np.where(overlaps >= MATCH_IOU, overlaps, 0)
    for index in np.flatnonzero(free.any(1)):
        if free[index].any():
            matched[index] = free[index].argmax()
            free[:, matched[index]] = 0
    return matched


class _Image:
    """An image's boxes, best first, and its objects. A box on a crowd of its class is left out."""

    def __init__(self, prediction: dict[str, Any], reference: dict[str, Any]) -> None:
        order = np.argsort(-np.asarray(prediction["scores"]), kind="stable")
        names, truth = np.array(prediction["labels"], dtype=object)[order], np.array(reference["labels"], dtype=object)
        crowd = np.array(reference["crowd"], dtype=bool)
        overlaps = coco_mask.iou(xywh(prediction["boxes"])[order], xywh(reference["boxes"]), crowd.tolist())
        overlaps = np.reshape(overlaps, (len(names), len(truth)))
        alike = overlaps * (names[:, None] == truth)
        matched = _matches(alike[:, ~crowd])
        kept = (matched >= 0) | ~(alike[:, crowd] >= MATCH_IOU).any(1)
        self.scores, self.names, self.truth = np.asarray(prediction["scores"])[order][kept], names[kept], truth[~crowd]
        self.matched, self.overlaps = matched[kept], overlaps[kept][:, ~crowd]

    def confusions(self, threshold: float) -> list[tuple[str, str]]:
        """(true class, given name) of each object that has only a box of another name."""
        shown = self.scores >= threshold
        wrong, missed = shown & (self.matched < 0), ~np.isin(np.arange(len(self.truth)), self.matched[shown])
        pairs = zip(_matches(self.overlaps[wrong] * missed), self.names[wrong], strict=True)
        return [(self.truth[index], name) for index, name in pairs if index >= 0]


def _figures(images: list[_Image], threshold: float, name: str | None = None) -> dict[str, float | None]:
    scores, right, errors, total = [], [], [], 0
    for image in images:
        own = np.full(len(image.names), True) if name is None else image.names == name
        true = len(image.truth) if name is None else int((image.truth == name).sum())
        scores.append(image.scores[own])
        right.append(image.matched[own] >= 0)
        errors += [abs((scores[-1] >= threshold).sum() - true) / true] if true else []
        total += true
    order = np.argsort(-np.concatenate(scores), kind="stable")
    ranked, hits = np.concatenate(scores)[order], np.concatenate([[0], np.concatenate(right)[order].cumsum()])
    f1, shown = 2 * hits / np.maximum(total + np.arange(len(hits)), 1), int((ranked >= threshold).sum())
    # A threshold cannot part boxes of one score.
    best = int((f1 * (np.diff(ranked, prepend=2, append=-1) < 0)).argmax())
    shares = {
        "Precision": hits[shown] / shown if shown else None,
        "Recall": hits[shown] / total if total else None,
        "F1": f1[shown],
        "Count error": np.mean(errors) if errors else None,
        "Best F1": f1[best],
    }
    percents = {key: None if share is None else round(100 * float(share), 2) for key, share in shares.items()}
    return percents | {"Best threshold": float(np.floor(1000 * ranked[best - 1]) / 1000) if best else None}


class LabelQuality(BoxMetric):
    """Precision, recall, F1 and count error at `threshold`, and the best threshold, overall and under `classes`.

    Boxes are matched in the order of their scores at IoU 0.5, class included. The count error is the mean of
    |found - true| / true over the images that have objects. `confused` lists the misnamed objects, commonest first.
    """

    def _compute(self, predictions: Entries, references: Entries, threshold: float) -> dict[str, Any]:
        images = [_Image(*pair) for pair in zip(predictions, references, strict=True)]
        names = {name for image in images for name in (*image.truth, *image.names[image.scores >= threshold])}
        confused = Counter(pair for image in images for pair in image.confusions(threshold))
        return _figures(images, threshold) | {
            "classes": {name: _figures(images, threshold, name) for name in sorted(names)},
            "confused": [{"class": true, "named": name, "count": n} for (true, name), n in confused.most_common()],
        }
