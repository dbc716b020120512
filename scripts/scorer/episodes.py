"""Few-shot tasks drawn from a set's tiles, as evidence and right answers."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from modeling_pfrpn.boxes.detections import Detections
from modeling_pfrpn.fewshot.learned.background import LEAST_CELLS, all_background, without_look_alikes
from modeling_pfrpn.fewshot.learned.evidence import Evidence, Memory
from modeling_pfrpn.fewshot.learned.samples import Sampler
from modeling_pfrpn.fewshot.learned.scorer import moved
from modeling_pfrpn.fewshot.learned.views import NEGATIVE, LabelledView, View

from .tiles import Tile

PROPOSERS = ("new", "old")
SHOTS = (1, 1, 2, 3, 5, 5, 5, 5, 10)
MOST_VIEWS = 14


@dataclass
class Query:
    """A view's evidence, the objects of the task's classes, and regions that count neither way."""

    evidence: Evidence
    gt_boxes: Tensor
    ignored: Tensor
    task: int


def view_of(tile: Tile, proposer: str) -> View:
    found = Detections.nameless(*tile[proposer]).best(300, 0.5)
    view = View(tile["px"], tile["maps"].unflatten(2, (4, -1)), found.boxes, found.scores)
    view.boxes = view.boxes * view.corner
    return view


def _labels(tile: Tile, classes: list[str]) -> Tensor:
    return torch.tensor([classes.index(name) if name in classes else NEGATIVE for name in tile["labels"]]).long()


def _whole(tile: Tile) -> list[str]:
    return [name for name, cut in zip(tile["labels"], tile["ignore"], strict=True) if not cut]


def _classes(tiles: list[Tile], rng: random.Random, photographs: bool) -> list[str]:
    """Mostly all of a set's classes; otherwise a few, so that the others are things to reject."""
    counts = Counter(name for tile in tiles for name in set(_whole(tile)))
    names = sorted(name for name, count in counts.items() if count >= (10 if photographs else 2))
    most = rng.randint(1, 5) if photographs else 14 if rng.random() < 0.75 else rng.randint(1, min(len(names), 4))
    return rng.sample(names, min(len(names), most))


def _support(tiles: list[Tile], classes: list[str], shots: int, rng: random.Random) -> dict[int, list[int]]:
    """The chosen boxes of each chosen tile."""
    chosen: dict[int, list[int]] = {}
    counts, each = Counter[str](), rng.choice((1, 2, 3, 5))
    for index in rng.sample(range(len(tiles)), len(tiles)):
        tile, here = tiles[index], Counter[str]()
        for box in rng.sample(range(len(tile["labels"])), len(tile["labels"])):
            name = tile["labels"][box]
            if name in classes and not tile["ignore"][box] and counts[name] < shots and here[name] < each:
                chosen.setdefault(index, []).append(box)
                counts[name] += 1
                here[name] += 1
        if len(chosen) >= min(MOST_VIEWS, len(tiles) // 2):
            break
    return chosen


def _habit(rng: random.Random) -> Tensor:
    """How far outwards a person moves each side of a box. Some draw loosely, or box only a part of the thing."""
    kind = rng.random()
    if kind < 0.85:
        return torch.zeros(4)
    if kind < 0.95:
        return torch.tensor([rng.uniform(0.05, 0.3), rng.uniform(0.05, 0.3)] * 2)
    return torch.tensor([-0.1] * 4).index_fill(0, torch.tensor(rng.randrange(4)), rng.uniform(-0.45, 0.4))


def _drawn(tile: Tile, view: View, habit: Tensor) -> Tensor:
    return moved(tile["gt"] * view.corner, habit).clamp(torch.zeros(4), view.corner)


def _query(memory: Memory, view: View, gt_boxes: Tensor, ignored: Tensor, task: int) -> Query:
    evidence = memory.evidence(view)
    halves = {name: getattr(evidence, name).half() for name in ("looks", "plain", "by_side")}
    return Query(replace(evidence, **halves), gt_boxes, ignored, task)


@dataclass
class Episodes:
    """`foreign` are tiles of other sets, which show none of this one's classes."""

    tiles: list[Tile]
    foreign: list[Tile]
    clutter: Tile
    photographs: bool
    rng: random.Random

    def __post_init__(self) -> None:
        self.views = {proposer: [view_of(tile, proposer) for tile in self.tiles] for proposer in PROPOSERS}

    def _memory(self, chosen: dict[int, list[int]], classes: list[str], habit: Tensor, proposer: str) -> Memory:
        """Some examples' images are complete, and some are hidden, as if the examples had been cut out."""
        kind, seen = self.rng.choices(("partial", "complete", "hidden"), (0.8, 0.14, 0.06))[0], []
        for index, picked in chosen.items():
            tile, view = self.tiles[index], self.views[proposer][index]
            boxes, labels, complete = _drawn(tile, view, habit), _labels(tile, classes), kind == "complete"
            used = (labels != NEGATIVE) & ~tile["ignore"] if complete else torch.tensor(picked)
            others = boxes[(labels != NEGATIVE) & tile["ignore"] & complete]
            others = view.corner[None] * torch.tensor([0, 0, 1, 1]) if kind == "hidden" else others
            seen.append(without_look_alikes(LabelledView(view, boxes[used], labels[used], others, complete)))
        if sum(int(one.free_cells.sum()) for one in seen) < LEAST_CELLS:
            seen.append(all_background(view_of(self.clutter, proposer)))
        return Memory.fit(Sampler.fit(seen, len(seen), sum(len(one.boxes) for one in seen)), seen)

    def __call__(self, task: int) -> Iterator[Query]:
        tiles, rng, proposer = self.tiles, self.rng, PROPOSERS[task % 2]
        chosen = _support(tiles, _classes(tiles, rng, self.photographs), rng.choice(SHOTS), rng)
        classes = sorted({tiles[index]["labels"][box] for index, boxes in chosen.items() for box in boxes})
        habit = _habit(rng)
        memory = self._memory(chosen, classes, habit, proposer)

        taken = {tiles[index]["image"] for index in chosen}
        rest = [index for index in rng.sample(range(len(tiles)), len(tiles)) if tiles[index]["image"] not in taken]
        showing = [index for index in rest if set(tiles[index]["labels"]) & set(classes)]
        for index in list(dict.fromkeys(showing[:6] + rest))[: 11 if self.photographs else 7]:
            tile, view, known = tiles[index], self.views[proposer][index], _labels(tiles[index], classes) != NEGATIVE
            boxes = _drawn(tile, view, habit)
            yield _query(memory, view, boxes[known & ~tile["ignore"]], boxes[known & tile["ignore"]], task)
        yield _query(memory, view_of(rng.choice(self.foreign), proposer), torch.zeros(0, 4), torch.zeros(0, 4), task)
