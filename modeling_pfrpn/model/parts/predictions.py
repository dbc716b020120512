"""What passes between the stages, and the class, box and centerness heads of one stage."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from transformers import initialization as init
from transformers.models.grounding_dino.modeling_grounding_dino import GroundingDinoMLPPredictionHead

from ..configuration_pfrpn import PFRPNConfig

Labels = list[dict[str, Tensor]]


def take_rows(values: Tensor, indices: Tensor) -> Tensor:
    """The rows (batch, k) of (batch, n, ...)."""
    return values.gather(1, indices if values.ndim == 2 else indices[..., None].expand(-1, -1, values.shape[-1]))


@dataclass
class Prompt:
    """The embedding (batch, token, channel), its object token after each update, and the router's logits."""

    tokens: Tensor
    steps: Tensor
    router_logits: Tensor | None


@dataclass
class Predictions:
    """Float32 class logits (batch, n, token), cxcywh boxes as fractions, and centerness logits (batch, n)."""

    logits: Tensor
    boxes: Tensor
    centerness_logits: Tensor

    def take(self, indices: Tensor) -> Predictions:
        return Predictions(*(take_rows(part, indices) for part in (self.logits, self.boxes, self.centerness_logits)))

    def slice(self, start: int, end: int | None = None) -> Predictions:
        return Predictions(self.logits[:, start:end], self.boxes[:, start:end], self.centerness_logits[:, start:end])

    def scores(self, config: PFRPNConfig) -> Tensor:
        """Objectness in [0, 1]: a geometric mean of the class score and the centerness."""
        objectness, share = self.logits.amax(-1).sigmoid(), config.centerness_score_share
        if not config.use_centerness:
            return objectness
        return objectness ** (1 - share) * self.centerness_logits.sigmoid() ** share


@dataclass
class Selection:
    """Every cell's features and predictions, and the (batch, query) indices of the cells that become queries."""

    features: Tensor
    cells: Predictions
    indices: Tensor

    @property
    def chosen(self) -> Predictions:
        return self.cells.take(self.indices)


@dataclass
class Queries:
    """The decoder's input: (batch, query, channel) features and the predictions that they start from."""

    features: Tensor
    start: Predictions


@dataclass
class Decoded:
    """The decoder's last hidden state and each layer's predictions."""

    hidden: Tensor
    layers: list[Predictions]
    # The same for the denoising queries, which only training has.
    denoised: list[Predictions] = field(default_factory=list)
    # (batch, query, 4), where the design estimates it: how far off each side may be, as a share of the box.
    box_errors: Tensor | None = None


def by_prefix(layers: list[Predictions]) -> dict[str, Predictions]:
    """Each layer under the prefix of its loss terms. The last has none."""
    return {f"d{index}." if index < len(layers) - 1 else "": layer for index, layer in enumerate(layers)}


class PredictionHeads(nn.Module):
    """`bias` and `log_scale` are the class logits' starting values; a `bias` of None leaves it out."""

    def __init__(
        self, width: int, box_layers: int, centerness_width: int, bias: float | None, log_scale: float = 0.0
    ) -> None:
        super().__init__()
        self.initial = log_scale, bias
        self.log_scale = nn.Parameter(torch.empty(1))
        self.bias = None if bias is None else nn.Parameter(torch.empty(1))
        self.box = GroundingDinoMLPPredictionHead(width, width, 4, box_layers)
        self.centerness = GroundingDinoMLPPredictionHead(width, centerness_width, 1, 2)

    def initialize(self) -> None:
        for parameter, value in zip((self.log_scale, self.bias), self.initial, strict=True):
            if parameter is not None:
                init.constant_(parameter, value)
        for parameter in (*self.box.layers[-1].parameters(), *self.centerness.layers[-1].parameters()):
            init.zeros_(parameter)

    def forward(self, features: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits, box deltas and centerness logits."""
        logits = (features @ tokens.mT).float() * self.log_scale.float().exp()
        if self.bias is not None:
            logits = logits + self.bias
        return logits, self.box(features).float(), self.centerness(features)[..., 0].float()
