"""Grounding DINO's encoder and decoder, with the learnable embedding as their text."""

import copy
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.grounding_dino import modeling_grounding_dino as stock

from .boxes import inverse_sigmoid, shift_and_scale
from .configuration_pfrpn import PFRPNConfig
from .heads import Head, Predictions
from .layers import DecoderLayer, EncoderLayer
from .levels import Levels


class Encoder(nn.Module):
    """In a dense model the finest level, three quarters of all cells, goes round the encoder."""

    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        narrowed = copy.copy(config)
        narrowed.num_feature_levels -= config.dense
        self.level_embed = nn.Parameter(torch.empty(narrowed.num_feature_levels, config.d_model))
        self.position_embedding = stock.GroundingDinoSinePositionEmbedding(config)
        self.layers = nn.ModuleList(EncoderLayer(narrowed) for _ in range(config.encoder_layers))

    def forward(self, all_levels: Levels, prompt: Tensor) -> tuple[Tensor, Tensor]:
        """The image memory (batch, cell, channel) and the prompt's."""
        levels = all_levels.without_finest() if self.config.dense else all_levels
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
            (memory, prompt), _ = layer(memory, text_features=prompt, **shared)
        return (
            torch.cat([all_levels.cells[0], memory.to(levels.cells[0].dtype)], 1) if self.config.dense else memory
        ), prompt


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
        return self.reduce(levels.cells[0]).mT.unflatten(2, levels.shapes[0]).float().contiguous()

    def forward(self, prepared: Tensor, boxes: Tensor, layer: int) -> Tensor:
        stops = torch.stack([boxes.new_full((), stop) for stop in self.STOPS])
        steps = torch.stack(torch.meshgrid(stops, stops, indexing="xy"), -1).flatten(0, 1)
        grid = 2 * boxes[:, :, None, :2] - 1 + steps * boxes[:, :, None, 2:]
        samples = functional.grid_sample(prepared, grid, align_corners=False)
        return self.layers[layer](samples.to(self.reduce.weight.dtype).transpose(1, 2).flatten(2))


class Decoder(nn.Module):
    def __init__(self, config: PFRPNConfig) -> None:
        super().__init__()
        self.config = config
        width = config.d_model
        self.reference_points_head = stock.GroundingDinoMLPPredictionHead(2 * width, width, width, 2)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.box_reader = BoxReader(config) if config.dense else None
        self.layer_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.heads = nn.ModuleList(Head(config) for _ in range(config.decoder_layers))

    def forward(
        self,
        queries: Tensor,
        start: Predictions,
        memory: Tensor,
        prompt: Tensor,
        scored_tokens: Tensor,
        levels: Levels,
        visible: Tensor | None,
    ) -> tuple[Tensor, list[Predictions]]:
        """The last hidden state and each layer's predictions. `visible` says which query may see which."""
        ratios, valid = levels.valid_ratios.repeat(1, 1, 2)[:, None], levels.valid
        boxes, stages = start.boxes.detach(), []
        prepared = self.box_reader.prepare(levels) if self.box_reader else None
        for index, (layer, head) in enumerate(zip(self.layers, self.heads, strict=True)):
            reference = boxes.detach()[:, :, None] * ratios
            if self.box_reader:
                queries = queries + self.box_reader(prepared, reference[:, :, 0], index)
            code = stock.encode_sinusoidal_position_embedding(reference[:, :, 0], self.config.d_model // 2)
            (queries,) = layer(
                queries,
                position_embeddings=self.reference_points_head(code.to(queries.dtype)),
                reference_points=reference,
                spatial_shapes_list=levels.shapes,
                vision_encoder_hidden_states=memory,
                vision_encoder_attention_mask=valid,
                text_encoder_hidden_states=prompt,
                self_attn_mask=visible,
            )
            hidden = self.layer_norm(queries)
            logits, delta, centerness = head(hidden, scored_tokens)
            if self.config.dense:
                # Each layer corrects the first stage's scores and the last box, so an untrained one changes nothing.
                boxes = shift_and_scale(boxes.detach(), delta / 4)
                stages.append(
                    Predictions(logits + start.logits.detach(), boxes, centerness + start.centerness_logits.detach())
                )
            else:
                stages.append(Predictions(logits, (delta + inverse_sigmoid(boxes, 1e-5)).sigmoid(), centerness))
                eps = 1e-3 if self.config.follows_release else 1e-5
                boxes = (cast(Head, head).box(queries).float() + inverse_sigmoid(boxes.detach(), eps)).sigmoid()
        return hidden, stages
