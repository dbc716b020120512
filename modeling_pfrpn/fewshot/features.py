"""DINOv2 or DINOv3 features of an image, and their means under masks and boxes."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, PreTrainedModel

from ..common.hub import from_cache_first
from ..images.pixels import resized_pixels
from ..model.parts.kernels import fast_kernels


class FeatureEncoder:
    """Stretches an image to `grid` x `grid` patches. `final_norm` takes the features after the last norm."""

    def __init__(self, model: PreTrainedModel, grid: int, final_norm: bool) -> None:
        self.model, self.grid, self.final_norm = model.eval(), grid, final_norm

    @classmethod
    def from_pretrained(
        cls, name: str, grid: int, final_norm: bool, device: torch.device, dtype: torch.dtype
    ) -> "FeatureEncoder":
        model = from_cache_first(AutoModel, name, dtype=dtype, trust_remote_code=False)
        if not model.config.model_type.startswith(("dinov2", "dinov3_vit")):
            raise ValueError(f"{name} is a '{model.config.model_type}' model, not a DINOv2 or DINOv3 transformer")
        return cls(model.to(device), grid, final_norm)

    @torch.inference_mode()
    def __call__(self, image: Image.Image) -> Tensor:
        """Float32 (row, column, channel)."""
        side = self.grid * self.model.config.patch_size
        pixels = resized_pixels(image, (side, side))[None].to(self.model.device, self.model.dtype)
        norm = self.model.layernorm if hasattr(self.model, "layernorm") else self.model.norm
        # The last norm sees the last block's tokens, whether the model is a plain one or a proposer's backbone.
        seen = []
        with (
            norm.register_forward_hook(lambda _, inputs, output: seen.append(output if self.final_norm else inputs[0])),
            fast_kernels(pixels),
        ):
            self.model(pixels)
        # The class token and any registers come before the patches.
        return seen[-1][0, -(self.grid**2) :].float().unflatten(0, (self.grid, self.grid))


def box_masks(boxes_xyxy: Tensor, grid_hw: Sequence[int]) -> Tensor:
    """(box, row, column): the share of each cell that a box, given as fractions, covers."""
    shares = []
    for axis, cells in enumerate(grid_hw[::-1]):
        starts = torch.arange(cells, device=boxes_xyxy.device)
        low, high = (boxes_xyxy[:, side, None] * cells for side in (axis, axis + 2))
        shares.append((torch.minimum(starts + 1, high) - torch.maximum(starts, low)).clamp(min=0))
    return shares[1][:, :, None] * shares[0][:, None]


def soft_grid_masks(logits: Tensor, boxes_xyxy: Tensor, grid_hw: Sequence[int]) -> Tensor:
    """The share of each cell under each mask. Never empty: where SAM2 found next to nothing, the box stands in."""
    boxes = box_masks(boxes_xyxy, grid_hw)
    masks = functional.interpolate((logits > 0).float()[None], grid_hw, mode="bilinear", antialias=True)[0] * (
        boxes > 0
    )
    return torch.where((masks.sum((1, 2)) > 0.05 * boxes.sum((1, 2)))[:, None, None], masks, boxes)


def hard_grid_masks(logits: Tensor, grid_hw: Sequence[int]) -> Tensor:
    """The paper's: each mask resized to the grid and cut at a half, so that a small one can vanish."""
    return (functional.interpolate((logits > 0).float()[None], grid_hw, mode="bilinear")[0] > 0.5).float()


def pool(features: Tensor, masks: Tensor) -> Tensor:
    """The mean (mask, channel) of the features under each mask; zero under an empty one."""
    weights = masks.flatten(1)
    return weights @ features.flatten(0, 1) / weights.sum(1, keepdim=True).clamp(min=1e-12)
