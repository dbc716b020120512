"""`pipeline("object-proposal")`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain
from typing import Any

import torch
from torch import Tensor

from ..boxes.agreement import agreed
from ..boxes.detections import Detections, Result
from ..boxes.nms import Decay, linear_decay
from ..boxes.tiling import MERGE_IOU, Window, in_image, merged, tile_windows, tiles_per_batch
from ..images.pixels import normalize, resized, to_tensor
from ..images.reading import LoadedImage
from ..model.image_processing_pfrpn import RAW_PROPOSALS, Limits, PFRPNImageProcessor
from .backends import load_backend
from .closer_look import Pass, closer_windows
from .image_pipeline import ImagePipeline
from .presets import Look, Looks, looks_of


@dataclass
class Proposed:
    """An image's proposals, and the backbone's (channel, row, column) maps of the whole image."""

    detections: Detections
    features: list[Tensor] = field(default_factory=list)


Run = Callable[[list[LoadedImage]], list[Proposed]]


class ObjectProposalPipeline(ImagePipeline):
    """Finds the objects in images, with no prompt.

    Options, when the pipeline is made or called:
        threshold: The lowest score to keep (0).
        top_k: The most boxes an image. By default all that reach the threshold or, with no threshold, 100.
        all_from: A score from which boxes are kept even past `top_k`.
        tile_size: Run overlapping tiles of this many pixels a side, in place of those that are chosen by default.
        preset: "fast", "default" or "accurate".

    Only when it is made:
        backend: "torch", "openvino" or "onnxruntime".
        lends_features: Whether the caller reads the backbone's maps too, which no back end then rounds to 8 bits.
    """

    forward_options = ("top_k", "threshold", "all_from", "tile_size", "preset")

    def __init__(self, model: Any, backend: str = "torch", lends_features: bool = False, **kwargs: Any) -> None:
        super().__init__(model, **(kwargs if backend == "torch" else {"device": "cpu"} | kwargs))
        if self.image_processor is None:
            self.image_processor = PFRPNImageProcessor(**(model.config.preprocessing or {}))
        self.backend = backend
        self._network = load_backend(
            backend, self.model.eval(), self.image_processor.in_whole_cells, not lends_features
        )

    @property
    def _decay(self) -> Decay:
        """Passes overlap, so even a model that answers each object once has duplicates among them."""
        return linear_decay(self.image_processor.duplicate_iou or MERGE_IOU)

    def needed_side(self, **forward_options: Any) -> int | None:
        widest = max(look.side for look in looks_of(forward_options.get("preset", "default")))
        return None if forward_options.get("tile_size") else self.image_processor.scaled(widest).needed_side

    def _forward(
        self,
        images: list[LoadedImage],
        top_k: int | None = None,
        threshold: float = 0.0,
        all_from: float = torch.inf,
        tile_size: int | None = None,
        preset: str | Looks = "default",
    ) -> list[Proposed]:
        limits = Limits.of(top_k, threshold, all_from)
        run = partial(self.one_pass, limits=limits, looks=looks_of(preset))
        proposed = run(images)
        for image, whole in zip(images, proposed, strict=True):
            first = self._as_pass(whole.detections, (0, 0, *image.size_wh))
            parts = self._on_tiles(image, first, int(tile_size), run) if tile_size else self._closer(image, first, run)
            if len(parts) > 1:
                whole.detections = merged(parts, self._decay, max(limits.top_k, RAW_PROPOSALS), limits.all_from)
            whole.detections = self.image_processor.finished(whole.detections, image.size_wh, limits)
        return proposed

    def one_pass(self, images: list[LoadedImage], limits: Limits, looks: Looks) -> list[Proposed]:
        """Each image's boxes as the network gives them, with no closer look and no alternatives."""
        each = zip(*(self._look(images, limits, look) for look in looks), strict=True)
        return [Proposed(agreed([one.detections for one in own], self._decay), own[0].features) for own in each]

    def _look(self, images: list[LoadedImage], limits: Limits, look: Look) -> list[Proposed]:
        # Only images of one input size share a batch. Padding would change their results.
        processor, groups, proposed = self.image_processor.scaled(look.side), defaultdict(list), {}
        for index, image in enumerate(images):
            groups[processor.resized_size(image.size_wh)].append(index)
        for size_hw, indices in groups.items():
            pixels = torch.stack([to_tensor(resized(images[i].rgb, size_hw, processor.antialias)) for i in indices])
            pixels = normalize(pixels.to(self.device))
            outputs = self._network(pixels.flip(3) if look.mirrored else pixels, look.query_count(self.model.config))
            for row, index in enumerate(indices):
                found = processor.detections(outputs, row, images[index].size_wh, limits)
                found = found.mirrored(images[index].size_wh[0]) if look.mirrored else found
                proposed[index] = Proposed(found, [level[row] for level in outputs["maps"]])
        return [proposed[index] for index in range(len(images))]

    def _as_pass(self, found: Detections, window: Window) -> Pass:
        size_wh = window[2] - window[0], window[3] - window[1]
        return Pass(
            window, math.sqrt(math.prod(self.image_processor.resized_size(size_wh)) / math.prod(size_wh)), found
        )

    def _passes(self, image: LoadedImage, windows: list[Window], run: Run) -> Iterator[Pass]:
        for batch in batched(windows, tiles_per_batch(self.device)):
            tiles = [LoadedImage(tile := image.whole_rgb.crop(window), tile.size) for window in batch]
            for window, proposed in zip(batch, run(tiles), strict=True):
                yield self._as_pass(in_image(proposed.detections, window, image.size_wh), window)

    def _closer(self, image: LoadedImage, seen: Pass, run: Run, wider_scale: float = 0.0) -> list[Detections]:
        """What is believed of a pass, and of each closer one that it leads to."""
        windows = closer_windows(seen) if self.image_processor.looks_closer else []
        closer = (self._closer(image, part, run, seen.reach) for part in self._passes(image, windows, run))
        return [seen.believed(wider_scale, windows), *chain.from_iterable(closer)]

    def _on_tiles(self, image: LoadedImage, first: Pass, tile_size: int, run: Run) -> list[Detections]:
        """The same for the whole image and for tiles that cover it, down to `tile_size`."""
        parts, wider, wider_scale = [], [first], 0.0
        for windows in tile_windows(image.size_wh, tile_size):
            parts += [seen.believed(wider_scale, [seen.window]) for seen in wider]
            wider_scale, wider = wider[0].reach, list(self._passes(image, windows, run))
        return parts + [seen.believed(wider_scale, []) for seen in wider]

    def postprocess(self, output: Proposed) -> list[Result]:
        return output.detections.to_results()
