"""From a proposer that has been trained on the wanted objects to a detector of their classes."""

import copy
import math
from dataclasses import asdict
from itertools import islice
from typing import Any

import torch

from ...common.errors import DataError
from ...data.sources import Source
from ...evaluation.scoring import finished
from ...model.detector.classifier import Classifier
from ...model.image_processing_pfrpn import PFRPNImageProcessor
from ...model.parts.kernels import fast_kernels
from .fitting import fit_namers, fit_verifier
from .specimens import BACKGROUND, Collection, Specimen
from .survey import Survey
from .verdict import USUAL_THRESHOLD, calibrate, needing_examples

PLAIN_SIDE, QUERIES = 40, 300
"""Objects smaller than this in a pass can be so many that they get twice the queries."""
MOST_MEASURED = 500


def without_classes(model: Any) -> Any:
    model.classifier, config = None, model.config
    config.scale, config.class_ids, config.reads_crops = None, None, False
    config.id2label, config.label2id = {0: "object"}, None
    return model


@torch.no_grad()
def with_classes(proposer: Any, survey: Survey, specimens: list[Specimen]) -> Any:
    """A copy of the proposer with a class head."""
    if all(one.label == BACKGROUND for one in specimens):
        raise DataError("the boxes are too small to learn from: under two pixels, as the network sees them")
    model = copy.deepcopy(proposer).eval()
    config, side = model.config, round(survey.scale.pass_side)
    config.scale, config.class_ids, config.reads_crops = asdict(survey.scale), survey.class_ids, True
    smallest = min(survey.scale.class_sides) * survey.scale.zooms[-1] * side
    config.num_queries = QUERIES * (1 if smallest >= PLAIN_SIDE else 2)
    config.id2label = dict(enumerate(survey.counts))
    config.label2id = {name: number for number, name in config.id2label.items()}
    config.preprocessing = PFRPNImageProcessor({"max_pixels": side**2}, True, 0.5, for_detector=True).settings
    classifier = Classifier(config, model.backbone.channels[-1])
    assert classifier.crop_namer
    with fast_kernels(torch.zeros(0)):
        fit_verifier(classifier.verifier, specimens)
        config.reads_crops = fit_namers(classifier.namer, classifier.crop_namer, specimens, model)
    classifier.crop_namer = classifier.crop_namer if config.reads_crops else None
    classifier.shift.fill_(math.log(1 / USUAL_THRESHOLD - 1))
    model.classifier = classifier.to(model.device)
    return model


def collected(trainer: Any) -> Collection:
    """Specimens from the views of a trainer that has finished."""
    collection = Collection(trainer.accelerator.unwrap_model(trainer.model), trainer.untrained, trainer.survey)
    collection.add_views(trainer)
    collection.add_rare_classes()
    return collection


def describe(model: Any, counts: dict[str, int], quality: dict[str, Any] | None) -> None:
    """Put the classes and the quality in the config, from which the card is written."""
    summary = {key: value for key, value in (model.config.training_summary or {}).items() if key != "recall"}
    counts = {name: counts.get(name, 0) for name in model.config.class_ids}
    quality = (quality or {"images": 0}) | {"need more examples": needing_examples(counts, quality)}
    model.config.training_summary = summary | {"classes": counts, "quality": quality}


def fit_detector(trainer: Any, validation: Source | None) -> Any:
    collection = collected(trainer)
    model = with_classes(collection.model, trainer.survey, collection.specimens)
    records = islice(finished(validation), MOST_MEASURED) if validation else ()
    describe(model, trainer.survey.counts, calibrate(model, records))
    return model
