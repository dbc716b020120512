"""Finding and naming objects at one scale."""

import random
from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain, starmap

import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_area

from ...boxes.detections import Detections
from ...boxes.ops import intersection, to_window
from ...boxes.tiling import Window
from ...data.records import NOT_THIS
from ..support import ExampleImage
from .background import LEAST_CELLS, all_background, clutter, without_look_alikes
from .evidence import SCANNED, Memory
from .naming import Namer, in_view
from .samples import Sampler
from .scale import ExampleWindow
from .scorer import default_scorer
from .viewer import Viewer
from .views import NEGATIVE, LabelledView, View

VIEWS_HELD = 32
MOST_EXAMPLES = 100
FALSE_ALARM, MOST_FALSE_BOXES = 0.15, 8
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
    def fit(cls, viewer: Viewer, plan: list[ExampleWindow], names: list[str], zoom: float) -> Level | None:
        """None if the windows hold no example."""
        plan = _thinned(plan)
        used = [name for image, _, held in plan for name, one in zip(image.labels, held, strict=True) if one]
        present = [name for name in names if name in used]
        if not present:
            return None
        numbers = {name: number for number, name in enumerate(present)} | {NOT_THIS: NEGATIVE}
        needs_names, described = len(set(used)) > 1 or any(image.complete for image, _, _ in plan), []

        def describe(image: ExampleImage, window: Window, view: View, boxes: Tensor, labels: Tensor) -> None:
            if needs_names and len(boxes):
                crops = viewer.example_crops(image, view.in_image(boxes, window))
                described.append((in_view(view, boxes), crops, labels % (len(present) + 1)))

        def labelled(image: ExampleImage, window: Window, held: Tensor) -> LabelledView:
            seen = _labelled(image, viewer.example_view(image, window), window, held, numbers)
            describe(image, window, seen.view, seen.boxes, seen.labels)
            return without_look_alikes(seen)

        some = list(starmap(labelled, plan[:VIEWS_HELD]))
        if sum(int(seen.free_cells.sum()) for seen in some) < LEAST_CELLS:
            some.append(all_background(viewer.view(drawn := clutter(), (0, 0, *drawn.size))))
        kept, examples = viewer.kept, len(used) - used.count(NOT_THIS)
        sampler = (kept.sampler if kept else Sampler.fit)(some, len(some) + len(plan[VIEWS_HELD:]), examples)
        memory = Memory.fit(sampler, chain(some, starmap(labelled, plan[VIEWS_HELD:])))
        for (image, window, _), seen in zip(plan[:VIEWS_HELD], some, strict=False):
            if seen.complete:
                known, key = kept.false_boxes if kept else {}, (image, window)
                wrong = known[key] = known[key] if key in known else _false_boxes(memory, seen)
                describe(image, window, seen.view, wrong, torch.full((len(wrong),), NEGATIVE))
        rows = [torch.cat(column) for column in zip(*described, strict=True)]
        namer = Namer.fit(*rows) if rows and rows[2].any() else None
        return cls(torch.tensor(zoom), torch.tensor([names.index(name) for name in present]), memory, namer)

    def find(self, viewer: Viewer, rgb: Image.Image, window: Window, view: View, scans: bool) -> Detections:
        """A view's boxes, in the pixels of `rgb`."""
        scorer = default_scorer()
        short = scorer.shortlist(self.memory.evidence(view, SCANNED * scans))
        inside, chances = short.boxes.clamp(torch.zeros(4), view.corner), scorer.chances(short)
        boxes = view.in_image(inside, window)
        real = (inside[:, 2:] - inside[:, :2] >= 1).all(1)
        inside, boxes, chances, names = inside[real], boxes[real], chances[real], torch.ones(int(real.sum()), 1)
        if self.namer and len(boxes):
            crops = partial(viewer.crops, rgb)
            crops = partial(viewer.kept.crops, view, crops) if viewer.kept else crops
            names = self.namer(in_view(view, inside), chances > WORTH_A_CROP, lambda some: crops(boxes[some]))
        # What is left of the probabilities belongs to the negative examples.
        names = names[:, : len(self.classes)]
        wanted = names.sum(1).clamp(min=1e-9)
        best, labels = (names / wanted[:, None]).topk(min(2, names.shape[1]))
        best, labels = best**NAME_WEIGHT, self.classes[labels]
        shares = SECOND_NAME * best[:, -1] / best[:, 0] * (best.shape[1] > 1)
        scores = chances * wanted * best[:, 0]
        return Detections(boxes, scores, labels[:, 0], second_labels=labels[:, -1], second_shares=shares)


def _thinned(plan: list[ExampleWindow]) -> list[ExampleWindow]:
    """At most `MOST_EXAMPLES` a class, from all over the set. The first windows stand for all, so they are mixed."""
    places = [(number, int(box)) for number, (_, _, held) in enumerate(plan) for box in held.nonzero()]
    rng, counts = random.Random(0), Counter[str]()
    kept = [(image, window, held.clone()) for image, window, held in plan]
    for number, box in rng.sample(places, len(places)):
        counts[name := plan[number][0].labels[box]] += 1
        kept[number][2][box] = counts[name] <= MOST_EXAMPLES
    kept = [new for new, old in zip(kept, plan, strict=True) if new[2].any() or not old[2].any()]
    if len(kept) > VIEWS_HELD:
        rng.shuffle(kept)
        first = next((part for part in kept if any(part[0].labels[box] != NOT_THIS for box in part[2].nonzero())), None)
        kept.sort(key=lambda part: part is not first)
    return kept


def _false_boxes(memory: Memory, seen: LabelledView) -> Tensor:
    """What is still found in a complete view's background. These become negative examples."""
    short = default_scorer().shortlist(memory.evidence(seen.view))
    boxes = short.boxes.clamp(torch.zeros(4), seen.view.corner)
    clear = (intersection(boxes[:, None], seen.objects) < 0.3 * box_area(boxes)[:, None]).all(1)
    return boxes[clear & (default_scorer().chances(short) > FALSE_ALARM)][:MOST_FALSE_BOXES]


def _labelled(image: ExampleImage, view: View, window: Window, held: Tensor, numbers: dict[str, int]) -> LabelledView:
    boxes = torch.cat([image.boxes, image.crowds]) * torch.tensor(image.size_wh * 2)
    boxes = to_window(boxes, torch.tensor(window)) * view.corner
    own, crowds = boxes.split([len(image.boxes), len(image.crowds)])
    others = torch.cat([own[image.wanted & ~held], crowds])
    others = others[intersection(others, view.corner * torch.tensor([0, 0, 1, 1])) > 0]
    labels = [numbers[name] for name, one in zip(image.labels, held, strict=True) if one]
    return LabelledView(view, own[held], torch.tensor(labels, dtype=torch.long), others, image.complete)
