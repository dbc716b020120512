"""Finding and naming objects at one scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import torch
from PIL import Image
from torch import Tensor

from ...boxes.detections import Detections
from ...boxes.ops import intersection
from ...proposal.tiling import Window
from ..support import NOT_THIS, ExampleImage
from .evidence import SCANNED, Memory
from .naming import Namer, in_view
from .scale import ExampleWindow
from .scorer import default_scorer
from .viewer import Viewer
from .views import NEGATIVE, LabelledView, View

VIEWS_HELD = 32
WORTH_A_CROP = 0.12
NAME_WEIGHT = 0.5
"""A box's score is its chance of being on an object, times the chance of its name to this power."""
SECOND_NAME = 0.25
"""The same for its second name, times this."""


@dataclass
class Level:
    """`classes` are the numbers of those that have examples at this zoom. One class alone needs no `namer`."""

    zoom: Tensor
    classes: Tensor
    memory: Memory
    namer: Namer | None

    @classmethod
    def fit(cls, viewer: Viewer, plan: list[ExampleWindow], names: list[str], zoom: float) -> "Level | None":
        """None if the windows hold no example."""
        used = [name for image, _, held in plan for name, one in zip(image.labels, held, strict=True) if one]
        present = [name for name in names if name in used]
        if not present:
            return None
        # Views with examples come first, from all over the set, since the first ones stand for all.
        order = torch.randperm(len(plan), generator=torch.Generator().manual_seed(0)).tolist()
        plan = [plan[index] for index in (order if len(plan) > VIEWS_HELD else range(len(plan)))]
        plan.sort(key=lambda entry: all(entry[0].labels[index] == NOT_THIS for index in entry[2].nonzero()))
        numbers = {name: number for number, name in enumerate(present)} | {NOT_THIS: NEGATIVE}
        needs_names, described = len(set(used)) > 1, []

        def views() -> Iterator[LabelledView]:
            opened = None
            for image, window, held in plan:
                opened = opened if opened and opened[0] is image else (image, image.open())
                view = viewer.example_view(image, opened[1], window)
                seen = _labelled(image, view, window, held, numbers)
                if needs_names and held.any():
                    crops = viewer.crops(opened[1], image.boxes[held] * torch.tensor(image.size_wh * 2))
                    described.append((in_view(view, seen.boxes), crops, seen.labels % (len(present) + 1)))
                yield seen

        stream = views()
        some = list(islice(stream, VIEWS_HELD))
        memory = Memory.fit(some, chain(some, stream), len(plan), len(used) - used.count(NOT_THIS))
        namer = Namer.fit(*map(torch.cat, zip(*described, strict=True))) if needs_names else None
        return cls(torch.tensor(zoom), torch.tensor([names.index(name) for name in present]), memory, namer)

    def find(self, viewer: Viewer, rgb: Image.Image, window: Window, view: View, scans: bool) -> Detections:
        """A view's boxes, in the pixels of `rgb`."""
        scorer = default_scorer()
        short = scorer.shortlist(self.memory.evidence(view, SCANNED * scans))
        inside, chances = short.boxes.clamp(torch.zeros(4), view.corner), scorer.chances(short)
        origin = torch.tensor(window[:2] * 2)
        boxes = origin + inside / view.corner * (torch.tensor(window[2:] * 2) - origin)
        real = (inside[:, 2:] - inside[:, :2] >= 1).all(1)
        inside, boxes, chances, names = inside[real], boxes[real], chances[real], torch.ones(int(real.sum()), 1)
        if self.namer and len(boxes):
            names = self.namer(
                in_view(view, inside), chances > WORTH_A_CROP, lambda some: viewer.crops(rgb, boxes[some])
            )
        # What is left of the probabilities belongs to the negative examples.
        names = names[:, : len(self.classes)]
        wanted = names.sum(1).clamp(min=1e-9)
        best, labels = (names / wanted[:, None]).topk(min(2, names.shape[1]))
        best, labels = best**NAME_WEIGHT, self.classes[labels]
        shares = SECOND_NAME * best[:, -1] / best[:, 0] * (best.shape[1] > 1)
        scores = chances * wanted * best[:, 0]
        return Detections(boxes, scores, labels[:, 0], second_labels=labels[:, -1], second_shares=shares)


def _labelled(image: ExampleImage, view: View, window: Window, held: Tensor, numbers: dict[str, int]) -> LabelledView:
    origin = torch.tensor(window[:2] * 2)
    boxes = torch.cat([image.boxes, image.crowds]) * torch.tensor(image.size_wh * 2)
    boxes = (boxes - origin) / (torch.tensor(window[2:] * 2) - origin) * view.corner
    own, crowds = boxes.split([len(image.boxes), len(image.crowds)])
    objects = torch.tensor([name != NOT_THIS for name in image.labels], dtype=torch.bool)
    others = torch.cat([own[objects & ~held], crowds])
    others = others[intersection(others, view.corner * torch.tensor([0, 0, 1, 1])) > 0]
    labels = [numbers[name] for name, one in zip(image.labels, held, strict=True) if one]
    return LabelledView(view, own[held], torch.tensor(labels, dtype=torch.long), others, image.complete)
