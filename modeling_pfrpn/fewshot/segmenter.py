"""SAM2 masks for many prompts on one image.

The weights and the arithmetic are those of Transformers' `Sam2Model`. A prompt has nine tokens and the image has
thousands, so each projection of the image is folded into the tokens instead, and what all prompts share is
computed once.
"""

from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import linear
from transformers import Sam2Model
from transformers.models.sam2.modeling_sam2 import Sam2Attention

from ..boxes.detections import Detections
from ..boxes.ops import iou, to_window
from ..common.hub import from_cache_first
from ..images.pixels import resized_pixels
from ..images.reading import LoadedImage
from ..model.parts.attention import folded_logits, read_cells, read_tokens
from ..model.parts.kernels import fast_kernels

DEFAULT_SEGMENTER = "facebook/sam2.1-hiera-tiny"


@dataclass
class EncodedImage:
    """SAM2's view of one image. The skips are laid out as (cell, sub-cell..., channel), biases included."""

    cells: Tensor
    positions: Tensor
    coarse_skip: Tensor
    fine_skip: Tensor
    side: int


def _by_head(attention: Sam2Attention, tokens: Tensor) -> Tensor:
    return tokens.unflatten(-1, (attention.num_attention_heads, -1))


def _tokens_read_cells(attention: Sam2Attention, tokens: Tensor, placed_cells: Tensor, cells: Tensor) -> Tensor:
    logits = folded_logits(_by_head(attention, attention.q_proj(tokens)), attention.k_proj, placed_cells)
    return attention.o_proj(read_cells(logits, attention.v_proj, cells))


def _cells_read_tokens(attention: Sam2Attention, placed_tokens: Tensor, tokens: Tensor, placed_cells: Tensor) -> Tensor:
    logits = folded_logits(_by_head(attention, attention.k_proj(placed_tokens)), attention.q_proj, placed_cells)
    return read_tokens(logits, _by_head(attention, attention.v_proj(tokens)), attention.o_proj)


class Segmenter:
    """Encode an image once, then ask for the masks of boxes or points. Coordinates are fractions of the image."""

    def __init__(self, model: Sam2Model, input_size: int = 512) -> None:
        if input_size % 32:
            raise ValueError(f"SAM2's input size must be a multiple of 32, not {input_size}")
        self.model = model.eval()
        self.input_size = input_size

    @classmethod
    def from_pretrained(
        cls,
        name: str = DEFAULT_SEGMENTER,
        input_size: int = 512,
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> Segmenter:
        model = from_cache_first(Sam2Model, name, dtype=torch.float32).to(device)
        # Prompt coordinates need more precision than a half float has, so their encoder stays as it is.
        model.vision_encoder.to(dtype)
        model.mask_decoder.to(dtype)
        return cls(model, input_size)

    @torch.inference_mode()
    def encode(self, image: Image.Image) -> EncodedImage:
        model, decoder = self.model, self.model.mask_decoder
        pixels = resized_pixels(image, (self.input_size, self.input_size))[None].to(model.device)
        with fast_kernels(pixels):
            fine, coarse, cells = model.vision_encoder(pixels.to(decoder.conv_s0.weight.dtype)).fpn_hidden_states
        side = cells.shape[-1]
        constant = model.no_memory_embedding[0] + model.prompt_encoder.no_mask_embed.weight
        centres = (torch.arange(side, device=model.device) + 0.5) / side
        positions = model.shared_image_embedding(torch.stack(torch.meshgrid(centres, centres, indexing="xy"), -1))
        coarse = decoder.conv_s1(coarse)[0] + decoder.upscale_conv1.bias[:, None, None]
        fine = decoder.conv_s0(fine)[0] + decoder.upscale_conv2.bias[:, None, None]
        return EncodedImage(
            cells=(cells[0].flatten(1).T + constant).to(cells.dtype).contiguous(),
            positions=positions.flatten(0, 1).to(cells.dtype),
            coarse_skip=coarse.reshape(-1, side, 2, side, 2).permute(1, 3, 2, 4, 0).reshape(side**2, -1),
            fine_skip=fine.reshape(-1, side, 2, 2, side, 2, 2).permute(1, 4, 2, 5, 3, 6, 0).reshape(4 * side**2, -1),
            side=side,
        )

    @torch.inference_mode()
    def masks_for_boxes(self, image: EncodedImage, boxes_xyxy: Tensor) -> tuple[Tensor, Tensor]:
        """Mask logits (box, input_size / 4, input_size / 4) and SAM2's estimate of each mask's IoU."""
        encoder = self.model.prompt_encoder
        boxes = boxes_xyxy.to(self.model.device, torch.float32)[None] * encoder.input_image_size
        if not len(boxes_xyxy):
            return boxes.new_zeros(0, 4 * image.side, 4 * image.side), boxes.new_zeros(0)
        logits, quality = self._decode(image, encoder(None, None, boxes, None)[0][0])
        # SAM2's rule: the single mask if its area is stable under a change of threshold, or else the best other one.
        config = self.model.config.mask_decoder_config
        core, halo = ((logits[:, 0] > sign * config.dynamic_multimask_stability_delta).sum((1, 2)) for sign in (1, -1))
        stable = core >= config.dynamic_multimask_stability_thresh * halo
        chosen = torch.arange(len(logits), device=logits.device), torch.where(stable, 0, 1 + quality[:, 1:].argmax(1))
        return logits[chosen].float(), quality[chosen].float()

    @torch.inference_mode()
    def masks_for_points(self, image: EncodedImage, points_xy: Tensor) -> tuple[Tensor, Tensor]:
        """Three nested masks a point, flattened to (3 x point, height, width), and their estimated IoUs."""
        encoder = self.model.prompt_encoder
        points = points_xy.to(self.model.device, torch.float32)[None, :, None] * encoder.input_image_size
        prompts = encoder(points, torch.ones_like(points[..., 0], dtype=torch.long), None, None)[0][0]
        logits, quality = self._decode(image, prompts)
        return logits[:, 1:].flatten(0, 1).float(), quality[:, 1:].flatten().float()

    def _decode(self, image: EncodedImage, prompts: Tensor) -> tuple[Tensor, Tensor]:
        # On a CPU, a chunk's cells should stay in the cache between operations.
        budget = 2**14 if prompts.device.type == "cpu" else 2**19
        chunks = prompts.to(image.cells.dtype).split(max(1, budget // image.side**2))
        with fast_kernels(prompts):
            logits, quality = zip(*(self._decode_chunk(image, chunk) for chunk in chunks), strict=True)
        return torch.cat(logits), torch.cat(quality)

    def _decode_chunk(self, image: EncodedImage, prompts: Tensor) -> tuple[Tensor, Tensor]:
        decoder = self.model.mask_decoder
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = start = torch.cat([outputs.expand(len(prompts), -1, -1), prompts], 1)
        cells = image.cells
        for layer in decoder.transformer.layers:
            if layer.skip_first_layer_pe:
                tokens = layer.self_attn(tokens[None], tokens[None], tokens[None])[0][0]
            else:
                placed = (tokens + start)[None]
                tokens = tokens + layer.self_attn(placed, placed, tokens[None])[0][0]
            tokens = layer.layer_norm1(tokens)
            placed = cells + image.positions
            update = _tokens_read_cells(layer.cross_attn_token_to_image, tokens + start, placed, cells)
            tokens = layer.layer_norm2(tokens + update)
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            update = _cells_read_tokens(layer.cross_attn_image_to_token, tokens + start, tokens, placed)
            cells = layer.layer_norm4(update.add_(cells))
        final = decoder.transformer.final_attn_token_to_image
        update = _tokens_read_cells(final, tokens + start, cells + image.positions, cells)
        tokens = decoder.transformer.layer_norm_final_attn(tokens + update)

        # A transposed convolution whose stride is its size is a linear map from a cell to its four sub-cells.
        norm = decoder.upscale_layer_norm
        cells = linear(cells, decoder.upscale_conv1.weight.permute(2, 3, 1, 0).flatten(0, 2)).add_(image.coarse_skip)
        cells = cells.view(len(prompts), -1, len(norm.weight))
        cells = functional.gelu(functional.layer_norm(cells, norm.weight.shape, norm.weight, norm.bias, norm.eps))
        cells = linear(cells, decoder.upscale_conv2.weight.permute(2, 3, 1, 0).flatten(0, 2)).add_(image.fine_skip)
        kernels = torch.stack([mlp(tokens[:, 2 + i]) for i, mlp in enumerate(decoder.output_hypernetworks_mlps)], 1)
        logits = kernels @ functional.gelu(cells).view(len(prompts), -1, kernels.shape[-1]).mT
        side = image.side
        logits = logits.view(*kernels.shape[:2], side, side, 2, 2, 2, 2).permute(0, 1, 2, 4, 6, 3, 5, 7)
        return logits.reshape(*kernels.shape[:2], 4 * side, 4 * side), decoder.iou_prediction_head(tokens[:, 1])


def with_masks(segmenter: Segmenter, image: LoadedImage, found: Detections) -> Detections:
    """Give each box a mask, from the window in which it was found."""
    assert found.windows is not None
    side = segmenter.input_size // 4
    logits = torch.empty(len(found), side, side)
    for window in found.windows.unique(dim=0):
        here = (found.windows == window).all(1)
        rgb = image.rgb if window.tolist() == [0, 0, *image.size_wh] else image.whole_rgb.crop(window.tolist())
        boxes = to_window(found.boxes[here], window)
        logits[here] = segmenter.masks_for_boxes(segmenter.encode(rgb), boxes)[0].cpu()
    return replace(found, mask_logits=logits)


def mask_boxes(logits: Tensor) -> Tensor:
    """Corner boxes, as fractions, where each mask's logits cross zero. An empty mask gives an inverted box."""
    edges = []
    for profile in (logits.amax(1), logits.amax(2)):
        size = profile.shape[1]
        for direction in (profile, profile.flip(1)):
            first = (direction > 0).to(torch.uint8).argmax(1, keepdim=True)
            inside, outside = direction.gather(1, first), direction.gather(1, (first - 1).clamp(min=0))
            crossing = torch.where(first > 0, first + 0.5 - inside / (inside - outside).clamp(min=1e-6), 0)
            edges.append(torch.where(inside > 0, crossing / size, 1)[:, 0])
    left, right, top, bottom = edges
    return torch.stack([left, top, 1 - right, 1 - bottom], 1)


def tighten(boxes_xyxy: Tensor, logits: Tensor, margins: Tensor | None = None) -> Tensor:
    """Move each box most of the way to its mask's box, unless the mask is plainly of something else.

    `margins` first enlarges the masks' boxes, each side by the exponential of its entry.
    """
    tight = mask_boxes(logits)
    agrees = (tight[:, 2:] > tight[:, :2]).all(1) & (iou(tight, boxes_xyxy) > 0.6)
    if margins is not None:
        growth = (tight[:, 2:] - tight[:, :2]) * margins[:, None].expm1() / 2
        tight = (tight + torch.cat([-growth, growth], 1)).clamp(0, 1)
    return torch.where(agrees[:, None], boxes_xyxy.lerp(tight, 0.6), boxes_xyxy)
