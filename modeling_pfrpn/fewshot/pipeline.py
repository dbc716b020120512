"""`pipeline("few-shot-object-detection")`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..boxes.detections import Detections, Result
from ..boxes.masks import masked_results
from ..common.errors import DataError
from ..data.predictions import SavedPredictions
from ..images.reading import LoadedImage
from ..proposal.image_pipeline import ImagePipeline
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from ..proposal.presets import looks_of
from .examples import read_support
from .learned.finder import LearnedFinder
from .learned.kept import Kept
from .learned.search import is_worth_a_draft
from .method import Method, for_bare_examples, load_method
from .networks import Networks
from .prototypes.finder import PrototypeFinder
from .segmenter import with_masks
from .support import Encoded, SupportSet

Finder = LearnedFinder | PrototypeFinder


class FewShotPipeline(ImagePipeline):
    """Finds and names objects from a few example boxes. Its `model` is the proposer.

    Options, when the pipeline is made or called:
        support: The examples, in any form that `encode_support` takes.
        labelled: Completely labelled images, in the same forms. All that has no box in them is background.
        threshold: The lowest score to keep; the method's own by default.
        top_k: The most boxes an image. By default there is no limit.
        masks: True adds a boolean `mask` array to each result, and "rle" a COCO run-length one.
        tile_size: Look in tiles of this many pixels too.

    Only when it is made:
        method: "default", "paper", a YAML file or a `Method`; `segmenter`, `encoder` and `refinement` change it.
        proposals: A file of precomputed boxes, in place of the proposer's.
        backend, preset: The proposer's.
    """

    forward_options = ("support", "labelled", "top_k", "threshold", "tile_size", "masks")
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
        labelled: Any = None,
        preset: str = "default",
        **kwargs: Any,
    ) -> None:
        if model.config.is_detector:
            raise DataError("this model is a detector with classes of its own, and takes no examples")
        super().__init__(model, **kwargs)
        self.method = method = load_method(method, segmenter=segmenter, encoder=encoder, refinement=refinement)
        # It chooses among many more boxes than anyone asks a proposer for.
        looks = tuple(replace(look, queries="usual" if look.queries == "few" else "most") for look in looks_of(preset))
        self.proposer = ObjectProposalPipeline(
            model, backend, True, image_processor=self.image_processor, device=self.device, preset=looks
        )
        self.image_processor = self.proposer.image_processor
        self.precomputed = SavedPredictions(proposals) if proposals else None
        self.networks = Networks(self.proposer, method, looks)
        self._finder: Finder = (LearnedFinder if method.matching == "learned" else PrototypeFinder)(
            self.networks, method
        )
        self._ready: tuple[SupportSet, Finder, Any] | None = None
        self.support = support if labelled is None else read_support(support, labelled)

    @property
    def support(self) -> Any:
        """The `SupportSet` for calls that give none. Any form of examples can be assigned to it."""
        return self._support

    @support.setter
    def support(self, examples: Any) -> None:
        self._support = None if examples is None else self.encode_support(examples)

    @property
    def classes(self) -> list[str]:
        return self.support.classes

    @property
    def default_threshold(self) -> float:
        """That of the method which `support` is used with."""
        return self._prepared(self.support)[0].method.threshold

    @property
    def tile_size(self) -> int | None:
        return self._forward_params.get("tile_size")

    def keep_features(self, views: int) -> None:
        """For a caller who adds examples one by one and searches the same images: keep so many passes, 4 MB each.

        Part of each fit then serves the next ones, so results can differ a little from those of a new pipeline.
        """
        if isinstance(self._finder, LearnedFinder):
            self._finder.viewer.kept = Kept(views)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        examples, labelled = options.get("support"), options.pop("labelled", None)
        if examples is not None or labelled is not None:
            options["support"] = self.encode_support(self.support if examples is None else examples, labelled)
        return super()._sanitize_parameters(**options)

    def needed_side(self, **forward_options: Any) -> int | None:
        return self._finder.needed_side(forward_options.get("tile_size"))

    def encode_support(self, examples: Any = None, labelled: Any = None) -> SupportSet:
        """Encode examples once, to use, extend or save.

        They are an annotation file or folder, a `Source`, a saved or loaded `SupportSet`, FSOD-VFM's lists, or
        dicts of an `image`, its corner `boxes` in pixels and their `labels`. A dict may also have `negatives`, boxes
        of things that are not wanted, and `complete`. `labelled` takes the same forms, and all its images are complete.
        """
        support = read_support(examples, labelled)
        # Negatives and empty images alone make a set that is of use only when it is added to another.
        if support.classes:
            self._prepared(support)
        return support

    def draft_of(self, support: SupportSet) -> SupportSet | None:
        """A copy that is ready sooner but finds large objects less well, for showing first. None if none is sooner."""
        if not isinstance(self._finder, LearnedFinder) or support.bare or not is_worth_a_draft(support.images):
            return None
        with self.device_placement(), torch.inference_mode():
            tensors = self._finder.encode(support, draft=True)
        return replace(support, encoded=Encoded(self._finder.settings | self.networks.identity, tensors))

    def _prepared(self, support: SupportSet) -> tuple[Finder, Any]:
        """The finder for a set, and its matcher. A set that other networks or settings encoded is encoded again."""
        if self._ready is None or self._ready[0] is not support:
            finder = PrototypeFinder(self.networks, for_bare_examples(self.method)) if support.bare else self._finder
            encoding = finder.settings | self.networks.identity
            with self.device_placement(), torch.inference_mode():
                if support.encoded is None or support.encoded.encoding != encoding:
                    support.encoded = Encoded(encoding, finder.encode(support))
                self._ready = support, finder, finder.matcher(support, support.encoded.tensors)
        return self._ready[1:]

    def _forward(
        self,
        images: list[LoadedImage],
        support: SupportSet | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        tile_size: int | None = None,
        masks: bool | str = False,
    ) -> list[tuple[Detections, tuple[int, int]]]:
        support = support or self.support
        if support is None or not support.classes:
            raise DataError("there are no examples yet: pass support= to the pipeline or to the call")
        (finder, matcher), classes, outputs = self._prepared(support), support.classes, []
        threshold = finder.method.threshold if threshold is None else threshold
        for image in images:
            given = self.precomputed(image.path, image.size_wh, image.id) if self.precomputed else None
            found = replace(finder.find(matcher, image, given, tile_size, threshold), classes=classes)
            found = found[found.labels < len(classes)].best(None, finder.method.duplicate_iou)
            found = found.as_labels(threshold, top_k)
            if masks and len(found) and found.mask_logits is None:
                found = with_masks(self.networks.segmenter, image, found)
            outputs.append((found, image.size_wh))
        return outputs

    def postprocess(self, output: tuple[Detections, tuple[int, int]], masks: bool | str = False) -> list[Result]:
        return masked_results(*output, masks)
