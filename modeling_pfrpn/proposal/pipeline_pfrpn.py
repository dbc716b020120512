"""`pipeline("object-proposal")`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..boxes.detections import Detections, Result
from ..common.streams import batched
from ..images.reading import LoadedImage
from ..model.image_processing_pfrpn import PFRPNImageProcessor, box_limits
from .backends import load_backend
from .image_pipeline import ImagePipeline
from .tiling import MERGE_IOU, Window, in_image, tile_windows

TILES_PER_GPU_BATCH = 8


@dataclass
class Proposed:
    """An image's proposals, and the backbone's last (channel, row, column) map of the whole image."""

    detections: Detections
    features: Tensor | None = None


class ObjectProposalPipeline(ImagePipeline):
    """Finds the objects in images, with no prompt.

    Options, when the pipeline is made or called:
        threshold: The lowest score to keep (0).
        top_k: The most boxes an image. By default all that reach the threshold or, with no threshold, 100.
        all_from: A score from which boxes are kept even past `top_k`.
        tile_size: Run overlapping tiles of this many pixels a side, in place of those that are chosen by default.

    Only when it is made:
        backend: "torch", "openvino" or "onnxruntime".
    """

    forward_options = ("top_k", "threshold", "all_from", "tile_size")

    def __init__(self, model: Any, backend: str = "torch", **kwargs: Any) -> None:
        super().__init__(model, **(kwargs if backend == "torch" else {"device": "cpu"} | kwargs))
        if self.image_processor is None:
            self.image_processor = PFRPNImageProcessor(**(model.config.preprocessing or {}))
        self.backend = backend
        self._network = load_backend(backend, self.model.eval())

    def needed_side(self, **forward_options: Any) -> int | None:
        return None if forward_options.get("tile_size") else self.image_processor.needed_side

    def _forward(
        self,
        images: list[LoadedImage],
        top_k: int | None = None,
        threshold: float = 0.0,
        all_from: float = torch.inf,
        tile_size: int | None = None,
    ) -> list[Proposed]:
        top_k, sure = box_limits(top_k, threshold)
        limits = top_k, min(sure, all_from)
        proposed = self._one_pass(images, limits)
        for image, whole in zip(images, proposed, strict=True):
            if tile_size and (windows := tile_windows(image.size_wh, int(tile_size))):
                joined = Detections.join([whole.detections, *self._on_tiles(image, windows, limits)])
                whole.detections = joined.best(limits[0], MERGE_IOU, limits[1])
            whole.detections = whole.detections[whole.detections.scores >= threshold]
        return proposed

    def _one_pass(self, images: list[LoadedImage], limits: tuple[int, float]) -> list[Proposed]:
        # Only images of one input size share a batch. Padding would change their results.
        groups: dict[tuple[int, int], list[int]] = {}
        for index, image in enumerate(images):
            groups.setdefault(self.image_processor.resized_size(image.size_wh), []).append(index)
        proposed = {}
        for indices in groups.values():
            outputs = self._network(
                self.image_processor([images[index] for index in indices])["pixel_values"].to(self.device)
            )
            for row, index in enumerate(indices):
                found = self.image_processor.detections(outputs, row, images[index].size_wh, *limits)
                proposed[index] = Proposed(found, outputs["features"][row])
        return [proposed[index] for index in range(len(images))]

    def _on_tiles(self, image: LoadedImage, windows: list[Window], limits: tuple[int, float]) -> Iterator[Detections]:
        """Each window's boxes, in the image's pixels."""
        for batch in batched(windows, 1 if self.device.type == "cpu" else TILES_PER_GPU_BATCH):
            tiles = [LoadedImage(tile := image.rgb.crop(window), tile.size) for window in batch]
            for window, proposed in zip(batch, self._one_pass(tiles, limits), strict=True):
                yield in_image(proposed.detections, window, image.size_wh)

    def postprocess(self, output: Proposed) -> list[Result]:
        return output.detections.to_results()
