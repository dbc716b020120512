"""FSOD-VFM: a SAM2 mask for each proposal, its mean feature against each class's, and graph diffusion."""

from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from ...boxes.detections import Detections
from ...data.records import NOT_THIS
from ...images.reading import LoadedImage
from ...model.dense.neck import CELL
from ...proposal.pipeline_pfrpn import Proposed
from ..features import box_masks, pool
from ..method import Method
from ..networks import Networks
from ..refinement import refine
from ..segmenter import tighten
from ..support import ExampleImage, SupportSet
from .matching import MATCHERS, CosineMatcher
from .regions import background_features, describe, describe_examples, look_alikes, shortlist

LIKELY_OBJECT = 0.45
LEAST_OBJECTNESS = 1e-6
"""Any threshold leaves out the alternative boxes, which masks make needless."""
ROUGHNESS = 0.8
"""A box whose score without its mask is this share of the threshold may still reach it with one."""
PARTS = ("features", "margins", "background")


class PrototypeFinder:
    def __init__(self, networks: Networks, method: Method) -> None:
        self.networks, self.method, self.proposer = networks, method, networks.proposer

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the examples' features depend on."""
        names = ("segmenter", "encoder", "segmenter_size", "grid", "final_norm", "soft_masks")
        return {name: getattr(self.method, name) for name in names}

    def needed_side(self, tile_size: int | None) -> int | None:
        side = self.proposer.needed_side(tile_size=tile_size)
        return side and max(side, self.method.segmenter_size, self.method.grid * CELL)

    def encode(self, support: SupportSet) -> dict[str, Tensor]:
        """Each example's feature and margin, negative ones too, and features of the rest of their images."""
        parts = [self._encode_image(image) for image in support.images if image.labels]
        return {name: torch.cat([torch.zeros(0), *(part[index] for part in parts)]) for index, name in enumerate(PARTS)}

    def _encode_image(self, example: ExampleImage) -> tuple[Tensor, Tensor, Tensor]:
        image, device = LoadedImage(example.open(), example.size_wh), self.networks.device
        proposed = self.proposer.run_batch([image], threshold=LIKELY_OBJECT, preset=self.networks.looks)[0]
        features, boxes = self._features(image.rgb, proposed), example.boxes.to(device)
        pooled, margins = describe_examples(self.networks.segmenter, self.method, image.rgb, features, boxes)
        others = look_alikes(features, (proposed.detections.boxes / torch.tensor(image.size_wh * 2)).to(device), pooled)
        return (
            pooled,
            margins,
            background_features(features, torch.cat([boxes, example.crowds.to(device), others])).cpu(),
        )

    def matcher(self, support: SupportSet, tensors: dict[str, Tensor]) -> CosineMatcher:
        if support.bare:
            support.bare.check(self.settings)
            tensors = {name: torch.cat([support.bare.tensors[name], tensors[name]]) for name in PARTS}
        numbers = {name: number for number, name in enumerate([*support.classes, NOT_THIS])}
        names = support.bare_labels + [name for image in support.images for name in image.labels]
        return MATCHERS[self.method.matching](torch.tensor([numbers[name] for name in names]), **tensors)

    def _features(self, rgb: Image.Image, proposed: Proposed) -> Tensor:
        method = self.method
        if proposed.features and method.final_norm and self.networks.lends_last_map(method.grid):
            return proposed.features[-1].permute(1, 2, 0).float().to(self.networks.device)
        return self.networks.encoder.last_map(rgb, method.grid, method.final_norm)

    def find(
        self, match: CosineMatcher, image: LoadedImage, given: Detections | None, tile_size: int | None, least: float
    ) -> Detections:
        method, scale, device = self.method, torch.tensor(image.size_wh * 2), self.networks.device
        # The method's counts of candidates give way to any that might reach the threshold.
        promising = ROUGHNESS * min(least or 1, method.threshold or 1) if method.more_if_needed else torch.inf
        if given is None:
            limits = {"top_k": method.candidates, "all_from": max(promising, LIKELY_OBJECT)}
            proposed = self.proposer.run_batch(
                [image], threshold=LEAST_OBJECTNESS, tile_size=tile_size, preset=self.networks.looks, **limits
            )[0]
        else:
            proposed = Proposed(given.best(method.candidates, None, promising))
        boxes, objectness = proposed.detections.boxes / scale, proposed.detections.scores
        if not len(boxes):
            return proposed.detections
        features = self._features(image.rgb, proposed)
        if len(boxes) > method.masked:
            rough = pool(features, box_masks(boxes.to(device), features.shape[:2])).cpu()
            kept = shortlist(boxes, match.in_context(*match(rough, objectness)), method.masked, promising)
            boxes, objectness = boxes[kept], objectness[kept]
        regions = describe(self.networks.segmenter, method, image.rgb, features, boxes.to(device))
        scores, labels = match(regions.features, objectness)
        rank = match.rank(scores, objectness)
        scores = refine(method, boxes, regions.masks, scores, labels, rank, normalize(regions.features))
        if method.tighten:
            boxes = tighten(boxes, regions.logits, match.margins[labels])
        found = Detections(boxes * scale, match.in_context(scores, labels), labels, mask_logits=regions.logits)
        return replace(found, windows=(scale * torch.tensor([0, 0, 1, 1])).expand(len(found), 4))
