"""Proposals from a file, in place of a model's."""

import json
from pathlib import Path, PurePath
from typing import Any

import torch
from torch import Tensor

from ..common.errors import DataError
from ..data.sources import Source
from ..images.reading import LoadedImage


class PrecomputedProposals:
    """Reads what `pfrpn propose` writes: COCO with a `score` on each box, or JSON lines."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._by_name: dict[str, list[tuple[tuple[str, ...], Any, list[float]]]] = {}
        if self.path.suffix.lower() == ".jsonl":
            for number, line in enumerate(self.path.read_bytes().splitlines(), 1):
                try:
                    if row := line.strip() and json.loads(line):
                        boxes = [
                            [entry["box"][key] for key in ("xmin", "ymin", "xmax", "ymax")] for entry in row["objects"]
                        ]
                        self._add(row["file_name"], boxes, [entry["score"] for entry in row["objects"]])
                except (KeyError, TypeError, ValueError) as error:
                    raise DataError(f"{path}: line {number} is not as `pfrpn propose` writes it: {error}") from error
        else:
            for record in Source(str(path), "json").records():
                self._add(
                    record.image,
                    [[x, y, x + width, y + height] for x, y, width, height in record.boxes],
                    record.confidence,
                )

    def _add(self, name: str, boxes: Any, scores: list[float]) -> None:
        parts = PurePath(name.replace("\\", "/")).parts
        self._by_name.setdefault(parts[-1], []).append((parts, boxes, scores))

    def __call__(self, image: LoadedImage, top_k: int) -> dict[str, Tensor]:
        """The best boxes of the entry whose path ends most like the image's."""
        if image.path is None:
            raise DataError("precomputed proposals are found by file name, so images must be given as paths")
        own = Path(image.path).absolute().parts
        entries = self._by_name.get(own[-1], [])
        agreement = [
            next(
                (depth for depth, (a, b) in enumerate(zip(parts[::-1], own[::-1], strict=False)) if a != b),
                len(parts) + 0.5,
            )
            for parts, _, _ in entries
        ]
        if not entries or agreement.count(max(agreement)) > 1:
            raise DataError(f"{self.path} has {'several entries' if entries else 'no entry'} for {image.path}")
        _, boxes, scores = entries[agreement.index(max(agreement))]
        ranked, order = torch.tensor(scores, dtype=torch.float32).sort(descending=True, stable=True)
        corners = (
            torch.tensor(boxes, dtype=torch.float32)
            .view(-1, 4)
            .clamp(min=0)
            .minimum(torch.tensor(image.size_wh * 2))[order]
        )
        real = (corners[:, 2:] > corners[:, :2]).all(1)
        return {"scores": ranked[real][:top_k], "boxes": corners[real][:top_k]}
