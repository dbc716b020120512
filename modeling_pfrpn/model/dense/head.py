"""The dense head, for a frozen ViT: its queries are the best cells, and many of them are matched with one object."""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...boxes.ops import shift_and_scale
from ..configuration_pfrpn import PFRPNConfig
from ..design import Design
from ..parts.adapter import PaperAdapter
from ..parts.cascade import ContrastCascade
from ..parts.levels import Levels
from ..parts.predictions import Decoded, Labels, Prompt, Queries, Selection, take_rows
from ..parts.transformer import Encoder
from .decoder import DenseDecoder, DetailDecoder
from .loss import PaddedTargets, dense_loss, level_shares, prompt_loss
from .neck import CELL, ContrastNeck, PyramidNeck
from .selection import DenseSelection, PromptedSelection


class CoarseEncoder(Encoder):
    """The finest level, three quarters of all cells, goes round the encoder."""

    def __init__(self, config: PFRPNConfig) -> None:
        narrowed = copy.copy(config)
        narrowed.num_feature_levels -= 1
        super().__init__(narrowed)

    def forward(self, levels: Levels, tokens: Tensor) -> tuple[Tensor, Tensor]:
        memory, tokens = super().forward(levels.without_finest(), tokens)
        return torch.cat([levels.cells[0], memory.to(levels.cells[0].dtype)], 1), tokens


class ReadOnlyAdapter(PaperAdapter):
    """It learns from the levels without training them, which would cost a twentieth of a step."""

    def forward(self, embedding: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
        return super().forward(embedding, replace(levels, cells=[cells.detach() for cells in levels.cells]))


class DenseDesign(Design):
    neck = PyramidNeck
    encoder = CoarseEncoder
    selection = DenseSelection
    decoder = DenseDecoder
    fan_in_layers = (nn.Conv2d, nn.Linear)
    embedding_std = 1.0

    def backbone_input(self, pixel_values: Tensor) -> Tensor:
        if pixel_values.shape[2] % CELL or pixel_values.shape[3] % CELL:
            raise ValueError(f"a dense model's input sides must be multiples of {CELL}")
        size = [side // CELL * self.config.backbone_config.patch_size for side in pixel_values.shape[2:]]
        return functional.interpolate(pixel_values, size, mode="bilinear")

    def queries(self, model: nn.Module, selection: Selection, labels: Labels | None) -> Queries:
        start = selection.chosen
        if model.training:
            # The first stage fits its training images better than new ones, so the decoder practises on worse.
            roughness = 0.2 * torch.rand_like(start.boxes[..., :1]).square()
            start.boxes = shift_and_scale(start.boxes, torch.randn_like(start.boxes) * roughness)
        return Queries(take_rows(selection.features, selection.indices), start)

    def taught_tokens(self, prompt: Prompt) -> Tensor:
        """The steps (batch, step, channel) of the object token that learn to resemble objects."""
        return prompt.steps[:, int(self.config.use_adapter), None]

    def loss(
        self, labels: Labels, levels: Levels, prompt: Prompt, selection: Selection, queries: Queries, decoded: Decoded
    ) -> dict[str, Tensor]:
        config, targets = self.config, PaddedTargets.pad(labels)
        losses = dense_loss(targets, levels, selection, queries.start.boxes, decoded, config)
        if config.use_cascade:
            losses["loss_prompt"] = prompt_loss(self.taught_tokens(prompt), targets, levels, config.cascade_threshold)
        return losses


class DetailDesign(DenseDesign):
    """The default model's. It has finer parts, and gives the router and the cascade something to learn from."""

    neck = ContrastNeck
    adapter = ReadOnlyAdapter
    cascade = ContrastCascade
    selection = PromptedSelection
    decoder = DetailDecoder

    def taught_tokens(self, prompt: Prompt) -> Tensor:
        return torch.cat([super().taught_tokens(prompt), prompt.steps[:, -1:]], 1)

    def router_loss(self, router_logits: Tensor, labels: Labels, levels: Levels) -> Tensor:
        """Route to the levels that hold the image's objects. The paper's loss is least when nothing is preferred."""
        return functional.cross_entropy(router_logits, level_shares(PaddedTargets.pad(labels), levels))
