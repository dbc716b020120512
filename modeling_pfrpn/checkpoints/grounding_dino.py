"""Transformers' Grounding DINO and MM Grounding DINO, with the prompt "object." as the learnable embedding."""

import dataclasses
import math

import torch
from transformers import PreTrainedModel
from transformers.models.grounding_dino.modeling_grounding_dino import (
    generate_masks_with_special_tokens_and_transfer_map,
)

from ..common.errors import DataError
from ..model.configuration_pfrpn import PFRPNConfig
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from .renaming import fill, renamed

MODEL_TYPES = ("grounding-dino", "mm-grounding-dino")
PROMPT_IDS = (101, 4874, 1012, 102)
"""[CLS] object . [SEP] in BERT's uncased vocabulary, on which both models' code relies."""

_RULES = [
    (r"^model\.backbone\.conv_encoder\.model", "backbone"),
    (r"^model\.input_proj_vision", "neck"),
    (r"^model\.level_embed", "encoder.level_embed"),
    (r"^model\.query_position_embeddings", "query_embedding"),
    (r"^model\.enc_output_norm", "selection.norm"),
    (r"^model\.enc_output", "selection.projection"),
    (r"^model\.encoder_output_bbox_embed", "selection.head.box"),
    (r"^model\.encoder_output_class_embed", "selection.head"),
    (r"^bbox_embed\.(\d+)", r"decoder.heads.\1.box"),
    (r"^class_embed\.(\d+)", r"decoder.heads.\1"),
    (r"^model\.", ""),
]


@torch.no_grad()
def from_grounding_dino(source: PreTrainedModel) -> PFRPNForObjectDetection:
    """A model that starts by giving the boxes that `source` gives for "object."."""
    stock = source.eval().config
    if not (stock.two_stage and stock.embedding_init_target and stock.position_embedding_type == "sine"):
        raise DataError("only two-stage Grounding DINO with learnt queries and sine positions can be converted")
    ids = torch.tensor([PROMPT_IDS])
    attn_mask, positions = generate_masks_with_special_tokens_and_transfer_map(ids, source.model.special_tokens)
    text = source.model.text_backbone(ids, attn_mask[:, None], torch.zeros_like(ids), positions).last_hidden_state
    # The sizes and activation are the source's; dropout, costs and loss weights stay the release's.
    shared = {
        field.name: getattr(stock, field.name)
        for field in dataclasses.fields(PFRPNConfig)
        if field.name.startswith(
            (
                "encoder_",
                "decoder_",
                "num_",
                "backbone_",
                "d_model",
                "activation_function",
                "positional_",
                "layer_norm_",
            )
        )
        and hasattr(stock, field.name)
    }
    config = PFRPNConfig(
        formulation="paper",
        prompt_groups=attn_mask[0].int().argmax(1).tolist(),
        prompt_positions=positions[0].tolist(),
        preprocessing={"antialias": True},
        **shared,
    )
    tensors = {renamed(name, _RULES): tensor for name, tensor in source.state_dict().items()}
    tensors["embedding"] = source.model.text_projection(text)
    if stock.model_type == "mm-grounding-dino":
        for head in ("selection.head", *(f"decoder.heads.{layer}" for layer in range(config.decoder_layers))):
            tensors[f"{head}.bias"] = tensors[f"{head}.bias"].view(1)
            tensors[f"{head}.log_scale"] = torch.tensor([-math.log(config.d_model) / 2])
    model = PFRPNForObjectDetection(config)
    fill(model, tensors, new=r"^(adapter|cascade|denoising_embedding)\.|\.centerness\.|head(s\.\d+)?\.(bias|log_scale)")
    return model.eval()
