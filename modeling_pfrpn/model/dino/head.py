"""The DINO-style head as the paper describes it: learnt queries, denoising, and one query an object."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...boxes.ops import inverse_sigmoid
from ..configuration_pfrpn import PFRPNConfig
from ..design import Design
from ..parts.levels import Levels
from ..parts.predictions import Decoded, Labels, PredictionHeads, Predictions, Prompt, Queries, Selection, by_prefix
from ..parts.transformer import Decoder
from .denoising import Denoising
from .loss import matched_loss


class ProjectionNeck(nn.ModuleList):
    """Grounding DINO's: one projection a backbone map, then strided convolutions for the coarser levels."""

    def __init__(self, config: PFRPNConfig, channels: list[int]) -> None:
        width = config.d_model
        extra = [channels[-1], *[width] * config.num_feature_levels][: config.num_feature_levels - len(channels)]
        convolutions = [nn.Conv2d(size, width, 1) for size in channels] + [
            nn.Conv2d(size, width, 3, 2, 1) for size in extra
        ]
        super().__init__(nn.Sequential(convolution, nn.GroupNorm(32, width)) for convolution in convolutions)

    def forward(self, features: list[Tensor], pixel_values: Tensor, pixel_mask: Tensor | None) -> Levels:
        maps: list[Tensor] = []
        for index, projection in enumerate(self):
            maps.append(projection(features[min(index, len(features) - 1)] if index <= len(features) else maps[-1]))
        return Levels.from_maps(maps, pixel_mask)


class DinoSelection(nn.Module):
    """Centerness-Guided Query Selection: the cells with the best combined score."""

    CLASS_BIAS: float | None = 0.0

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        self.projection = nn.Linear(config.d_model, config.d_model)
        self.norm = nn.LayerNorm(config.d_model, config.layer_norm_eps)
        self.head = PredictionHeads(config.d_model, 3, config.d_model, self.CLASS_BIAS)

    def forward(self, memory: Tensor, prompt: Prompt, levels: Levels, count: int | None = None) -> Selection:
        anchors = torch.cat(
            [functional.pad(centres, (0, 2), value=0.05 * 2**level) for level, centres in enumerate(levels.centres())],
            1,
        )
        usable = ((anchors > 0.01) & (anchors < 0.99)).all(-1, keepdim=True) & levels.valid[..., None]
        features = self.norm(self.projection(memory * usable))
        logits, delta, centerness = self.head(features, prompt.tokens)
        anchor_logits = torch.where(usable, (anchors / (1 - anchors)).log(), torch.inf)
        if count not in (None, self.config.num_queries):
            raise ValueError("only a dense model can take another number of queries")
        count, by_class = min(self.config.num_queries, memory.shape[1]), logits.detach().amax(-1)
        guided = self.config.use_centerness
        indices = self.choose(by_class, centerness.detach(), count) if guided else by_class.topk(count).indices
        return Selection(features, Predictions(logits, (delta + anchor_logits).sigmoid(), centerness), indices)

    def choose(self, class_logits: Tensor, centerness_logits: Tensor, count: int) -> Tensor:
        # The logarithm of the combined score, which does not saturate as the score does.
        combined = functional.logsigmoid(class_logits).lerp(
            functional.logsigmoid(centerness_logits), self.config.centerness_score_share
        )
        order = class_logits.argsort(dim=1, descending=True)
        ties_by_class = combined.gather(1, order).argsort(dim=1, descending=True, stable=True)
        return order.gather(1, ties_by_class[:, :count])


@dataclass
class DinoQueries(Queries):
    """In training, denoising queries come before the real ones."""

    denoising: Denoising | None = None


class DinoDecoder(Decoder):
    CLASS_BIAS: float | None = 0.0
    REFERENCE_EPS = 1e-5

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__(config)
        width = config.d_model
        self.layer_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.heads: Any = nn.ModuleList(PredictionHeads(width, 3, width, self.CLASS_BIAS) for _ in self.layers)

    def forward(self, queries: DinoQueries, memory: Tensor, tokens: Tensor, levels: Levels) -> Decoded:
        features, boxes, denoising, layers = queries.features, queries.start.boxes.detach(), queries.denoising, []
        extra = denoising.count if denoising else 0
        attn_mask = denoising.attn_mask(features.shape[1] - extra) if denoising else None
        for index, head in enumerate(self.heads):
            features = self.run_layer(index, features, boxes.detach(), memory, tokens, levels, attn_mask)
            hidden = self.layer_norm(features)
            logits, delta, centerness = head(hidden, tokens)
            layers.append(Predictions(logits, (delta + inverse_sigmoid(boxes, 1e-5)).sigmoid(), centerness))
            boxes = (head.box(features).float() + inverse_sigmoid(boxes.detach(), self.REFERENCE_EPS)).sigmoid()
        return Decoded(
            hidden[:, extra:], [layer.slice(extra) for layer in layers], [layer.slice(0, extra) for layer in layers]
        )


class DinoDesign(Design):
    neck = ProjectionNeck
    selection = DinoSelection
    decoder = DinoDecoder

    def query_embeddings(self) -> dict[str, nn.Module]:
        return {
            "query_embedding": nn.Embedding(self.config.num_queries, self.config.d_model),
            "denoising_embedding": nn.Embedding(1, self.config.d_model),
        }

    def queries(self, model: Any, selection: Selection, labels: Labels | None) -> DinoQueries:
        start, (batch, count), denoising = selection.chosen, selection.indices.shape, None
        features = model.query_embedding.weight[:count].expand(batch, -1, -1)
        if labels is not None and model.training:
            denoising = Denoising.draw([label["boxes"].float() for label in labels], self.config.num_denoising_queries)
        if denoising:
            features = torch.cat([denoising.used[..., None] * model.denoising_embedding.weight, features], 1)
            start = replace(start, boxes=torch.cat([denoising.box_logits.sigmoid(), start.boxes], 1))
        return DinoQueries(features, start, denoising)

    def loss(
        self, labels: Labels, levels: Levels, prompt: Prompt, selection: Selection, queries: Any, decoded: Decoded
    ) -> dict[str, Tensor]:
        stages = by_prefix(decoded.layers) | {"enc_": selection.chosen}
        gt_boxes = [label["boxes"].float() for label in labels]
        return matched_loss(stages, by_prefix(decoded.denoised), queries.denoising, gt_boxes, self.config)
