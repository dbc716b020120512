"""The default method on a whole image: which tiles to run at which level, and one answer from them all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import torch
from PIL import Image
from torch import Tensor

from ...boxes.detections import CONFIDENT, Detections
from ...boxes.nms import linear_decay
from ...boxes.ops import intersection
from ...boxes.tiling import Window, merged, uncut
from ...images.reading import LoadedImage
from ...proposal.closer_look import Pass, closer_windows
from ..support import ExampleImage
from .level import Level
from .scale import (
    IDEAL,
    LARGE,
    OVERLAP,
    PASS_SIDE,
    SMALL,
    UNCUT,
    class_sizes,
    close_ups,
    example_windows,
    lengths,
    mean_side,
    needs_close_ups,
    sizes,
    tile_side,
    windows,
    zooms_for,
)
from .viewer import Viewer
from .views import View

OTHER_SCALE = 1.6
SAME_OBJECT = (0.25, 0.5)
"""The overlaps from which a box of one tile lowers that of another, and removes it."""
FAINT, FAINT_BOXES = 0.05, 300


def _measured(images: Sequence[ExampleImage]) -> tuple[dict[str, Tensor], float, list[float]]:
    """Each class's sizes, the images' usual side, and the zooms that they ask for."""
    by_class, side = class_sizes(images), median(mean_side(image.original_wh) for image in images)
    each = torch.cat(
        [lengths(image.boxes[image.wanted] * torch.tensor(image.size_wh * 2), image.size_wh) for image in images]
    )
    return by_class, side, zooms_for(by_class, float(each.max()), side)


def is_worth_a_draft(images: Sequence[ExampleImage]) -> bool:
    """Whether close-ups, at a pass each, would be most of the wait for an image that has been seen before."""
    by_class, _, zooms = _measured(images)
    return zooms == [1] and needs_close_ups(by_class)


@dataclass
class Matcher:
    """All that is fitted to a support set. `sizes` has each class's usual size, and `image_side` the images'."""

    levels: list[Level]
    # For large objects, where the widest level has had to learn from small ones.
    close_up: Level | None
    sizes: Tensor
    image_side: Tensor

    @classmethod
    def fit(cls, viewer: Viewer, images: Sequence[ExampleImage], names: list[str], draft: bool = False) -> Matcher:
        """A `draft` has no close-ups."""
        (by_class, side, zooms), close_up = _measured(images), None
        zooms = viewer.kept.steady(zooms) if viewer.kept else zooms
        levels = [
            Level.fit(viewer, [part for image in images for part in example_windows(image, zoom)], names, zoom)
            for zoom in zooms
        ]
        if zooms[0] == 1 and needs_close_ups(by_class) and not draft:
            close_up = Level.fit(viewer, [part for image in images for part in close_ups(image)], names, 1.0)
        usual = torch.stack([by_class[name].quantile(0.5) for name in names])
        return cls([level for level in levels if level], close_up, usual, torch.tensor(side))


@dataclass
class Sized:
    """The boxes that a level answers for.

    Attributes:
        classes: Which classes are too small for the wider level, and so are sought here.
        passed_on: Which are too small for this one. Their boxes under `least` are left to the closer level, unless
            they are longer than `or_length`, so that its tiles might cut them.
    """

    classes: Tensor
    passed_on: Tensor
    least: float = 0
    most: float = math.inf
    or_length: float = math.inf

    def __call__(self, found: Detections, size_wh: tuple[int, int]) -> Tensor:
        size = sizes(found.boxes, size_wh)
        left = self.passed_on[found.labels] & (size < self.least) & (lengths(found.boxes, size_wh) <= self.or_length)
        return self.classes[found.labels] & ~left & (size <= self.most)


class Search:
    """One image. Objects are first taken to fill as much of it as the examples do of theirs.

    In a much larger or smaller image that may be wrong. If it finds none of that size there, they are taken to have
    the size of what it did find or else as many pixels as the examples, and the more convincing answer stands.
    """

    def __init__(
        self, viewer: Viewer, matcher: Matcher, image: LoadedImage, given: Detections | None, least: float
    ) -> None:
        """Every box that scores `least` is kept, and some hundreds of the best in any case."""
        self.viewer, self.matcher, self.image, self.given, self.least = viewer, matcher, image, given, least
        self.whole: Window = (0, 0, *image.size_wh)
        self._any = Sized(matcher.sizes > 0, matcher.sizes > 0)
        self._whole_view: View | None = None
        # Where the proposer, in the widest passes, suspects objects that are too small for them.
        self._suspect: list[Window] = []

    def __call__(self, tile_size: int | None) -> Detections:
        levels, side = self.matcher.levels, mean_side(self.image.size_wh)
        larger = side / float(self.matcher.image_side)
        parts = self._run([float(level.zoom) for level in levels], 1)
        found = self._joined(parts)
        if tile_size:
            closest = self._level(levels[-1], windows(self.image.size_wh, side / tile_size), larger, self._any)
            return self._joined(parts + closest)
        sure = found[found.scores >= CONFIDENT]
        seen = self.matcher.sizes[sure.labels] / sizes(sure.boxes, self.image.size_wh)
        # Only the image's size can explain another scale. Small boxes alone may be of the objects' parts.
        shrunk = float(seen.median().clamp(min(larger, 1), max(larger, 1))) if len(sure) else larger
        if 1 / OTHER_SCALE < shrunk < OTHER_SCALE:
            return found
        # Only as close as makes the smallest class plain, which may be less close than the examples were seen.
        enough = min(1, IDEAL / float(self.matcher.sizes.min() * levels[-1].zoom)) if shrunk > 1 else 1
        zooms = [max(float(level.zoom) * shrunk * enough, 1) for level in levels]
        places = None if shrunk < 1 else self._suspect + [tuple(box) for box in sure.boxes.int().tolist()]
        if places == [] or (tile_side(self.image.size_wh, zooms[-1]) is None and levels[-1].zoom == 1):
            return found
        return max(found, self._joined(self._run(zooms, shrunk, places)), key=_conviction)

    def _joined(self, parts: list[Detections]) -> Detections:
        if len(parts) < 2:
            return parts[0].best(None) if parts else Detections.nameless(torch.zeros(0, 4), torch.zeros(0))
        all_from = min(self.least or FAINT, FAINT)
        parts = [part.best(max(3 * FAINT_BOXES // len(parts), 5), None, all_from) for part in parts]
        return merged(parts, linear_decay(*SAME_OBJECT), FAINT_BOXES, all_from)

    def _run(self, zooms: list[float], shrunk: float, places: list[Window] | None = None) -> list[Detections]:
        """Each level at its zoom, in all tiles or those that meet `places`, for objects `shrunk` times smaller."""
        parts = []
        for index, (level, zoom) in enumerate(zip(self.matcher.levels, zooms, strict=True)):
            tiles = windows(self.image.size_wh, zoom)
            if places is not None and len(tiles) > 1:
                meets = intersection(torch.tensor(tiles)[:, None], torch.tensor(places).view(-1, 4)).any(1)
                tiles = [tile for tile, needed in zip(tiles, meets, strict=True) if needed]
            sized = replace(self._any, passed_on=self.matcher.sizes * level.zoom < SMALL)
            if index:
                small = self.matcher.sizes * self.matcher.levels[index - 1].zoom < SMALL
                sized = replace(sized, classes=small, most=1.6 * SMALL / zooms[index - 1])
            if index + 1 < len(zooms):
                sized = replace(sized, least=0.7 * SMALL / zoom, or_length=UNCUT / zooms[index + 1])
            if index == 0 and tiles == [self.whole] and self.matcher.close_up:
                parts += self._level(self.matcher.close_up, tiles, shrunk, replace(self._any, least=LARGE[0]))
                sized = replace(sized, most=LARGE[1])
            parts += self._level(level, tiles, shrunk, sized)
        return parts

    def _level(self, level: Level, tiles: list[Window], shrunk: float, sized: Sized) -> list[Detections]:
        """What each tile finds of those sizes, or of a class that no other level knows."""
        size_wh, every, parts = self.image.size_wh, [*self.matcher.levels, self.matcher.close_up], []
        others = torch.cat([torch.zeros(0), *(one.classes for one in every if one and one is not level)])
        for tile in tiles:
            rgb = self.image.rgb if tile == self.whole else self.image.whole_rgb
            to_image = torch.tensor(size_wh * 2) / torch.tensor(rgb.size * 2)
            window = (0, 0, *rgb.size) if tile == self.whole else tile
            view, tile_wh = self._view(rgb, window, to_image, tile), (tile[2] - tile[0], tile[3] - tile[1])
            if level is self.matcher.levels[0] and shrunk == 1:
                self._suspect += _suspected(view, tile, tile_wh)
            if self.given is not None and not len(view.boxes):
                continue
            view = replace(view, scale=mean_side(size_wh) / mean_side(tile_wh) / float(level.zoom) / shrunk)
            found = level.find(self.viewer, rgb, window, view, scans=self.given is None)
            found = replace(found, boxes=found.boxes * to_image, windows=torch.tensor(tile).expand(len(found), 4))
            belongs = sized(found, size_wh) | ~torch.isin(found.labels, others)
            parts.append(found[belongs & uncut(found.boxes, tile, size_wh) & _central(found.boxes, tile, size_wh)])
        return parts

    def _view(self, rgb: Image.Image, window: Window, to_image: Tensor, tile: Window) -> View:
        if tile == self.whole and self._whole_view:
            return self._whole_view
        given = None if self.given is None else replace(self.given, boxes=self.given.boxes / to_image)
        view = self.viewer.view(rgb, window, given)
        self._whole_view = view if tile == self.whole else self._whole_view
        return view


def _central(boxes: Tensor, tile: Window, size_wh: tuple[int, int]) -> Tensor:
    """Which boxes are not so near to a seam that the next tile sees them better."""
    edges = torch.tensor(tile)
    room = ((boxes[:, :2] + boxes[:, 2:]).repeat(1, 2) / 2 - edges).abs() / (edges[2:] - edges[:2]).repeat(2)
    return ((room > 0.35 * OVERLAP) | (edges == torch.tensor([0, 0, *size_wh]))).all(1)


def _suspected(view: View, tile: Window, tile_wh: tuple[int, int]) -> list[Window]:
    if not (view.objectness >= CONFIDENT).any():
        return [tile]
    proposals = Detections.nameless(view.in_image(view.boxes, tile), view.objectness)
    return closer_windows(Pass(tile, PASS_SIDE / mean_side(tile_wh), proposals))


def _conviction(found: Detections) -> float:
    return float((found.scores - 0.3).clamp(min=0).square().sum())
