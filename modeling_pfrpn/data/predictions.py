"""A model's boxes from a file, to score or to use in place of the proposer's."""

import os
from dataclasses import replace
from itertools import takewhile
from operator import eq
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch

from ..boxes.detections import Detections
from ..common.errors import DataError
from ..common.settings import read_json
from .readers.coco import add_annotation, is_coco, read_coco
from .readers.entries import naming
from .records import Record
from .sources import Source


class SavedPredictions:
    """What `pfrpn propose` writes, any COCO file with scores, or a bare list of COCO results.

    The list has only ids, so it needs the `labelled` source that they refer to.
    """

    def __init__(self, path: str | Path, labelled: Source | None = None) -> None:
        self.path = Path(path)
        self._by_id: dict[str, Record] = {}
        self._by_name: dict[str, list[tuple[tuple[str, ...], Record]]] = {}
        source = Source(str(path))
        content: Any = read_json(self.path) if self.path.suffix.lower() == ".json" else None
        if isinstance(content, list):
            self._by_id = self._read_results(content, labelled)
            return
        for record in read_coco(content, self.path, source).records if is_coco(content) else source.records():
            parts = PurePath(record.image).parts
            self._by_name.setdefault(parts[-1], []).append((parts, record))

    def _read_results(self, results: list[dict[str, object]], labelled: Source | None) -> dict[str, Record]:
        if labelled is None:
            raise DataError(f"{self.path} is a list of COCO results, which names no files; only `evaluate` reads one")
        everything = replace(labelled, fraction=1).records()
        records = {record.id: Record(record.id, None, str(self.path), [], box_format="xywh") for record in everything}
        for number, entry in enumerate(results, 1):
            with naming(f"{self.path}: entry {number}"):
                add_annotation(entry, records, {})
        return records

    def _named(self, image: object) -> Record:
        """The entry whose path ends most like the image's."""
        if not isinstance(image, str | os.PathLike):
            raise DataError(f"the boxes in {self.path} are found by file name, so images must be given as paths")
        own = Path(image).absolute().parts
        entries = self._by_name.get(own[-1], [])
        shared = [sum(takewhile(bool, map(eq, parts[::-1], own[::-1], strict=False))) for parts, _ in entries]
        if not entries or shared.count(max(shared)) > 1:
            raise DataError(f"{self.path} has {'several entries' if entries else 'no entry'} for {image}")
        return entries[shared.index(max(shared))][1]

    def __call__(self, image: object, size_wh: tuple[int, int], image_id: str | None = None) -> Detections:
        """An image's boxes, clipped to it and best first. Names are not kept."""
        record = self._by_id[image_id] if self._by_id and image_id is not None else self._named(image)
        with naming(record.name):
            boxes = torch.from_numpy(np.array(record.boxes, dtype=np.float32).reshape(len(record.boxes), 4))
            if record.box_format == "xywh":
                boxes[:, 2:] += boxes[:, :2]
            if record.size_wh not in (None, size_wh):
                raise ValueError(f"its boxes are for an image of {record.size_wh}, not {size_wh}")
        boxes = boxes.clamp(min=0).minimum(torch.tensor(size_wh * 2))
        found = Detections.nameless(boxes, torch.tensor(record.confidence or [1.0] * len(boxes)))
        return found[(boxes[:, 2:] > boxes[:, :2]).all(1)].best(None)
