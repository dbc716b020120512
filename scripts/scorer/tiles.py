"""The sets that the scorer learns from, as tiles on which the networks have been run."""

import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.ops import box_area

from modeling_pfrpn import DEFAULT_MODEL, PFRPNForObjectDetection, Source
from modeling_pfrpn.boxes.ops import cxcywh_to_xyxy, intersection, to_window
from modeling_pfrpn.boxes.tiling import cover
from modeling_pfrpn.data.records import Record
from modeling_pfrpn.fewshot.learned.scale import IDEAL, OVERLAP, SMALL, mean_side, sizes
from modeling_pfrpn.fewshot.learned.viewer import SHAPES
from modeling_pfrpn.images.pixels import normalize, resized, to_tensor

from .synthetic import drawn_set

Tile = dict[str, Any]
PHOTOGRAPHS = {"voc": (0, 500), "coco": (0, 300), "coco-b": (300, 1100)}
DRAWN_SETS = 10


def _records(path: Path, start: int = 0, end: int | None = None) -> Iterator[Record]:
    return islice(Source(str(path)).records(), start, end)


def _zoom(records: Iterable[Record]) -> float:
    """For the smallest of the set's common classes."""
    by_class: dict[str, list[float]] = {}
    for record in map(Record.checked, records):
        for name, size in zip(record.labels, sizes(torch.tensor(record.boxes), record.size_wh or ()), strict=True):
            by_class.setdefault(name, []).append(float(size))
    common = min(10, max(map(len, by_class.values())))
    smallest = min(float(torch.tensor(found).quantile(0.5)) for found in by_class.values() if len(found) >= common)
    return min(max(IDEAL / smallest, 1.7), 3.5) if smallest < SMALL else 1


def training_sets(data: Path) -> Iterator[tuple[str, Callable[[], Iterable[Record]], float]]:
    """Each set's name, its records and its zoom. A set of small objects is there twice."""
    for name, span in PHOTOGRAPHS.items():
        yield name, partial(_records, data / name.split("-")[0], *span), 1
    for seed in range(DRAWN_SETS):
        yield f"drawn-{seed}", partial(drawn_set, seed, 12), 1
    for file in sorted((data / "varied").glob("*.parquet")):
        yield file.stem, partial(_records, file), 1
        if (zoom := _zoom(_records(file))) > 1:
            yield f"{file.stem}@z", partial(_records, file), zoom


class Tiler:
    """The default proposer was trained on most of these images, so an older one, which knows fewer, proposes too."""

    def __init__(self, older: Path) -> None:
        load = partial(PFRPNForObjectDetection.from_pretrained, dtype=torch.bfloat16)
        self.proposers = {"new": load(DEFAULT_MODEL).eval(), "old": load(older).eval()}

    @torch.inference_mode()
    def look(self, rgb: Image.Image) -> Tile:
        pixels = to_tensor(resized(rgb, SHAPES.resized_size(rgb.size))).contiguous()
        values = normalize(pixels)[None]
        maps = self.proposers["new"].extract_features(values)
        tile: Tile = {"maps": torch.cat(maps, 1)[0].permute(1, 2, 0).half().contiguous(), "px": pixels}
        for name, proposer in self.proposers.items():
            output = proposer(values, backbone_features=maps, num_queries=proposer.config.most_queries)
            tile[name] = cxcywh_to_xyxy(output.pred_boxes[0].float()).clamp(0, 1), output.scores[0].float()
        return tile

    def __call__(self, records: Iterable[Record], zoom: float) -> Iterator[Tile]:
        """Each image whole, or two of its tiles, mostly such as hold an object."""
        rng = random.Random(0)
        for number, entry in enumerate(records):
            image, record = entry.open()
            boxes, side = torch.tensor(record.boxes).float().view(-1, 4), round(mean_side(image.size_wh) / zoom)
            windows = cover((0, 0, *image.size_wh), image.size_wh if zoom == 1 else (side, side), OVERLAP)
            rng.shuffle(windows)
            shown = {window: intersection(boxes, torch.tensor(window)) / (box_area(boxes) + 1e-6) for window in windows}
            for window in sorted(windows, key=lambda one: not (shown[one] > 0.9).any() and rng.random() < 0.8)[:2]:
                kept = shown[window] > 0.05
                yield self.look(image.rgb.crop(window)) | {
                    "gt": to_window(boxes, torch.tensor(window)).clamp(0, 1)[kept],
                    "labels": [name for name, inside in zip(record.labels, kept, strict=True) if inside],
                    "ignore": (torch.tensor(record.crowd, dtype=torch.bool) | (shown[window] < 0.8))[kept],
                    "image": number,
                }
