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
from ..augmentation.views import name_code
from ..recipe import ListedSource
from ..stream import Sample, collate, fresh_samples
from .survey import Survey

BACKGROUND = -1
OBJECTS_A_VIEW, MISTAKES_A_VIEW = 20, 14
MOST_OBJECTS, MOST_MISTAKES, LEAST_A_CLASS = 1500, 1500, 20
FEW = 4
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
    """An even share of each class, however many views are added."""

    def __init__(self, model: Any, survey: Survey) -> None:
        self.model, self.survey, self._random = model, survey, random.Random(0)
        self._numbers = {name_code(name): number for number, name in enumerate(survey.counts)}
        self._kept: dict[tuple[int, bool], list[Specimen]] = {}
        self._met = Counter[tuple[int, bool]]()

    @property
    def specimens(self) -> list[Specimen]:
        return [specimen for kept in self._kept.values() for specimen in kept]

    @torch.no_grad()
    def add(self, views: Iterable[Sample]) -> None:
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
                self.add(pending() for pending in islice(fresh_samples(source, processor, 0), FEW))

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
        model, batch, targets = self.model, collate([view]), view.targets
        pixel_values = batch["pixel_values"].to(model.device)
        if view.features is None:
            features = model.extract_features(pixel_values)
        else:
            features = batch["backbone_features"][0].to(model.device).split(list(model.backbone.channels), 1)
        output = model.propose(pixel_values, backbone_features=features)
        found, scores = cxcywh_to_xyxy(output.pred_boxes[0]).clamp(0, 1).cpu(), output.scores[0].cpu()
        found = found[nms(found, scores, COPY_IOU)]

        known = torch.tensor([abs(code) in self._numbers for code in targets.names.tolist()], dtype=torch.bool)
        objects = targets[known & (targets.weights > SURE_WEIGHT)]
        objects = objects[torch.tensor(self._random.sample(range(len(objects.boxes)), len(objects.boxes))).long()]
        objects = objects[:OBJECTS_A_VIEW]
        # Half of the time an object is seen as it will be in use: through the model's own box.
        overlap, nearest = box_iou(objects.boxes, found).max(1)
        boxes = torch.where((overlap > 0.6)[:, None] & (self._random.random() < 0.5), found[nearest], objects.boxes)
        ignored, unwanted = targets.boxes[targets.weights == 0], targets.boxes[targets.weights < 0]
        free = pad(box_iou(found, targets.boxes), (0, 1)).amax(1) < 0.35
        free &= (intersection(found[:, None], ignored) < 0.9 * box_area(found)[:, None]).all(1)
        boxes = torch.cat([boxes, unwanted, found[free][:MISTAKES_A_VIEW]])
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
