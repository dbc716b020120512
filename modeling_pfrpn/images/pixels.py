"""From an image to the normalised tensor that the networks read."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import to_pil_image
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD


def to_tensor(image: Image.Image) -> Tensor:
    """uint8 (channel, height, width), with the channels still adjacent in memory."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def normalize(pixels: Tensor) -> Tensor:
    """Standardise (..., 3, height, width) values in [0, 255] by ImageNet's statistics."""
    mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD], device=pixels.device)[..., None, None] * 255
    return pixels.to(torch.float32, memory_format=torch.contiguous_format, copy=True).sub_(mean).div_(std)


def resized(image: Image.Image, size_hw: Sequence[int], antialias: bool = True) -> Image.Image:
    """The image stretched bilinearly. Training and inference both come through here."""
    if antialias:
        return image.resize((size_hw[1], size_hw[0]), Image.Resampling.BILINEAR, reducing_gap=3.0)
    return to_pil_image(functional.interpolate(to_tensor(image)[None], tuple(size_hw), mode="bilinear")[0])


def resized_pixels(image: Image.Image, size_hw: tuple[int, int], antialias: bool = True) -> Tensor:
    return normalize(to_tensor(resized(image, size_hw, antialias)))


def pad_batch(images: list[Tensor]) -> dict[str, Tensor]:
    """`pixel_values` zero-padded at the bottom and right, and a `pixel_mask` that is 1 on the images."""
    height, width = (max(image.shape[axis] for image in images) for axis in (1, 2))
    values = torch.zeros(len(images), 3, height, width)
    mask = torch.zeros(len(images), height, width, dtype=torch.long)
    for index, image in enumerate(images):
        values[index, :, : image.shape[1], : image.shape[2]] = image
        mask[index, : image.shape[1], : image.shape[2]] = 1
    return {"pixel_values": values, "pixel_mask": mask}
