"""`pipeline("object-proposal")`."""

from typing import Any

from torch import Tensor

from ..images.reading import LoadedImage
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from .backends import load_backend
from .image_pipeline import ImagePipeline, detection
from .tiling import merge_tiles, tile_windows

TILES_PER_GPU_BATCH = 8


class ObjectProposalPipeline(ImagePipeline):
    """Finds the objects in images, with no prompt.

    Options, when the pipeline is made or called:
        top_k: The most boxes an image (100).
        threshold: The lowest score to keep (0).
        tile_size: Also run overlapping tiles of this many pixels a side, for small objects in large images.

    Only when it is made:
        backend: "torch", "openvino" or "onnxruntime".
    """

    forward_options = ("top_k", "tile_size")
    postprocess_options = ("threshold",)

    def __init__(self, model: Any, backend: str = "torch", **kwargs: Any) -> None:
        super().__init__(model, **(kwargs if backend == "torch" else {"device": "cpu"} | kwargs))
        if self.image_processor is None:
            self.image_processor = PFRPNImageProcessor(**(model.config.preprocessing or {}))
        self.backend = backend
        self._network = load_backend(backend, self.model.eval())

    def needed_side(self, **forward_options: Any) -> int | None:
        return None if forward_options.get("tile_size") else self.image_processor.needed_side

    def _forward(
        self, images: list[LoadedImage], top_k: int = 100, tile_size: int | None = None
    ) -> list[dict[str, Tensor]]:
        if tile_size:
            return [self._propose_tiled(image, top_k, tile_size) for image in images]
        # Only images of one input size share a batch. Padding would change their results.
        groups: dict[tuple[int, int], list[int]] = {}
        for index, image in enumerate(images):
            groups.setdefault(self.image_processor.resized_size(image.size_wh), []).append(index)
        results = {}
        for indices in groups.values():
            group = [images[index] for index in indices]
            outputs = self._network(self.image_processor(group)["pixel_values"].to(self.device))
            sizes = [image.size_wh[::-1] for image in group]
            found = self.image_processor.post_process_object_detection(outputs, 0.0, sizes, top_k)
            for row, (index, result) in enumerate(zip(indices, found, strict=True)):
                results[index] = result | ({"features": outputs["features"][row]} if "features" in outputs else {})
        return [results[index] for index in range(len(images))]

    def _propose_tiled(self, image: LoadedImage, top_k: int, tile_size: int) -> dict[str, Tensor]:
        windows = tile_windows(image.size_wh, tile_size)
        results = self._forward([image], top_k)
        if len(windows) == 1:
            return results[0]
        step = 1 if self.device.type == "cpu" else TILES_PER_GPU_BATCH
        for start in range(1, len(windows), step):
            tiles = [image.rgb.crop(window) for window in windows[start : start + step]]
            found = self._forward([LoadedImage(tile, tile.size) for tile in tiles], top_k)
            results += [{"boxes": result["boxes"], "scores": result["scores"]} for result in found]
        return results[0] | merge_tiles(results, windows, top_k)

    def postprocess(self, output: dict[str, Tensor], threshold: float = 0.0) -> list[dict[str, Any]]:
        pairs = zip(output["scores"].tolist(), output["boxes"].tolist(), strict=True)
        return [detection(score, "object", box) for score, box in pairs if score >= threshold]
