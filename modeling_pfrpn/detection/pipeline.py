"""An adapted detector with this library's inputs and options. The stock pipeline gives the same boxes."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from ..boxes.agreement import agreed
from ..boxes.detections import CONFIDENT, Detections, Result
from ..boxes.masks import masked_results
from ..boxes.nms import linear_decay
from ..boxes.tiling import tile_grid
from ..common.errors import DataError
from ..fewshot.learned.scale import OVERLAP, SMALL, mean_side, sizes
from ..fewshot.segmenter import DEFAULT_SEGMENTER, Segmenter, with_masks
from ..images.reading import LoadedImage
from ..model.detector.passes import SAME_OBJECT
from ..model.detector.search import search
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from ..proposal.backends import load_backbone
from ..proposal.image_pipeline import ImagePipeline
from ..proposal.presets import looks_of

MASK_ZOOMS = (1, 3, 9)
EACH_ONCE = linear_decay(SAME_OBJECT - 0.01, SAME_OBJECT)


class DetectorPipeline(ImagePipeline):
    """Finds and names a detector's classes.

    Options, when the pipeline is made or called:
        threshold: The lowest score to keep (0.5).
        top_k: The most boxes an image. By default there is no limit.
        masks: True adds SAM2's boolean `mask` array to each result, and "rle" a COCO run-length one.
        tile_size: Look in tiles of this many pixels too.
        preset: "fast", "default" or "accurate".

    Only when it is made:
        backend: "torch", "openvino" or "onnxruntime".
        segmenter: A SAM2 checkpoint, which is loaded by the first request for masks.
    """

    forward_options = ("top_k", "threshold", "tile_size", "masks", "preset")
    postprocess_options = ("masks",)
    default_threshold = CONFIDENT

    def __init__(self, model: Any, backend: str = "torch", segmenter: str | None = None, **kwargs: Any) -> None:
        if not model.config.is_detector:
            raise DataError("this model has no classes: give it examples, or make a detector with `pfrpn adapt`")
        super().__init__(model, **(kwargs if backend == "torch" else {"device": "cpu"} | kwargs))
        self.image_processor = self.image_processor or PFRPNImageProcessor(**model.config.preprocessing)
        self.classes, self._extract = model.config.classes, load_backbone(backend, self.model.eval(), any_size=True)
        self._segmenter: Segmenter | str = segmenter or DEFAULT_SEGMENTER

    def needed_side(self, **forward_options: Any) -> int | None:
        """The stock pipeline decodes every pixel, and a reduced decoding would give slightly other boxes."""
        return None

    def _forward(
        self,
        images: list[LoadedImage],
        top_k: int | None = None,
        threshold: float = CONFIDENT,
        tile_size: int | None = None,
        masks: bool | str = False,
        preset: str = "default",
    ) -> list[tuple[Detections, tuple[int, int]]]:
        outputs = []
        for image in images:
            corner = torch.tensor(image.size_wh * 2)
            # No look is mirrored, as a mirror image can be of another class.
            each = (search(self.model, image, tile_size, self._extract, look.side) for look in looks_of(preset))
            found = agreed([Detections.named(finds[:, :4] * corner, finds[:, 4:]) for finds in each], EACH_ONCE)
            found = replace(found, classes=self.classes).as_labels(threshold, top_k)
            if masks and len(found):
                if isinstance(self._segmenter, str):
                    self._segmenter = Segmenter.from_pretrained(self._segmenter, device=self.device, dtype=self.dtype)
                found = with_masks(self._segmenter, image, replace(found, windows=_windows(found.boxes, image.size_wh)))
            outputs.append((found, image.size_wh))
        return outputs

    def postprocess(self, output: tuple[Detections, tuple[int, int]], masks: bool | str = False) -> list[Result]:
        return masked_results(*output, masks)


def _windows(boxes: Tensor, size_wh: tuple[int, int]) -> Tensor:
    """For each box, the whole image or, where it is too small in that, a tile that holds it."""
    windows = torch.tensor([0, 0, *size_wh]).repeat(len(boxes), 1)
    for wider, zoom in pairwise(MASK_ZOOMS):
        tiles = tile_grid(torch.tensor(size_wh), torch.full((2,), max(round(mean_side(size_wh) / zoom), 256)), OVERLAP)
        holds = ((boxes[:, None, :2] >= tiles[:, :2]) & (boxes[:, None, 2:] <= tiles[:, 2:])).all(2)
        moves = holds.any(1) & (sizes(boxes, size_wh) * wider < SMALL)
        windows[moves] = tiles[holds.byte().argmax(1)][moves].long()
    return windows
