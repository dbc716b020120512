"""The authors' MMDetection checkpoints. No MMDetection name appears outside this file."""

import math
import re
from collections.abc import Mapping

from torch import Tensor
from transformers import SwinConfig

from ..common.errors import DataError
from ..model.configuration_pfrpn import PFRPNConfig
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from .renaming import Rules, fill, renamed

_FFN = [(r"ffn\.layers\.0\.0", "fc1"), (r"ffn\.layers\.1", "fc2")]
_RULES: dict[str, Rules] = {
    "backbone.": [
        (r"patch_embed\.projection", "swin.embeddings.patch_embeddings.projection"),
        (r"patch_embed\.norm", "swin.embeddings.norm"),
        (r"^backbone\.norm(\d)", lambda match: f"backbone.hidden_states_norms.stage{int(match[1]) + 1}"),
        (r"stages", "swin.encoder.layers"),
        (r"norm1", "layernorm_before"),
        (r"norm2", "layernorm_after"),
        (r"attn\.w_msa", "attention"),
        (r"attention\.proj", "attention.o_proj"),
        (r"relative_position_bias_table", r"relative_position_bias.\g<0>"),
        *((pattern, f"mlp.{name}") for pattern, name in _FFN),
    ],
    "neck.": [(r"extra_convs\.0", "3"), (r"convs\.", ""), (r"conv\.", "0."), (r"gn\.", "1.")],
    "encoder.layers.": [
        (r"layers\.(\d+)\.(?=self|ffn|norms)", r"layers.\1.deformable_layer."),
        (r"norms\.0", "self_attn_layer_norm"),
        (r"norms\.1", "final_layer_norm"),
        *_FFN,
    ],
    "encoder.text_layers.": [
        (r"text_layers\.(\d+)", r"layers.\1.text_enhancer_layer"),
        (r"\.attn\.", "."),
        (r"norms\.0", "layer_norm_before"),
        (r"norms\.1", "layer_norm_after"),
        *_FFN,
    ],
    "encoder.fusion_layers.": [
        (r"fusion_layers\.(\d+)", r"layers.\1.fusion_layer"),
        (r"(?<=[._])v(?=[._]|$)", "vision"),
        (r"(?<=[._])l(?=[._]|$)", "text"),
        (r"gamma_(\w+)", r"\1_param"),
    ],
    "decoder.": [
        (r"\.attn\.", "."),
        (r"cross_attn", "encoder_attn"),
        (r"norms\.0", "self_attn_layer_norm"),
        (r"norms\.1", "encoder_attn_text_layer_norm"),
        (r"norms\.2", "encoder_attn_layer_norm"),
        (r"norms\.3", "final_layer_norm"),
        (r"ref_point_head", "reference_points_head"),
        (r"decoder\.norm", "decoder.layer_norm"),
        *_FFN,
    ],
    "bbox_head.": [
        (r"bbox_head\.cls_branches\.(\d+)", r"decoder.heads.\1"),
        (
            r"bbox_head\.reg_branches\.(\d+)\.(\d)",
            lambda match: f"decoder.heads.{match[1]}.box.layers.{int(match[2]) // 2}",
        ),
        (
            r"bbox_head\.conf_branches\.(\d+)\.(\d)",
            lambda match: f"decoder.heads.{match[1]}.centerness.layers.{int(match[2]) // 2}",
        ),
    ],
    "": [
        (r"^level_embed", "encoder.level_embed"),
        (r"^learnable_text_embedding", "embedding"),
        (r"^memory_trans_fc", "selection.projection"),
        (r"^memory_trans_norm", "selection.norm"),
        (r"^vis_proj\.positional_embedding", "adapter.positions"),
        (r"^vis_proj\.c_proj", "adapter.pool.proj"),
        (r"^vis_proj", "adapter.pool"),
        (r"^router", "adapter.router"),
        (r"^meta_net\.decoder", "adapter.layers"),
        (r"^meta_net", "adapter"),
        (r"^dn_query_generator\.label_embedding", "denoising_embedding"),
    ],
}


def our_name(name: str, decoder_layers: int) -> str:
    rules = next(rules for prefix, rules in _RULES.items() if name.startswith(prefix))
    # The release keeps the selection stage's heads after those of the decoder's layers.
    return renamed(name, rules).replace(f"decoder.heads.{decoder_layers}.", "selection.head.")


def _input_size(position_rows: int, stride: int) -> dict[str, int]:
    """The release's size, or the largest of its shape whose finest level fits a shorter position table."""
    short = next(
        side for side in range(800, 0, -1) if -(-side // stride) * -(-(side * 1333 // 800) // stride) < position_rows
    )
    return {"shortest_edge": short, "longest_edge": short * 1333 // 800}


def _config(state: Mapping[str, Tensor]) -> PFRPNConfig:
    """Every size that the tensors' shapes show. The numbers of heads that they do not show are the release's."""

    def count(prefix: str) -> int:
        return len({match[1] for name in state if (match := re.match(re.escape(prefix) + r"\.(\d+)\.", name))})

    def rows(name: str) -> int:
        return len(state[name])

    stages = range(count("backbone.stages"))
    tables = [state[f"backbone.stages.{stage}.blocks.0.attn.w_msa.relative_position_bias_table"] for stage in stages]
    embed_dim, _, patch_size, _ = state["backbone.patch_embed.projection.weight"].shape
    backbone = SwinConfig(
        embed_dim=embed_dim,
        patch_size=patch_size,
        depths=[count(f"backbone.stages.{stage}.blocks") for stage in stages],
        num_heads=[table.shape[1] for table in tables],
        window_size=(math.isqrt(len(tables[0])) + 1) // 2,
        mlp_ratio=rows("backbone.stages.0.blocks.0.ffn.layers.0.0.weight") / embed_dim,
        drop_path_rate=0.3,
        out_indices=[stage + 1 for stage in stages if f"backbone.norm{stage}.weight" in state],
    )
    _, tokens, width = state["learnable_text_embedding"].shape
    samples = 8 * rows("level_embed")
    return PFRPNConfig(
        backbone_config=backbone,
        d_model=width,
        num_feature_levels=rows("level_embed"),
        num_queries=rows("query_embedding.weight"),
        encoder_layers=count("encoder.layers"),
        encoder_ffn_dim=rows("encoder.layers.0.ffn.layers.0.0.weight"),
        encoder_n_points=rows("encoder.layers.0.self_attn.attention_weights.weight") // samples,
        decoder_layers=count("decoder.layers"),
        decoder_ffn_dim=rows("decoder.layers.0.ffn.layers.0.0.weight"),
        decoder_n_points=rows("decoder.layers.0.cross_attn.attention_weights.weight") // samples,
        prompt_groups=[0] * tokens,
        prompt_positions=[0] * tokens,
        object_token_index=tokens // 2,
        adapter_layers=count("meta_net.decoder"),
        adapter_ffn_dim=rows("meta_net.decoder.0.mlp.0.weight"),
        pool_position_rows=rows("vis_proj.positional_embedding"),
        preprocessing={"size": _input_size(rows("vis_proj.positional_embedding"), 2 * patch_size)},
    )


def from_mmdetection(state: Mapping[str, Tensor]) -> tuple[PFRPNForObjectDetection, list[str]]:
    """The model, and the checkpoint's entries that it has no use for."""
    try:
        config = _config(state)
    except KeyError as error:
        raise DataError(f"not a whole PF-RPN checkpoint: it has no {error}") from error
    tensors, sources = {}, {}
    for source, tensor in state.items():
        name = our_name(source, config.decoder_layers)
        if name.endswith("relative_position_index"):
            continue  # A constant, which Transformers computes.
        if re.search(r"downsample\.(norm|reduction)", name):
            # Patch merging reads (channel, row, column) there and (column, row, channel) here.
            tensor = tensor.unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3)
        if ".qkv." in name:
            parts = dict(zip((name.replace("qkv", f"{part}_proj") for part in "qkv"), tensor.chunk(3), strict=True))
        elif "in_proj_" in name:
            parts = dict(
                zip(
                    (name.replace("in_proj_", f"{part}.") for part in ("query", "key", "value")),
                    tensor.chunk(3),
                    strict=True,
                )
            )
        else:
            parts = {name: tensor}
        tensors.update(parts)
        sources.update(dict.fromkeys(parts, source))
    model = PFRPNForObjectDetection(config)
    # Swin's last norm feeds only its classifier.
    unused = fill(model, tensors, new=r"swin\.layernorm")
    return model.eval(), sorted({sources[name] for name in unused})
