"""Hard changes of colour and sharpness, for users whose images are thermal, underwater or X-ray."""

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.nn import functional
from torchvision.transforms import v2

from ...images.pixels import to_tensor
from .chance import chance, log_uniform, uniform


def vary_colour(image: Image.Image) -> Image.Image:
    if chance(0.3):
        image = image.convert("L")
        if chance(0.3):
            image = ImageOps.invert(image)
        if chance(0.3):
            palette = functional.interpolate(torch.rand(1, 3, 4), 256, mode="linear", align_corners=True)[0]
            image.putpalette((palette * 0.6 + torch.linspace(0, 0.4, 256)).mul(255).byte().T.flatten().tolist())
        image = image.convert("RGB")
    elif chance(0.6):
        image = v2.ColorJitter(0.4, 0.3, 0.6, 0.5 if chance(0.3) else None)(image)
    if chance(0.3):
        image = image.filter(ImageFilter.GaussianBlur(log_uniform(0.6, 2.5)))
    if chance(0.35):
        haze = Image.new("RGB", image.size, tuple(torch.randint(20, 220, (3,)).tolist()))
        image = Image.blend(image, haze, uniform(0.2, 0.75))
    if chance(0.25):
        pixels = to_tensor(image)
        image = v2.functional.to_pil_image(
            (pixels + torch.randn(pixels.shape[1:]) * uniform(1, 7)).clamp(0, 255).byte()
        )
    return image
