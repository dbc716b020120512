"""From an array or a PIL image of any mode to 8-bit RGB."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from .bit_depth import to_8_bits

MAX_PIXELS = 170_000_000
"""The largest image that is decoded. Pillow's own refusal starts just above it."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is larger than the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise ValueError("it has no pixels")


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparent pixels become white."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return from_bytes(array_to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _is_alpha(band: np.ndarray) -> bool:
    """Writers of rasters call any fourth band alpha. Real alpha is mostly opaque where it is not clear."""
    return bool(2 * np.count_nonzero(band == band.max()) >= np.count_nonzero(band))


def array_to_bytes(pixels: np.ndarray, no_data: float | None = None, surely_alpha: bool = False) -> np.ndarray:
    """uint8 (height, width, channel). A second or fourth band that is not alpha, such as infrared, is dropped."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4:
        raise ValueError(f"expected an array of (height, width) with up to 4 channels, not {pixels.shape}")
    check_size(pixels.shape[1], pixels.shape[0])
    colours, extra = np.split(pixels, [3 if pixels.shape[2] > 2 else 1], 2)
    colours = to_8_bits(colours, no_data)
    if extra.size and (surely_alpha or _is_alpha(extra)):
        return np.concatenate([colours, to_8_bits(extra)], 2)
    return colours


def from_bytes(pixels: np.ndarray, orientation: int = 1, mode: str | None = None) -> Image.Image:
    """The upright RGB image of uint8 (height, width, channel) pixels."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels, mode)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return to_rgb(image)
