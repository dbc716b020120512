"""What the labels say before training: the classes, and the scale at which to look for them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median
from typing import Any

import torch
from torch import Tensor

from ...common.errors import DataError
from ...data.records import NOT_THIS, Record, numbered
from ...fewshot.learned.scale import PASS_SIDE, lengths, mean_side, sizes, zooms_for
from ...model.dense.neck import CELL
from ...model.detector.passes import SMALL, Scale
from ...model.image_processing_pfrpn import PFRPNImageProcessor
from ..sources import TrainingSource

MOST_IMAGES = 5000
IDEAL = 32
"""A class that is mostly smaller than `SMALL` in one pass is enlarged to this side."""
VIEW_SHARE = 0.81
"""A view's side, as a share of a pass's. Views are mostly crops, so objects still have their size on average."""
SHOWCASES = 3


@dataclass
class Survey:
    """`counts` has the classes that have boxes, in the order of `class_ids`, and `showcases` a few images of each."""

    counts: dict[str, int]
    class_ids: dict[str, int]
    scale: Scale
    view_hw: tuple[int, int]
    showcases: dict[str, list[Record]]

    @classmethod
    def of(cls, sources: Sequence[TrainingSource], model: Any, processor: PFRPNImageProcessor) -> Survey:
        if not model.config.dense:
            raise DataError("a detector needs a dense model, such as the default one")
        by_class: dict[str, list[Tensor]] = defaultdict(list)
        showcases: dict[str, list[Record]] = defaultdict(list)
        ids, counts, shapes, longest = dict[str, int](), Counter[str](), [], 0.0
        for source in (source for source in sources if source.weight > 0):
            ids = numbered(ids, source.class_ids) if ids else source.class_ids
            for given in islice(source.records(0), MOST_IMAGES):
                record = given.checked()
                assert record.size_wh
                boxes = torch.tensor(record.boxes, dtype=torch.float32)
                shapes.append(record.size_wh)
                measures = sizes(boxes, record.size_wh), lengths(boxes, record.size_wh)
                for name, crowd, size, length in zip(record.labels, record.crowd, *measures, strict=True):
                    if not crowd and name != NOT_THIS and size > 0:
                        by_class[name].append(size)
                        longest = max(longest, float(length))
                        if len(showcases[name]) < SHOWCASES and not any(one is record for one in showcases[name]):
                            showcases[name].append(record)
                        counts[name] += 1
        if not counts:
            raise DataError(f"{sources[0].path}: no boxes to learn from")
        ids = {name: number for name, number in numbered(ids, counts).items() if name != NOT_THIS}
        measured = {name: torch.stack(by_class[name]) for name in ids if counts[name]}
        pass_side, sides = mean_side(processor.resized_size((1, 1))), sorted(map(mean_side, shapes))
        limits = (limit * PASS_SIDE / pass_side for limit in (SMALL, IDEAL))
        zooms = zooms_for(measured, longest, median(sides), *limits)
        usual = [float(values.median()) / PASS_SIDE for values in measured.values()]
        aspect = median(width / height for width, height in shapes) if zooms == [1] else 1
        height, width = (max(2, round(VIEW_SHARE * pass_side * aspect**power / CELL)) * CELL for power in (-0.5, 0.5))
        scale = Scale(pass_side, zooms, [sides[0], median(sides), sides[-1]], usual)
        return cls({name: counts[name] for name in measured}, ids, scale, (height, width), dict(showcases))

    def scaled(self, source: TrainingSource) -> TrainingSource:
        """The source with views at each level, and twice as many at the closest."""
        scaled, zooms = copy.copy(source), (*self.scale.zooms, self.scale.zooms[-1])
        scaled.augmentation = replace(source.augmentation, zooms=source.augmentation.zooms or zooms, margins=False)
        return scaled
