"""`pipeline("few-shot-object-detection")`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..boxes.detections import Detections, Result
from ..boxes.masks import decode_mask, encode_mask
from ..common.errors import DataError
from ..data.predictions import SavedPredictions
from ..data.records import Record
from ..images.reading import LoadedImage
from ..model.dense.neck import CELL
from ..proposal.image_pipeline import ImagePipeline
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline, Proposed
from .examples import Examples, is_saved_set, read_examples
from .features import FeatureEncoder, box_masks, pool
from .matching import MATCHERS, CosineMatcher
from .method import Method, load_method
from .refinement import refine
from .regions import background_features, describe, describe_examples, look_alikes, shortlist
from .segmenter import Segmenter, tighten
from .support import SupportSet

LIKELY_OBJECT = 0.45
LEAST_OBJECTNESS = 1e-6
"""Any threshold leaves out the alternative boxes, which masks make needless."""
ROUGHNESS = 0.8
"""A box whose score without its mask is this share of the threshold may still reach it with one."""


class FewShotPipeline(ImagePipeline):
    """Finds and names objects from a few example boxes. Its `model` is the proposer.

    Options, when the pipeline is made or called:
        support: The examples, in any form that `encode_support` takes.
        threshold: The lowest score to keep; the method's own by default.
        top_k: The most boxes an image. By default there is no limit.
        masks: True adds a boolean `mask` array to each result, and "rle" a COCO run-length one.
        tile_size: Propose on tiles too.

    Only when it is made:
        method: "default", "paper", a YAML file or a `Method`; `segmenter`, `encoder` and `refinement` change it.
        proposals: A file of precomputed boxes, in place of the proposer's.
        backend: The proposer's.
    """

    forward_options = ("support", "top_k", "threshold", "tile_size")
    postprocess_options = ("masks",)

    def __init__(
        self,
        model: Any,
        support: Any = None,
        method: Method | str | Path = "default",
        segmenter: str | None = None,
        encoder: str | None = None,
        refinement: str | None = None,
        proposals: str | Path | None = None,
        backend: str = "torch",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, **kwargs)
        self.method = method = load_method(method, segmenter=segmenter, encoder=encoder, refinement=refinement)
        self.proposer = ObjectProposalPipeline(model, backend, image_processor=self.image_processor, device=self.device)
        self.image_processor = self.proposer.image_processor
        self.precomputed = SavedPredictions(proposals) if proposals else None
        self.segmenter = Segmenter.from_pretrained(method.segmenter, method.segmenter_size, self.device, model.dtype)
        # A proposer whose backbone is the encoder lends it, and at the same size its features too.
        same = getattr(model, "loaded_backbone", None) == method.encoder
        self._one_pass = same and method.final_norm and self._sees_the_grid()
        if same:
            self.encoder = FeatureEncoder(model.backbone, method.grid, method.final_norm)
        else:
            self.encoder = FeatureEncoder.from_pretrained(
                method.encoder, method.grid, method.final_norm, self.device, model.dtype
            )
        self._matcher: tuple[SupportSet, CosineMatcher] | None = None
        self.support = support

    def _sees_the_grid(self) -> bool:
        side = self.method.grid * CELL
        return self.image_processor.size in ({"height": side, "width": side}, {"max_pixels": side**2})

    @property
    def support(self) -> Any:
        """The `SupportSet` for calls that give none. Any form of examples can be assigned to it."""
        return self._support

    @support.setter
    def support(self, examples: Any) -> None:
        self._support = None if examples is None else self.encode_support(examples)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if options.get("support") is not None:
            options["support"] = self.encode_support(options["support"])
        return super()._sanitize_parameters(**options)

    def needed_side(self, **forward_options: Any) -> int | None:
        side = self.proposer.needed_side(**forward_options)
        return side and max(side, self.method.segmenter_size, self.method.grid * CELL)

    def encode_support(self, examples: Any) -> SupportSet:
        """Encode examples once, to use, extend or save.

        They are an annotation file or folder, a `Source`, a saved or loaded `SupportSet`, FSOD-VFM's lists, or
        dicts of an `image`, its corner `boxes` in pixels and their `labels`.
        """
        if is_saved_set(examples):
            examples = SupportSet.load(examples)
        if isinstance(examples, SupportSet):
            examples.check_encoding(self.method.encoding)
            return examples
        examples = examples if isinstance(examples, Examples) else read_examples(examples)
        with torch.inference_mode():
            sets = [self._encode_image(record) for record in examples.records if not all(record.crowd)]
        return replace(SupportSet.join(sets), declared=examples.class_ids)

    def _encode_image(self, record: Record) -> SupportSet:
        image, record = record.open(self.needed_side())
        scale = torch.tensor(image.size_wh * 2)
        boxes = (torch.tensor(record.boxes) / scale).float().to(self.device)
        kept = [index for index, crowd in enumerate(record.crowd) if not crowd]
        proposed = self.proposer.run_batch([image], threshold=LIKELY_OBJECT)[0]
        features = self._features(image, proposed)
        pooled, margins = describe_examples(self.segmenter, self.method, image.rgb, features, boxes[kept])
        others = look_alikes(features, (proposed.detections.boxes / scale).to(self.device), pooled)
        background = background_features(features, torch.cat([boxes, others])).cpu()
        return SupportSet([record.labels[index] for index in kept], pooled, margins, background, self.method.encoding)

    def _features(self, image: LoadedImage, proposed: Proposed) -> Tensor:
        if self._one_pass and proposed.features is not None:
            return proposed.features.permute(1, 2, 0).float().to(self.device)
        return self.encoder(image.rgb)

    def _forward(
        self,
        images: list[LoadedImage],
        support: SupportSet | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        tile_size: int | None = None,
    ) -> list[tuple[Detections, tuple[int, int]]]:
        method, support = self.method, support or self.support
        if support is None:
            raise DataError("there are no examples yet: pass support= to the pipeline or to the call")
        if self._matcher is None or self._matcher[0] is not support:
            self._matcher = support, MATCHERS[method.matching](support)
        threshold = method.threshold if threshold is None else threshold
        # The method's counts of candidates give way to any that might reach the threshold.
        promising = ROUGHNESS * min(threshold or 1, method.threshold or 1) if method.more_if_needed else torch.inf
        if self.precomputed:
            saved = (self.precomputed(image.path, image.size_wh, image.id) for image in images)
            proposed = [Proposed(found.best(method.candidates, None, promising)) for found in saved]
        else:
            likely = max(promising, LIKELY_OBJECT)
            proposed = self.proposer.run_batch(
                images, top_k=method.candidates, threshold=LEAST_OBJECTNESS, all_from=likely, tile_size=tile_size
            )
        outputs = []
        for image, candidates in zip(images, proposed, strict=True):
            found = self._detect(image, candidates, self._matcher[1], promising)
            found = replace(found, classes=support.classes).best(top_k, method.duplicate_iou)
            outputs.append((found[(found.scores >= threshold) & (found.scores > 0)], image.size_wh))
        return outputs

    def _detect(self, image: LoadedImage, proposed: Proposed, match: CosineMatcher, promising: float) -> Detections:
        method, scale = self.method, torch.tensor(image.size_wh * 2)
        boxes, objectness = proposed.detections.boxes / scale, proposed.detections.scores
        if not len(boxes):
            return proposed.detections
        features = self._features(image, proposed)
        if len(boxes) > method.masked:
            rough = pool(features, box_masks(boxes.to(self.device), features.shape[:2])).cpu()
            kept = shortlist(boxes, match.in_context(*match(rough, objectness)), method.masked, promising)
            boxes, objectness = boxes[kept], objectness[kept]
        regions = describe(self.segmenter, method, image.rgb, features, boxes.to(self.device))
        scores, labels = match(regions.features, objectness)
        rank = match.rank(scores, objectness)
        scores = refine(method, boxes, regions.masks, scores, labels, rank, normalize(regions.features))
        if method.tighten:
            boxes = tighten(boxes, regions.logits, match.margins[labels])
        return Detections(boxes * scale, match.in_context(scores, labels), labels, mask_logits=regions.logits)

    def postprocess(self, output: tuple[Detections, tuple[int, int]], masks: bool | str = False) -> list[Result]:
        found, size_wh = output
        results = found.to_results()
        if masks and found.mask_logits is not None:
            for result, logits in zip(results, found.mask_logits, strict=True):
                encoded = encode_mask(logits, size_wh)
                result["mask"] = encoded if masks == "rle" else decode_mask(encoded)
        return results
