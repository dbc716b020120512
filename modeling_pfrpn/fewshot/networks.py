"""The three networks behind few-shot detection. SAM2 is loaded only when it is first needed."""

from functools import cached_property
from typing import Any

from ..common.digests import fingerprint, weights_digest
from ..model.dense.neck import CELL
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from ..proposal.presets import Looks
from .features import FeatureEncoder
from .method import Method
from .segmenter import Segmenter


class Networks:
    def __init__(self, proposer: ObjectProposalPipeline, method: Method, looks: Looks) -> None:
        self.looks = looks
        self.proposer, self.method, self.device = proposer, method, proposer.device
        model = proposer.model
        # A proposer whose backbone is the encoder lends it, and at the same size its features too.
        self.shares_backbone = getattr(model, "loaded_backbone", None) == method.encoder
        if self.shares_backbone:
            self.encoder = FeatureEncoder(model.backbone, model.run_backbone)
        else:
            self.encoder = FeatureEncoder.from_pretrained(method.encoder, self.device, model.dtype)

    @cached_property
    def segmenter(self) -> Segmenter:
        method = self.method
        return Segmenter.from_pretrained(
            method.segmenter, method.segmenter_size, self.device, self.proposer.model.dtype
        )

    def lends_last_map(self, grid: int) -> bool:
        side = grid * CELL
        sizes = ({"height": side, "width": side}, {"max_pixels": side**2})
        return self.shares_backbone and self.proposer.image_processor.size in sizes

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What tells these networks from any others."""
        proposer = [weights_digest(self.proposer.model), self.proposer.image_processor.settings, self.looks]
        return {"proposer": fingerprint(proposer), "encoder_weights": weights_digest(self.encoder.model)}
