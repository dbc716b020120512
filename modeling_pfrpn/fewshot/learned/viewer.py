"""Running the proposer and the encoder on a window of an image, or on crops."""

import hashlib
from dataclasses import dataclass, field
from itertools import batched

import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ...boxes.detections import Detections
from ...boxes.tiling import Window, uncut
from ...images.pixels import normalize, resized, to_tensor
from ...images.reading import LoadedImage
from ...model.dense.neck import CELL
from ...model.dense.pooling import sides
from ...model.image_processing_pfrpn import Limits, PFRPNImageProcessor
from ...proposal.pipeline_pfrpn import ObjectProposalPipeline
from ...proposal.presets import Looks
from ..features import FeatureEncoder
from ..support import ExampleImage
from .kept import Kept
from .naming import in_crops
from .scale import PASS_SIDE
from .views import View

SHAPES = PFRPNImageProcessor(size={"max_pixels": PASS_SIDE**2})
PLAUSIBLE = 0.4
"""Proposals with this objectness are candidates, however many they are."""
CROP_CELLS = 7
CROP_MARGIN = 0.125
CROPS_PER_BATCH = 32
VIEWS_KEPT, CROPS_KEPT = 48, 1500
"""So many views and crops of examples are kept, so that adding one to a set does not run the networks on all again."""


@dataclass
class Viewer:
    """With `lends`, the proposer's backbone is the encoder and sees the same pixels, so one pass serves both."""

    proposer: ObjectProposalPipeline
    encoder: FeatureEncoder
    lends: bool
    candidates: int
    looks: Looks
    kept: Kept | None = None
    _views: LRUCache[tuple[str, Window], View] = field(default_factory=lambda: LRUCache(VIEWS_KEPT))
    _crops: LRUCache[tuple[str, tuple[float, ...]], Tensor] = field(default_factory=lambda: LRUCache(CROPS_KEPT))
    _opened: LRUCache[str, Image.Image] = field(default_factory=lambda: LRUCache(1))

    def view(self, rgb: Image.Image, window: Window, given: Detections | None = None) -> View:
        """`given` are boxes in the image's pixels, in place of the proposer's."""
        tile = rgb if window == (0, 0, *rgb.size) else rgb.crop(window)
        shown, maps = resized(tile, SHAPES.resized_size(tile.size)), None
        pixels = to_tensor(shown)
        if given is None and self.kept and (known := self.kept.views.get(_digest(pixels))):
            return self._remembered(known)
        if given is None:
            image = LoadedImage(shown if self.lends else tile, tile.size)
            (proposed,) = self.proposer.one_pass([image], self._limits, self.looks)
            boxes, objectness = proposed.detections.boxes, proposed.detections.scores
            if self.lends:
                maps, grid = torch.stack(proposed.features), (shown.height // CELL, shown.width // CELL)
                maps = maps if maps.shape[2:] == grid else interpolate(maps, grid, mode="bilinear")
                maps = maps.permute(2, 3, 0, 1)
        else:
            beyond = (given.boxes - torch.tensor(window)) * torch.tensor([-1, -1, 1, 1])
            given = given[(beyond < 0.5).all(1) & uncut(given.boxes, window, rgb.size)].best(
                self.candidates, None, PLAUSIBLE
            )
            boxes, objectness = given.boxes - torch.tensor(window[:2] * 2), given.scores.clamp(0, 1)
        if maps is None:
            maps = self.encoder.quarters(normalize(pixels)[None], (shown.height // CELL, shown.width // CELL))[0]
        boxes = boxes * torch.tensor(shown.size * 2) / torch.tensor(tile.size * 2)
        view = View(pixels, maps.to("cpu", torch.float16, memory_format=torch.contiguous_format), boxes, objectness)
        return self._remembered(view) if given is None else view

    def _remembered(self, view: View) -> View:
        if self.kept:
            self.kept.views[_digest(view.pixels)] = view
        return view

    @property
    def _limits(self) -> Limits:
        return Limits.of(self.candidates, all_from=PLAUSIBLE)

    def _open(self, image: ExampleImage) -> Image.Image:
        if image.digest not in self._opened:
            self._opened[image.digest] = image.open()
        return self._opened[image.digest]

    def example_view(self, image: ExampleImage, window: Window) -> View:
        if (key := (image.digest, window)) not in self._views:
            self._views[key] = self.view(self._open(image), window)
        return self._remembered(self._views[key])

    def example_crops(self, image: ExampleImage, boxes: Tensor) -> Tensor:
        keys = [(image.digest, tuple(box)) for box in boxes.tolist()]
        rows = {key: self._crops[key] for key in keys if key in self._crops}
        if new := [key for key in keys if key not in rows]:
            made = self.crops(self._open(image), torch.tensor([box for _, box in new]))
            rows |= {key: row.clone() for key, row in zip(new, made, strict=True)}
            self._crops.update(rows)
        return torch.stack([rows[key] for key in keys])

    def crops(self, rgb: Image.Image, boxes: Tensor) -> Tensor:
        """What `Namer` reads of each box, seen by itself with a margin and stretched to a square."""
        margins = CROP_MARGIN * torch.cat([-sides(boxes), sides(boxes)], 1)
        side, rows = CROP_CELLS * self.encoder.patch_size, []
        for batch in batched(
            (boxes + margins).clamp(torch.zeros(4), torch.tensor(rgb.size * 2)).tolist(), CROPS_PER_BATCH
        ):
            pixels = torch.stack([to_tensor(rgb.resize((side, side), Image.Resampling.BILINEAR, box)) for box in batch])
            rows.append(in_crops(self.encoder.quarters(normalize(pixels), (CROP_CELLS, CROP_CELLS))).cpu())
        return torch.cat(rows)


def _digest(pixels: Tensor) -> bytes:
    return hashlib.sha256(pixels.permute(1, 2, 0).contiguous().numpy().data).digest() + str(pixels.shape).encode()
