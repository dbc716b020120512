"""The dense head's decoder: each layer corrects the boxes that it is given, so an untrained one changes nothing."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.grounding_dino.modeling_grounding_dino import GroundingDinoMLPPredictionHead

from ...boxes.ops import shift_and_scale
from ..configuration_pfrpn import PFRPNConfig
from ..parts.levels import Levels
from ..parts.predictions import Decoded, Predictions, Queries
from ..parts.transformer import Decoder
from .selection import dense_heads


class BoxReader(nn.Module):
    """The finest level on a fixed grid in and round each box, closest near the box's sides.

    Deformable attention sums its samples, and takes long to learn where an edge lies. This keeps them apart.
    """

    STOPS = (-1.3, -1.0, -0.7, 0.0, 0.7, 1.0, 1.3)
    CHANNELS = 32

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        width, inputs = config.d_model, self.CHANNELS * len(self.STOPS) ** 2
        self.reduce = nn.Linear(width, self.CHANNELS)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(inputs, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
            for _ in range(config.decoder_layers)
        )

    def prepare(self, levels: Levels) -> Tensor:
        """The (batch, channel, row, column) map that every layer reads."""
        return self.reduce(levels.cells[0]).mT.unflatten(2, levels.shapes[0])

    def forward(self, prepared: Tensor, boxes: Tensor, layer: int) -> Tensor:
        stops = torch.stack([boxes.new_full((), stop) for stop in self.STOPS])
        steps = torch.stack(torch.meshgrid(stops, stops, indexing="xy"), -1).flatten(0, 1)
        grid = 2 * boxes[:, :, None, :2] - 1 + steps * boxes[:, :, None, 2:]
        samples = functional.grid_sample(prepared, grid, align_corners=False)
        return self.layers[layer](samples.transpose(1, 2).flatten(2).to(self.reduce.weight.dtype))


class DetailReader(BoxReader):
    """Reads at twice the finest level's resolution, which the stem's first layer has."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.reduce = nn.Linear(config.d_model, 4 * self.CHANNELS)
        self.edges = nn.Conv2d(config.d_model // 4, self.CHANNELS, 3, padding=1)

    def prepare(self, levels: Levels) -> Tensor:
        return functional.relu(functional.pixel_shuffle(super().prepare(levels), 2) + self.edges(levels.detail))


class DenseDecoder(Decoder):
    READER = BoxReader

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.box_reader = self.READER(config)
        self.layer_norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.heads = nn.ModuleList(dense_heads(config) for _ in self.layers)

    def forward(self, queries: Queries, memory: Tensor, tokens: Tensor, levels: Levels) -> Decoded:
        features, start, boxes, layers = queries.features, queries.start, queries.start.boxes.detach(), []
        prepared = self.box_reader.prepare(levels).float()
        unpadded = levels.valid_ratios[:, :1].repeat(1, 1, 2)
        for index, head in enumerate(self.heads):
            features = features + self.box_reader(prepared, boxes * unpadded, index)
            features = self.run_layer(index, features, boxes, memory, tokens, levels)
            hidden = self.layer_norm(features)
            logits, delta, centerness = head(hidden, tokens[:, self.config.object_token_index, None])
            logits, centerness = logits + start.logits.detach(), centerness + start.centerness_logits.detach()
            layers.append(Predictions(logits, shift_and_scale(boxes, delta / 4), centerness))
            boxes = layers[-1].boxes.detach()
        return Decoded(hidden, layers)


class DetailDecoder(DenseDecoder):
    """Also estimates how far off each side of its boxes may be."""

    READER = DetailReader

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        self.error_head = GroundingDinoMLPPredictionHead(config.d_model, config.d_model, 4, 2)

    def forward(self, queries: Queries, memory: Tensor, tokens: Tensor, levels: Levels) -> Decoded:
        decoded = super().forward(queries, memory, tokens, levels)
        decoded.box_errors = 0.005 + 0.5 * (self.error_head(decoded.hidden).float() / 2 - 2).sigmoid()
        return decoded
