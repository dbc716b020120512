"""The class, box and centerness heads of one stage, and the score that they make."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers.models.grounding_dino.modeling_grounding_dino import GroundingDinoMLPPredictionHead

from .configuration_pfrpn import PFRPNConfig

RELEASE_SCORE_RANGE = (0.5, 1 + 1 / (1 + math.exp(-1)))


@dataclass
class Predictions:
    """Float32 class logits (batch, n, token), cxcywh boxes as fractions, and centerness logits (batch, n)."""

    logits: Tensor
    boxes: Tensor
    centerness_logits: Tensor

    def take(self, indices: Tensor) -> "Predictions":
        return Predictions(*(take_rows(part, indices) for part in (self.logits, self.boxes, self.centerness_logits)))

    def slice(self, start: int, end: int | None = None) -> "Predictions":
        return Predictions(self.logits[:, start:end], self.boxes[:, start:end], self.centerness_logits[:, start:end])

    def scores(self, config: PFRPNConfig) -> Tensor:
        """Objectness in [0, 1]."""
        objectness = self.logits.amax(-1).sigmoid()
        if not config.use_centerness:
            return objectness
        centerness = self.centerness_logits.sigmoid()
        if config.follows_release:
            # The release squashes centerness twice. Its sum is rescaled, which keeps the order.
            low, high = RELEASE_SCORE_RANGE
            return (objectness + centerness.sigmoid() - low) / (high - low)
        return objectness ** (1 - config.centerness_score_share) * centerness**config.centerness_score_share


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    """The rows (batch, k) of (batch, n, ...)."""
    return values.gather(1, indices if values.ndim == 2 else indices[..., None].expand(-1, -1, values.shape[-1]))


class Head(nn.Module):
    def __init__(self, config: PFRPNConfig, initial_bias: float = 0.0) -> None:
        super().__init__()
        self.initial_bias = initial_bias
        width = config.d_model
        self.log_scale = nn.Parameter(torch.empty(1))
        self.bias = None if config.follows_release else nn.Parameter(torch.empty(1))
        self.box = GroundingDinoMLPPredictionHead(width, width, 4, 2 if config.dense else 3)
        self.centerness = GroundingDinoMLPPredictionHead(width, width // 2 if config.dense else width, 1, 2)

    def forward(self, features: Tensor, prompt: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits, box deltas and centerness logits."""
        logits = (features @ prompt.mT).float() * self.log_scale.float().exp()
        if self.bias is not None:
            logits = logits + self.bias
        return logits, self.box(features).float(), self.centerness(features)[..., 0].float()
