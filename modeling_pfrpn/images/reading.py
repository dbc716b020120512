"""The one path from a file, URL, PIL image or array to an upright 8-bit RGB image."""

import importlib.util
import io
import os
import struct
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..common.errors import ImageError

MAX_PIXELS = 170_000_000
"""The largest image that is decoded. Pillow's own refusal starts just above it."""

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif"}
IMAGE_SUFFIXES |= {".jp2", ".pbm", ".pgm", ".ppm", ".pnm"}
UNSUPPORTED_SUFFIXES = {
    suffix: reason
    for suffixes, reason in {
        ".heic .heif": "HEIC needs its plug-in: pip install pillow-heif",
        ".mp4 .mov .avi .mkv .webm .m4v .mpg .mpeg .wmv .mts": "videos are not supported: save frames as images",
        ".dng .cr2 .cr3 .nef .arw .orf .raf .rw2": "camera RAW files are not supported: export them as TIFF or JPEG",
        ".dcm .nd2 .czi .lif .svs .ndpi .fits .jxl .exr": "this format is not supported: export it as TIFF or PNG",
    }.items()
    for suffix in suffixes.split()
}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG"
_SIDEWAYS = (5, 6, 7, 8)

if importlib.util.find_spec("pillow_heif"):
    importlib.import_module("pillow_heif").register_heif_opener()


@dataclass
class LoadedImage:
    """Upright RGB pixels, perhaps decoded at a reduced size, and the upright size of the original."""

    rgb: Image.Image
    size_wh: tuple[int, int]
    path: str | None = None


def load_image(source: Any, needed_side: int | None = None, timeout: float | None = None) -> LoadedImage:
    """Read a path, URL, bytes, PIL image, array, tensor or data set row.

    With `needed_side`, a large JPEG is decoded at a reduced size whose sides are still twice that long.
    """
    if isinstance(source, LoadedImage):
        return source
    if isinstance(source, Mapping):
        inner = [source[key] for key in ("image", "bytes", "path") if source.get(key) is not None]
        if not inner:
            raise ImageError(f"a row needs an 'image' entry, but has {list(source)}")
        return load_image(inner[0], needed_side, timeout)
    with _naming(source):
        if isinstance(source, torch.Tensor):
            source = source.detach().cpu()
            source = (source.float() if source.is_floating_point() else source).numpy()
        if isinstance(source, np.ndarray):
            channels_first = source.ndim == 3 and source.shape[0] in (1, 3, 4) and source.shape[2] > 4
            image = _from_array(np.moveaxis(source, 0, 2) if channels_first else source)
        elif isinstance(source, Image.Image):
            _check_size(*source.size)
            image = _to_rgb(ImageOps.exif_transpose(source))
        else:
            with _open(source, timeout) as file:
                loaded = _decode(file, needed_side)
            loaded.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
            return loaded
        return LoadedImage(image, image.size)


def image_size(source: Any) -> tuple[int, int]:
    """The upright (width, height), from the header alone where the format allows it."""
    if isinstance(source, str | os.PathLike | bytes):
        with _naming(source), _open(source, None) as file:
            if _signature(file)[:4] not in _TIFF_SIGNATURES:
                return _upright_size(Image.open(file))
    return load_image(source).size_wh


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that starts with the file's name."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    try:
        yield
    except UnidentifiedImageError as error:
        reason = UNSUPPORTED_SUFFIXES.get(Path(name).suffix.lower(), "not an image, or its header is damaged")
        raise ImageError(f"{name}: {reason}") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"{name}: larger than the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, TypeError, struct.error) as error:
        raise ImageError(f"{name}: {getattr(error, 'strerror', None) or error}") from error


def _open(source: Any, timeout: float | None) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if isinstance(source, str) and source.startswith(("http://", "https://")):
        with urllib.request.urlopen(source, timeout=timeout or 60) as response:
            return io.BytesIO(response.read())
    if isinstance(source, str | os.PathLike):
        return open(source, "rb")
    raise ValueError(f"expected a path, URL, PIL image or array, not {type(source).__name__}")


def _signature(file: IO[bytes]) -> bytes:
    head = file.read(26)
    file.seek(0)
    return head


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width}x{height} is larger than the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise ValueError("it has no pixels")


def _upright_size(image: Image.Image) -> tuple[int, int]:
    _check_size(*image.size)
    sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    return (image.height, image.width) if sideways else image.size


def _decode(file: IO[bytes], needed_side: int | None) -> LoadedImage:
    head = _signature(file)
    if head[4:12] in (b"ftypheic", b"ftypheix") and "HEIF" not in Image.OPEN:
        raise ValueError(UNSUPPORTED_SUFFIXES[".heic"])
    # RAW files and slide scans are TIFFs inside, of which a decoder would read only the preview.
    if head[:4] in _TIFF_SIGNATURES and Path(getattr(file, "name", "")).suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UnidentifiedImageError
    if head[:4] in _TIFF_SIGNATURES and (deep := _read_deep_tiff(file)) is not None:
        return LoadedImage(deep, deep.size)
    image: Image.Image = Image.open(file)
    size_wh = _upright_size(image)
    # An MPO is a phone's JPEG with a depth map or preview behind it, and a TIFF's pages were counted above.
    if image.format not in ("MPO", "TIFF", "HEIF") and getattr(image, "is_animated", False):
        raise ValueError("animations are not supported: save the frames as images")
    if head[:4] == _PNG_SIGNATURE and head[24] == 16 and image.mode != "I;16":
        # Pillow keeps only the high byte of 16-bit colour, which turns 12-bit data black.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        file.seek(0)
        image = _from_array(importlib.import_module("imagecodecs").png_decode(file.read()), orientation)
        return LoadedImage(image, image.size)
    if needed_side:
        image.draft(None, (2 * needed_side, 2 * needed_side))
    reduced = image.format in ("JPEG", "MPO")
    ImageOps.exif_transpose(image, in_place=True)
    return LoadedImage(_to_rgb(image), size_wh if reduced else image.size)


def _read_deep_tiff(file: IO[bytes]) -> Image.Image | None:
    """Refuse stacks and many-band files, and read what is deeper than 8 bits. None leaves the file to Pillow."""
    with importlib.import_module("tifffile").TiffFile(file) as tiff:
        pages = [page for page in tiff.pages if not (page.is_reduced or page.is_mask)] or list(tiff.pages)
        page = pages[0]
        _check_size(page.imagewidth, page.imagelength)
        page_count = max(len(pages), page.imagedepth, (tiff.imagej_metadata or {}).get("images", 1))
        if page_count > 1:
            raise ValueError(f"many-page TIFF ({page_count} pages) is not supported: save each page as an image")
        bands = page.samplesperpixel - sum(kind in (1, 2) for kind in page.extrasamples[:1])
        if bands not in (1, 3) and not (bands == 4 and page.photometric == 5):
            raise ValueError(f"many-band TIFF ({bands} bands) is not supported: save one or three bands")
        if page.dtype.itemsize == 1 and page.dtype.kind != "i" and (bands == 1 or page.photometric != 1):
            file.seek(0)
            return None
        if page.photometric not in (0, 1, 2):
            raise ValueError("TIFF deeper than 8 bits is supported in grey and RGB only")
        pixels = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
        image = _from_array(pixels, int(page.tags.valueof("Orientation", 1)))
        return ImageOps.invert(image) if page.photometric == 0 else image


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(pixels: np.ndarray, orientation: int = 1) -> Image.Image:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4:
        raise ValueError(f"expected an array of (height, width) with up to 4 channels, not {pixels.shape}")
    _check_size(pixels.shape[1], pixels.shape[0])
    if pixels.dtype != np.uint8:
        colours = 3 if pixels.shape[2] > 2 else 1
        pixels = np.concatenate([_to_8_bits(part) for part in np.split(pixels, [colours], 2) if part.size], 2)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return _to_rgb(image)


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the smallest usual range that holds the data, or stretch data that fills little of any."""
    values = pixels.astype(np.float32)
    # Rasters mark missing pixels with NaN or with a number near the end of the float range.
    known = np.abs(values) < 1e30
    low, high = float(values.min(where=known, initial=np.inf)), float(values.max(where=known, initial=-np.inf))
    if low > high:
        low = high = 0.0
    full = next((top for top in (1, 255, 1023, 4095, 16383, 65535) if high <= top), None)
    if full is not None and low >= 0 and (high - low >= full / 8 or high == low):
        low, high = 0.0, float(full)
    values[~known] = low
    values -= low
    values *= 255 / ((high - low) or 1)
    return values.round(out=values).astype(np.uint8)
