"""Few-shot detection fills in what people have not boxed, which would otherwise be taught as background."""

import random
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import numpy as np
import torch
from torchvision.ops import box_iou

from ...boxes.detections import Detections
from ...data.records import Record
from ...fewshot.examples import read_support
from ...fewshot.learned.scale import class_sizes, mean_side, windows, zooms_for
from ...fewshot.pipeline import FewShotPipeline
from ...fewshot.support import SupportSet
from ..augmentation.views import MODEL_LABEL_WEIGHT

PASSES = 45
"""The most that are spent on labelling. The images that are left teach their own boxes and no background."""
COMPLETE_EXAMPLES, MOST_EXAMPLES = 5, 45
ENOUGH_COMPLETE = 3
IGNORED_FROM, TAUGHT_FROM = 0.12, 0.45
"""Without enough complete images, boxes are taught from few-shot detection's own threshold."""
TRUST, MOST_WEIGHT = 0.25, 0.9


def _passes_an_image(support: SupportSet) -> int:
    images = support.images
    zooms = zooms_for(class_sizes(images), 0, median(mean_side(one.original_wh) for one in images))
    return sum(len(windows(images[0].original_wh, zoom)) for zoom in zooms)


def _with_guesses(record: Record, found: Detections, taught_from: float) -> Record:
    found = found[(box_iou(found.boxes, torch.tensor(record.boxes).view(-1, 4)) < 0.3).all(1)]
    return replace(
        record,
        boxes=np.concatenate([record.boxes, found.boxes.numpy()]),
        labels=record.labels + found.names,
        crowd=record.crowd + (found.scores < taught_from).tolist(),
        model_labelled=record.model_labelled + [True] * len(found),
        confidence=record.confidence + ((found.scores + TRUST).clamp(max=MOST_WEIGHT) / MODEL_LABEL_WEIGHT).tolist(),
        masks=[],
        areas=[],
        complete=None,
    )


def completed(
    partial: list[Record],
    unlabelled: list[Record],
    complete: list[Record],
    load: Callable[[], FewShotPipeline],
    on_image: Callable[[float], None],
    effort: float,
) -> list[Record]:
    """The partly labelled images, as many as there is time for with the model's boxes, and some unlabelled ones.

    `effort` is the share of the usual work that this machine has time for.
    """
    rng = random.Random(0)
    partial, unlabelled = rng.sample(partial, len(partial)), rng.sample(unlabelled, len(unlabelled))
    richest = sorted(complete, key=lambda one: -len(set(one.labels)))[:COMPLETE_EXAMPLES]
    examples = [*partial[: round(MOST_EXAMPLES * effort)], *richest]
    if not (partial or unlabelled) or not (support := read_support(examples)).classes:
        return partial
    passes, enough = _passes_an_image(support), len(complete) >= ENOUGH_COMPLETE
    # In tiles or on a slow machine, its time is better spent on training if some images show the background already.
    if (passes > 1 or effort < 1) and enough:
        return partial
    few_shot, count = load(), max(round(PASSES * effort) // passes, 2)
    few_shot.keep_features(MOST_EXAMPLES + COMPLETE_EXAMPLES)
    few_shot.support = support
    chosen, done = [*partial, *unlabelled][:count], []
    for number, given in enumerate(chosen):
        on_image(number / len(chosen))
        image, record = given.open()
        found = Detections.from_results(few_shot(image, threshold=IGNORED_FROM))
        done.append(_with_guesses(record, found, TAUGHT_FROM if enough else few_shot.default_threshold))
    return done + partial[count:]
