"""DINOv2 or DINOv3 features of an image, and their means under masks and boxes."""

import math
from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, PreTrainedModel

from ..common.hub import from_cache_first
from ..images.pixels import resized_pixels
from ..model.parts.kernels import fast_kernels


class FeatureEncoder:
    """A plain DINOv2 or DINOv3 transformer, or a proposer's backbone."""

    def __init__(self, model: PreTrainedModel, run: Callable[[Tensor], tuple[Tensor, ...]] | None = None) -> None:
        """`run` is a proposer's quicker way to its maps, which are of use if they are the normed quarters."""
        self.model, self.patch_size = model.eval(), model.config.patch_size
        self.norm = model.layernorm if hasattr(model, "layernorm") else model.norm
        blocks = model.config.num_hidden_layers
        self.quarter_blocks = [math.ceil(blocks * quarter / 4) for quarter in range(1, 5)]
        self.run = run if run and list(model.out_indices) == self.quarter_blocks else None

    @classmethod
    def from_pretrained(cls, name: str, device: torch.device, dtype: torch.dtype) -> FeatureEncoder:
        model = from_cache_first(AutoModel, name, dtype=dtype, trust_remote_code=False)
        if not model.config.model_type.startswith(("dinov2", "dinov3_vit")):
            raise ValueError(f"{name} is a '{model.config.model_type}' model, not a DINOv2 or DINOv3 transformer")
        return cls(model.to(device))

    @torch.inference_mode()
    def quarters(self, pixel_values: Tensor, grid_hw: tuple[int, int], normed: bool = True) -> Tensor:
        """(image, row, column, 4, channel) after each quarter of the blocks, of images stretched to that grid."""
        size = [cells * self.patch_size for cells in grid_hw]
        pixels = functional.interpolate(pixel_values.to(self.model.device), size, mode="bilinear")
        if self.run and normed:
            return torch.stack([part.permute(0, 2, 3, 1) for part in self.run(pixels)], 3)
        with fast_kernels(pixels):
            states = self.model(pixels.to(self.model.dtype), output_hidden_states=True).hidden_states
        # The class token and any registers come before the patches.
        tokens = torch.stack([states[block][:, -math.prod(grid_hw) :] for block in self.quarter_blocks], 2)
        return (self.norm(tokens) if normed else tokens).unflatten(1, grid_hw)

    def last_map(self, image: Image.Image, grid: int, normed: bool) -> Tensor:
        """Float32 (row, column, channel), of the image stretched to a square."""
        pixels = resized_pixels(image, (grid * self.patch_size,) * 2)
        return self.quarters(pixels[None], (grid, grid), normed)[0, :, :, -1].float()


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
