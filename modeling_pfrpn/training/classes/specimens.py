"""The boxes of training views that the class head is fitted to: the objects, and what is mistaken for them."""

import random
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torchvision.ops import box_area, box_iou, nms

from ...boxes.ops import cxcywh_to_xyxy, intersection
from ...data.records import Annotations
from ...model.detector.classifier import COPY_IOU
from ...model.detector.description import Seen
from ...model.image_processing_pfrpn import PFRPNImageProcessor
from ...model.parts.kernels import fast_kernels
from ..augmentation.transforms import Augmentation
from ..augmentation.views import Targets, name_code
from ..batches import Sample, model_inputs, packed
from ..sources import ListedSource
from ..stream import fresh_samples
from .survey import Survey

BACKGROUND = -1
OBJECTS_A_VIEW, MISTAKES_A_VIEW = 20, 8
MOST_OBJECTS, MOST_MISTAKES, LEAST_A_CLASS = 1500, 1500, 20
MOST_VIEWS, FEW = 600, 4
SURE_WEIGHT = 0.38


@dataclass
class Specimen:
    """`row` is `Seen.in_view`'s, and `close_up` is `Seen.in_crops`'s once it has been needed."""

    row: Tensor
    label: int
    by_person: bool
    mirrored: bool
    image_id: str
    pixels: Tensor
    box: Tensor
    close_up: Tensor | None = None


class Collection:
    """An even share of each class, however many views are added.

    The trained model has learnt its own views' mistakes, so the `untrained` one shows those that new images will bring.
    """

    def __init__(self, model: Any, untrained: Any, survey: Survey) -> None:
        self.model, self.untrained, self.survey, self._random = model, untrained, survey, random.Random(0)
        self._numbers = {name_code(name): number for number, name in enumerate(survey.counts)}
        self._kept: dict[tuple[int, bool], list[Specimen]] = {}
        self._met = Counter[tuple[int, bool]]()

    @property
    def specimens(self) -> list[Specimen]:
        return [specimen for kept in self._kept.values() for specimen in kept]

    def add_views(self, trainer: Any, sources: slice = slice(None)) -> None:
        """Those of a trainer that has finished with the model."""
        trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False).eval()
        stream = replace(trainer.train_dataset, sources=trainer.train_dataset.sources[sources])
        with torch.autocast(trainer.args.device.type, torch.bfloat16, enabled=trainer.args.bf16):
            self._add(stream.each_once(MOST_VIEWS))

    @torch.no_grad()
    def _add(self, views: Iterable[Sample]) -> None:
        for view in views:
            for specimen in self._of_view(view):
                self._offer(specimen)

    def add_rare_classes(self) -> None:
        """Views of their own for the classes that chance has passed over."""
        height, width = self.survey.view_hw
        processor = PFRPNImageProcessor({"height": height, "width": width}, antialias=True)
        for number, (name, records) in enumerate((name, self.survey.showcases[name]) for name in self.survey.counts):
            if self._met[number, True] + self._met[number, False] < FEW:
                # With the other boxes as regions to ignore, the views are round this class's.
                only = [replace(one, crowd=[label != name for label in one.labels], complete=False) for one in records]
                source = self.survey.scaled(ListedSource(name, augmentation=Augmentation(), listed=Annotations(only)))
                self._add(pending() for pending in islice(fresh_samples(source, processor, 0), FEW))

    def _offer(self, specimen: Specimen) -> None:
        key = specimen.label, specimen.by_person
        room = MOST_MISTAKES if key[0] == BACKGROUND else max(MOST_OBJECTS // len(self._numbers), LEAST_A_CLASS)
        room = room if specimen.by_person else room // 4
        kept, self._met[key] = self._kept.setdefault(key, []), self._met[key] + 1
        if len(kept) < room:
            kept.append(specimen)
        elif (place := self._random.randrange(self._met[key])) < room:
            kept[place] = specimen

    def _of_view(self, view: Sample) -> list[Specimen]:
        model, batch, targets = self.model, model_inputs(packed([view])), view.targets
        pixel_values = batch["pixel_values"].to(model.device)
        if view.features is None:
            features = model.extract_features(pixel_values)
        else:
            features = batch["backbone_features"][0].to(model.device).split(list(model.backbone.channels), 1)
        found, proposed = (_distinct_boxes(one, pixel_values, features) for one in (model, self.untrained))

        known = torch.tensor([abs(code) in self._numbers for code in targets.names.tolist()], dtype=torch.bool)
        objects = targets[known & (targets.weights > SURE_WEIGHT)]
        objects = objects[torch.tensor(self._random.sample(range(len(objects.boxes)), len(objects.boxes))).long()]
        objects = objects[:OBJECTS_A_VIEW]
        # Half of the time an object is seen as it will be in use: through a box that was not fitted to it.
        overlap, nearest = box_iou(objects.boxes, proposed).max(1)
        boxes = torch.where((overlap > 0.6)[:, None] & (self._random.random() < 0.5), proposed[nearest], objects.boxes)
        unwanted = targets.boxes[targets.weights < 0]
        boxes = torch.cat([boxes, unwanted, _mistakes(found, targets), _mistakes(proposed, targets)])
        with fast_kernels(pixel_values):
            rows = Seen.of(pixel_values, features, None, 0).in_view(boxes.to(model.device)).cpu()

        labels = [self._numbers[abs(code)] for code in objects.names.tolist()]
        # Where a model has completed the labels, the background is its guess too.
        sure = (~objects.model_labelled).tolist() + [True] * len(unwanted)
        sure += [not targets.model_labelled.any()] * (len(boxes) - len(sure))
        labels += [BACKGROUND] * (len(boxes) - len(labels))
        mirrored = bool((targets.names < 0).any())
        return [
            Specimen(row.half(), label, by_person, mirrored, view.image_id, view.pixels, box)
            for row, label, by_person, box in zip(rows, labels, sure, boxes, strict=True)
        ]


def _distinct_boxes(model: Any, pixel_values: Tensor, features: tuple[Tensor, ...]) -> Tensor:
    output = model.propose(pixel_values, backbone_features=features)
    boxes = cxcywh_to_xyxy(output.pred_boxes[0]).clamp(0, 1).cpu()
    return boxes[nms(boxes, output.scores[0].cpu(), COPY_IOU)]


def _mistakes(boxes: Tensor, targets: Targets) -> Tensor:
    """The best boxes that are on no known object, and in no region that is to be ignored."""
    free = pad(box_iou(boxes, targets.boxes), (0, 1)).amax(1) < 0.35
    free &= (intersection(boxes[:, None], targets.boxes[targets.weights == 0]) < 0.9 * box_area(boxes)[:, None]).all(1)
    return boxes[free][:MISTAKES_A_VIEW]
