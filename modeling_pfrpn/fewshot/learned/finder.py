"""The default method, as the pipeline calls it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ...boxes.detections import Detections
from ...boxes.ops import from_window, to_window
from ...common.trees import flattened, rebuilt
from ...images.reading import LoadedImage
from ...model.dense.neck import CELL
from ...model.parts.kernels import fast_kernels
from ..features import box_masks
from ..method import Method
from ..networks import Networks
from ..refinement import refine
from ..segmenter import tighten, with_masks
from ..support import SupportSet
from .scale import PASS_SIDE
from .search import Matcher, Search
from .viewer import SHAPES, Viewer

REVISION = 1
"""Raise it when a `Matcher` changes its meaning, so that saved sets are encoded again."""
REFINED_GRID = (96, 96)


class LearnedFinder:
    def __init__(self, networks: Networks, method: Method) -> None:
        self.networks, self.method, proposer = networks, method, networks.proposer
        same_pixels = networks.lends_last_map(PASS_SIDE // CELL) and proposer.image_processor.size == SHAPES.size
        lends = same_pixels and networks.encoder.run is not None
        self.viewer = Viewer(proposer, networks.encoder, lends, method.candidates, networks.looks)

    @property
    def settings(self) -> dict[str, Any]:
        return {"learned": REVISION, "encoder": self.method.encoder, "candidates": self.method.candidates}

    def needed_side(self, tile_size: int | None) -> int | None:
        side = self.networks.proposer.needed_side(tile_size=tile_size)
        return side and max(side, PASS_SIDE)

    def encode(self, support: SupportSet, draft: bool = False) -> dict[str, Tensor]:
        with fast_kernels(torch.zeros(0)):
            return flattened(Matcher.fit(self.viewer, support.images, support.classes, draft))

    def matcher(self, support: SupportSet, tensors: dict[str, Tensor]) -> Matcher:
        return rebuilt(Matcher, tensors)

    def find(
        self, matcher: Matcher, image: LoadedImage, given: Detections | None, tile_size: int | None, least: float
    ) -> Detections:
        with fast_kernels(torch.zeros(0)):
            found = Search(self.viewer, matcher, image, given, least)(tile_size)
        found, method = found[found.scores >= least], self.method
        if method.tighten and len(found):
            found = with_masks(self.networks.segmenter, image, found)
            assert found.windows is not None and found.mask_logits is not None
            tight = tighten(to_window(found.boxes, found.windows), found.mask_logits)
            found = replace(found, boxes=from_window(tight, found.windows))
        if method.refinement != "none" and len(found):
            boxes, alike = found.boxes / torch.tensor(image.size_wh * 2), torch.ones(len(found), 1)
            scores = refine(
                method, boxes, box_masks(boxes, REFINED_GRID), found.scores, found.labels, found.scores, alike
            )
            found = replace(found, scores=scores)
        return found
