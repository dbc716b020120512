"""A model's weights as the authors' code would save them: the converter's inverse, written apart from it."""

import re

import torch

FFN = {"fc1": "ffn.layers.0.0", "fc2": "ffn.layers.1"}
NAMES = {
    r"swin\.embeddings\.patch_embeddings": "patch_embed",
    r"swin\.embeddings": "patch_embed",
    r"swin\.encoder\.layers": "stages",
    r"hidden_states_norms\.stage(\d)": lambda found: f"norm{int(found[1]) - 1}",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"(blocks\.\d+)\.attention(\.relative_position_bias(?=\.))?": r"\1.attn.w_msa",
    r"o_proj": "proj",
    r"(blocks\.\d+)\.mlp": r"\1",
    r"fc[12]": lambda found: FFN[found[0]],
    r"neck\.(\d)\.(\d)": lambda found: (
        f"neck.{'extra_convs.0' if found[1] == '3' else 'convs.' + found[1]}.{'gn' if found[2] == '1' else 'conv'}"
    ),
    r"deformable_layer\.final_layer_norm": "norms.1",
    r"deformable_layer\.": "",
    r"layers\.(\d+)\.text_enhancer_layer\.self_attn": r"text_layers.\1.self_attn.attn",
    r"layers\.(\d+)\.text_enhancer_layer": r"text_layers.\1",
    r"layers\.(\d+)\.fusion_layer(.*)": lambda found: (
        f"fusion_layers.{found[1]}"
        + re.sub(r"(\w)_param", r"gamma_\1", found[2].replace("vision", "v").replace("text", "l"))
    ),
    r"self_attn_layer_norm|layer_norm_before": "norms.0",
    r"encoder_attn_text_layer_norm|layer_norm_after": "norms.1",
    r"encoder_attn_layer_norm": "norms.2",
    r"final_layer_norm": "norms.3",
    r"(decoder\.layers\.\d+\.(self_attn|encoder_attn_text))": r"\1.attn",
    r"encoder_attn": "cross_attn",
    r"reference_points_head": "ref_point_head",
    r"decoder\.layer_norm": "decoder.norm",
    r"decoder\.heads\.(\d+)\.log_scale": r"bbox_head.cls_branches.\1.log_scale",
    r"decoder\.heads\.(\d+)\.(box|centerness)\.layers\.(\d)": lambda found: (
        f"bbox_head.{'reg' if found[2] == 'box' else 'conf'}_branches.{found[1]}.{2 * int(found[3])}"
    ),
    r"^encoder\.level_embed": "level_embed",
    r"^embedding": "learnable_text_embedding",
    r"selection\.projection": "memory_trans_fc",
    r"selection\.norm": "memory_trans_norm",
    r"adapter\.positions": "vis_proj.positional_embedding",
    r"adapter\.pool\.proj": "vis_proj.c_proj",
    r"adapter\.pool": "vis_proj",
    r"adapter\.router": "router",
    r"adapter\.layers": "meta_net.decoder",
    r"adapter": "meta_net",
    r"denoising_embedding": "dn_query_generator.label_embedding",
}
JOINED = {"w_msa.qkv.": ("w_msa.q_proj.", "w_msa.k_proj.", "w_msa.v_proj."), "in_proj_": ("query.", "key.", "value.")}


def in_the_authors_format(model):
    state = {}
    for name, tensor in model.state_dict().items():
        if "swin.layernorm." in name:
            continue
        name = name.replace("selection.head", f"decoder.heads.{model.config.decoder_layers}")
        for pattern, replacement in NAMES.items():
            name = re.sub(pattern, replacement, name)
        if "downsample" in name:
            # Their patch merging unfolds each channel's 2x2 cells row by row. Ours joins whole cells, column by column.
            cells = tensor.chunk(4, -1)
            tensor = torch.stack([cells[0], cells[2], cells[1], cells[3]], -1).flatten(-2)
        state[name] = tensor
    for joined, parts in JOINED.items():
        for name in [name for name in state if parts[0] in name]:
            state[name.replace(parts[0], joined)] = torch.cat(
                [state.pop(name.replace(parts[0], part)) for part in parts]
            )
    return state
