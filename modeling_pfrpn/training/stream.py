"""The endless stream of training batches.

Sample n depends only on the seed and n. Processes and workers so take their turns at one sequence, a resumed run
starts where it stopped, and whatever a reader skips is never decoded.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, count, islice, product
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from ..common.digests import fingerprint
from ..common.errors import DataError
from ..data.records import Record
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from .augmentation.chance import seeded
from .augmentation.transforms import RECORDS_PER_VIEW, make_view
from .batches import Sample, packed
from .sources import TrainingSource

Pending = Callable[[], Sample]
"""A sample that is not decoded yet."""
Opener = Callable[[TrainingSource], Iterator[Pending]]


def _seed(*parts: Any) -> int:
    return int(fingerprint(parts), 16) % 2**32


def _draw(records: Sequence[Record], source: TrainingSource, processor: PFRPNImageProcessor, seed: int) -> Sample:
    with seeded(seed):
        return Sample(records[0].name, *make_view(records, source.augmentation, processor))


def fresh_samples(source: TrainingSource, processor: PFRPNImageProcessor, seed: int) -> Iterator[Pending]:
    """Pass after pass over the source, each in a new order."""
    recent: deque[Record] = deque(maxlen=RECORDS_PER_VIEW)
    for epoch in count():
        for index, record in enumerate(source.records(_seed(seed, source.seed, epoch))):
            recent.extendleft([record] * (1 if recent else RECORDS_PER_VIEW))
            yield partial(_draw, tuple(recent), source, processor, _seed(seed, source.seed, epoch, index))
        if not recent:
            raise DataError(f"{source.path}: no images to train on")


def _as_taught(source: TrainingSource, pending: Pending) -> Sample:
    """With its source's teacher, or else with no model's labels at all."""
    sample = pending()
    if source.model_labels:
        return replace(sample, teacher=source.teacher)
    return replace(sample, targets=sample.targets[~sample.targets.model_labelled])


@dataclass
class BatchStream(IterableDataset[dict[str, Any]]):
    """One process's batches from a weighted mixture.

    Each of `openers` starts a source's endless samples at one input size. The sizes take turns, a batch each.
    """

    sources: list[TrainingSource]
    openers: Sequence[Opener]
    batch_size: int
    seed: int
    rank: int = 0
    processes: int = 1
    batches_done: int = 0
    # Trainer takes a step before it asks whether it has taken the last.
    batches: int | None = None

    def _mixture(self, turn: int) -> Iterator[Pending]:
        streams = [map(partial(partial, _as_taught, source), self.openers[turn](source)) for source in self.sources]
        chooser, weights = random.Random(self.seed + turn), [source.weight for source in self.sources]
        while True:
            yield next(chooser.choices(streams, weights)[0])

    def each_once(self, most: int) -> Iterator[Sample]:
        """About so many samples, by the sources' weights, and no cached one twice."""
        total = sum(source.weight for source in self.sources) * len(self.openers)
        for opener, source in product(self.openers, self.sources):
            cached = source.cached_views // len(self.openers)
            count = min(cached, most) or math.ceil(most * source.weight / total)
            for pending in islice(opener(source), count):
                yield _as_taught(source, pending)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        turn, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker:
            # `datasets` would give each worker only some of the files, which makes the order depend on their number.
            torch.utils.data._utils.worker._worker_info = None
        sizes = [batched(self._mixture(size), self.batch_size * self.processes) for size in range(len(self.openers))]
        # In one step all processes work at one size, so that none waits for another.
        for step in islice(
            chain.from_iterable(zip(*sizes, strict=True)), self.batches_done + turn, self.batches, workers
        ):
            yield packed([pending() for pending in step[self.rank * self.batch_size :][: self.batch_size]])
