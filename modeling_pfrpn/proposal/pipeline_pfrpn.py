"""`pipeline("object-proposal")`."""

from typing import Any

from torch import Tensor

from .backends import load_backend
from .image_processing_pfrpn import PFRPNImageProcessor
from .picture_pipeline import PicturePipeline, detection
from .pictures import Picture
from .tiling import merge_tiles, tile_windows

TILES_A_GPU_BATCH = 8


class ObjectProposalPipeline(PicturePipeline):
    """Finds the objects in pictures, with no prompt.

    Options, when the pipeline is made or called:
        top_k: The most boxes a picture (100).
        threshold: The lowest score to keep (0).
        tile_size: Also run overlapping tiles of this many pixels a side, for small objects in large pictures.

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
        self, pictures: list[Picture], top_k: int = 100, tile_size: int | None = None
    ) -> list[dict[str, Tensor]]:
        if tile_size:
            return [self._propose_tiled(picture, top_k, tile_size) for picture in pictures]
        # Only pictures of one input size share a batch. Padding would change their results.
        groups: dict[tuple[int, int], list[int]] = {}
        for index, picture in enumerate(pictures):
            groups.setdefault(self.image_processor.resized_size(picture.size_wh), []).append(index)
        results = {}
        for indices in groups.values():
            group = [pictures[index] for index in indices]
            outputs = self._network(self.image_processor(group)["pixel_values"].to(self.device))
            sizes = [picture.size_wh[::-1] for picture in group]
            found = self.image_processor.post_process_object_detection(outputs, 0.0, sizes, top_k)
            for row, (index, result) in enumerate(zip(indices, found, strict=True)):
                results[index] = result | ({"features": outputs["features"][row]} if "features" in outputs else {})
        return [results[index] for index in range(len(pictures))]

    def _propose_tiled(self, picture: Picture, top_k: int, tile_size: int) -> dict[str, Tensor]:
        windows = tile_windows(picture.size_wh, tile_size)
        results = self._forward([picture], top_k)
        if len(windows) == 1:
            return results[0]
        step = 1 if self.device.type == "cpu" else TILES_A_GPU_BATCH
        for start in range(1, len(windows), step):
            tiles = [picture.image.crop(window) for window in windows[start : start + step]]
            found = self._forward([Picture(tile, tile.size) for tile in tiles], top_k)
            results += [{"boxes": result["boxes"], "scores": result["scores"]} for result in found]
        return results[0] | merge_tiles(results, windows, top_k)

    def postprocess(self, output: dict[str, Tensor], threshold: float = 0.0) -> list[dict[str, Any]]:
        pairs = zip(output["scores"].tolist(), output["boxes"].tolist(), strict=True)
        return [detection(score, "object", box) for score, box in pairs if score >= threshold]
