"""Grounding DINO's encoder and decoder, with the learnable embedding as their text."""

import torch
from torch import Tensor, nn
from transformers.models.grounding_dino import modeling_grounding_dino as stock

from ..configuration_pfrpn import PFRPNConfig
from .layers import DecoderLayer, EncoderLayer
from .levels import Levels


class Encoder(nn.Module):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        self.level_embed = nn.Parameter(torch.empty(config.num_feature_levels, config.d_model))
        self.position_embedding = stock.GroundingDinoSinePositionEmbedding(config)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))

    def forward(self, levels: Levels, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The image memory (batch, cell, channel) and the prompt's."""
        memory = torch.cat(levels.cells, 1)
        positions = [
            self.position_embedding(mask, mask).flatten(2).mT.to(memory.dtype) + offset
            for mask, offset in zip(levels.masks, self.level_embed, strict=True)
        ]
        groups, prompt_positions = (
            torch.stack([memory.new_full((len(memory),), value) for value in values], 1)
            for values in (self.config.prompt_groups, self.config.prompt_positions)
        )
        shared = {
            "vision_position_embedding": torch.cat(positions, 1),
            "spatial_shapes": None,
            "spatial_shapes_list": levels.shapes,
            "level_start_index": None,
            "key_padding_mask": ~levels.valid,
            "reference_points": torch.cat(levels.centres(), 1)[:, :, None] * levels.valid_ratios[:, None],
            "text_self_attention_masks": groups[:, :, None] != groups[:, None],
            "text_position_ids": prompt_positions,
        }
        for layer in self.layers:
            (memory, tokens), _ = layer(memory, text_features=tokens, **shared)
        return memory, tokens


class Decoder(nn.Module):
    """The layers. A design's subclass adds the heads, and says how a layer's boxes follow from the last one's."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        width = config.d_model
        self.reference_points_head = stock.GroundingDinoMLPPredictionHead(2 * width, width, width, 2)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))

    def run_layer(
        self,
        index: int,
        features: Tensor,
        boxes: Tensor,
        memory: Tensor,
        tokens: Tensor,
        levels: Levels,
        attn_mask: Tensor | None = None,
    ) -> Tensor:
        """The queries' features after one layer. `attn_mask` is True where a query may see another."""
        reference = boxes[:, :, None] * levels.valid_ratios.repeat(1, 1, 2)[:, None]
        code = stock.encode_sinusoidal_position_embedding(reference[:, :, 0], self.config.d_model // 2)
        return self.layers[index](
            features,
            position_embeddings=self.reference_points_head(code.to(features.dtype)),
            reference_points=reference,
            spatial_shapes_list=levels.shapes,
            vision_encoder_hidden_states=memory,
            vision_encoder_attention_mask=levels.valid,
            text_encoder_hidden_states=tokens,
            self_attn_mask=attn_mask,
        )[0]
