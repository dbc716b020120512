"""`pipeline("few-shot-object-detection")`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..boxes.masks import decode_mask, encode_mask
from ..boxes.nms import soft_nms
from ..common.errors import DataError
from ..data.records import Record
from ..images.reading import LoadedImage
from ..model.dense.neck import CELL
from ..proposal.image_pipeline import ImagePipeline, detection
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from .features import FeatureEncoder, box_masks, pool
from .matching import MATCHERS, CosineMatcher
from .method import Method, load_method
from .precomputed import PrecomputedProposals
from .refinement import refine
from .regions import background_features, describe, describe_examples, look_alikes, shortlist
from .segmenter import Segmenter, tighten
from .support import SupportSet, is_saved_set, read_examples

LIKELY_OBJECT = 0.45


class FewShotPipeline(ImagePipeline):
    """Finds and names objects from a few example boxes. Its `model` is the proposer.

    Options, when the pipeline is made or called:
        support: The examples, in any form that `encode_support` takes.
        threshold: The lowest score to keep; the method's own by default.
        top_k: The most boxes an image (100).
        masks: True adds a boolean `mask` array to each result, and "rle" a COCO run-length one.
        tile_size: Propose on tiles too.

    Only when it is made:
        method: "default", "paper", a YAML file or a `Method`; `segmenter`, `encoder` and `refinement` change it.
        proposals: A file of precomputed boxes, in place of the proposer's.
        backend: The proposer's.
    """

    forward_options = ("support", "top_k", "tile_size")
    postprocess_options = ("threshold", "masks")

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
        self.precomputed = PrecomputedProposals(proposals) if proposals else None
        self.segmenter = Segmenter.from_pretrained(method.segmenter, method.segmenter_size, self.device, model.dtype)
        # A proposer whose backbone is the encoder lends it, and at the same size its features too.
        same = getattr(model, "loaded_backbone", None) == method.encoder
        self._one_pass = same and method.final_norm and set(self.image_processor.size.values()) == {method.grid * CELL}
        if same:
            self.encoder = FeatureEncoder(model.backbone, method.grid, method.final_norm)
        else:
            self.encoder = FeatureEncoder.from_pretrained(
                method.encoder, method.grid, method.final_norm, self.device, model.dtype
            )
        self._matcher: tuple[SupportSet, CosineMatcher] | None = None
        self.support = None if support is None else self.encode_support(support)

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
        with torch.inference_mode():
            sets = [self._encode_image(record) for record in read_examples(examples) if not all(record.crowd)]
        return sum(sets[1:], sets[0])

    def _encode_image(self, record: Record) -> SupportSet:
        image, record = record.open(self.needed_side())
        boxes = (torch.tensor(record.boxes) / torch.tensor(image.size_wh * 2)).float().to(self.device)
        kept = [index for index, crowd in enumerate(record.crowd) if not crowd]
        proposed = self.proposer.run_batch([image])[0]
        features = self._features(image, proposed)
        pooled, margins = describe_examples(self.segmenter, self.method, image.rgb, features, boxes[kept])
        others = (proposed["boxes"][proposed["scores"] > LIKELY_OBJECT] / torch.tensor(image.size_wh * 2)).to(
            self.device
        )
        background = background_features(features, torch.cat([boxes, look_alikes(features, others, pooled)]))
        return SupportSet(
            [record.labels[index] for index in kept], pooled, margins, background.cpu(), self.method.encoding
        )

    def _features(self, image: LoadedImage, proposed: dict[str, Tensor]) -> Tensor:
        if self._one_pass and "features" in proposed:
            return proposed["features"].permute(1, 2, 0).float().to(self.device)
        return self.encoder(image.rgb)

    def _forward(
        self,
        images: list[LoadedImage],
        support: SupportSet | None = None,
        top_k: int = 100,
        tile_size: int | None = None,
    ) -> list[dict[str, Any]]:
        support = support or self.support
        if support is None:
            raise DataError("there are no examples yet: pass support= to the pipeline or to the call")
        if self._matcher is None or self._matcher[0] is not support:
            self._matcher = support, MATCHERS[self.method.matching](self.encode_support(support))
        if self.precomputed:
            proposed = [self.precomputed(image, self.method.candidates) for image in images]
        else:
            proposed = self.proposer.run_batch(images, top_k=self.method.candidates, tile_size=tile_size)
        return [
            self._detect(*pair, self._matcher[1], support.classes, top_k) for pair in zip(images, proposed, strict=True)
        ]

    def _detect(
        self, image: LoadedImage, proposed: dict[str, Tensor], match: CosineMatcher, classes: list[str], top_k: int
    ) -> dict[str, Any]:
        method, scale = self.method, torch.tensor(image.size_wh * 2)
        boxes, objectness = proposed["boxes"] / scale, proposed["scores"]
        if not len(boxes):
            return {"found": [], "size_wh": image.size_wh}
        features = self._features(image, proposed)
        if len(boxes) > method.masked:
            rough = pool(features, box_masks(boxes.to(self.device), method.grid)).cpu()
            kept = shortlist(boxes, match(rough, objectness)[0], method.masked)
            boxes, objectness = boxes[kept], objectness[kept]
        regions = describe(self.segmenter, method, image.rgb, features, boxes.to(self.device))
        scores, labels = match(regions.features, objectness)
        rank = match.rank(scores, objectness)
        scores = refine(method, boxes, regions.masks, scores, labels, rank, normalize(regions.features))
        if method.tighten:
            boxes = tighten(boxes, regions.logits, match.margins[labels])
        scores, kept = soft_nms(boxes, match.in_context(scores, labels), top_k, method.duplicate_iou)
        found = [
            (score, classes[labels[index]], (boxes[index] * scale).tolist(), regions.logits[index])
            for score, index in zip(scores.tolist(), kept.tolist(), strict=True)
            if score > 0
        ]
        return {"found": found, "size_wh": image.size_wh}

    def postprocess(
        self, output: dict[str, Any], threshold: float | None = None, masks: bool | str = False
    ) -> list[dict[str, Any]]:
        results = []
        for score, label, box, logits in output["found"]:
            if score >= (self.method.threshold if threshold is None else threshold):
                results.append(detection(score, label, box))
                if masks:
                    encoded = encode_mask(logits, output["size_wh"])
                    results[-1]["mask"] = encoded if masks == "rle" else decode_mask(encoded)
        return results
