"""The one path from a file, URL, PIL image or array to an upright 8-bit RGB image."""

import importlib.util
import io
import os
import struct
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ..common.errors import ImageError
from .colours import MAX_PIXELS, array_to_bytes, check_size, from_bytes, to_rgb
from .tiff import SIGNATURES as TIFF_SIGNATURES
from .tiff import read_tiff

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
    # Its id in the source that it came from.
    id: str | None = None
    # The file's bytes, where `rgb` was decoded at a reduced size.
    encoded: bytes | None = field(default=None, repr=False)

    @cached_property
    def whole_rgb(self) -> Image.Image:
        return self.rgb if self.encoded is None else load_image(self.encoded).rgb


def load_image(source: Any, needed_side: int | None = None, timeout: float | None = None) -> LoadedImage:
    """Read a path, URL, bytes, PIL image, array, tensor or data set row.

    With `needed_side`, a large JPEG is decoded at a reduced size whose sides are still twice that long.
    """
    # As remote code, this module is loaded once for the pipeline and once for the processor, each with its own class.
    if type(source).__name__ == LoadedImage.__name__:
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
            image = from_bytes(array_to_bytes(np.moveaxis(source, 0, 2) if channels_first else source))
        elif isinstance(source, Image.Image):
            check_size(*source.size)
            image = ImageOps.exif_transpose(source)
            has_extra_band = source.format == "TIFF" and source.mode in ("RGBA", "LA")
            image = from_bytes(array_to_bytes(np.asarray(image))) if has_extra_band else to_rgb(image)
        else:
            with _open(source, timeout) as file:
                loaded = _decode(file, needed_side)
                if loaded.rgb.size != loaded.size_wh:
                    file.seek(0)
                    loaded.encoded = file.read()
            loaded.path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
            return loaded
        return LoadedImage(image, image.size)


def image_size(source: Any) -> tuple[int, int]:
    """The upright (width, height), from the header alone where the format allows it."""
    if isinstance(source, str | os.PathLike | bytes):
        with _naming(source), _open(source, None) as file:
            if _signature(file)[:4] not in TIFF_SIGNATURES:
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


def _upright_size(image: Image.Image) -> tuple[int, int]:
    check_size(*image.size)
    sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    return (image.height, image.width) if sideways else image.size


def _decode(file: IO[bytes], needed_side: int | None) -> LoadedImage:
    head = _signature(file)
    if head[4:12] in (b"ftypheic", b"ftypheix") and "HEIF" not in Image.OPEN:
        raise ValueError(UNSUPPORTED_SUFFIXES[".heic"])
    # RAW files and slide scans are TIFFs inside, of which a decoder would read only the preview.
    if head[:4] in TIFF_SIGNATURES and Path(getattr(file, "name", "")).suffix.lower() in UNSUPPORTED_SUFFIXES:
        raise UnidentifiedImageError
    if head[:4] in TIFF_SIGNATURES and (tiff := read_tiff(file)) is not None:
        return LoadedImage(tiff, tiff.size)
    image: Image.Image = Image.open(file)
    size_wh = _upright_size(image)
    # An MPO is a phone's JPEG with a depth map or preview behind it, and a TIFF's pages were counted above.
    if image.format not in ("MPO", "TIFF", "HEIF") and getattr(image, "is_animated", False):
        raise ValueError("animations are not supported: save the frames as images")
    if head[:4] == _PNG_SIGNATURE and head[24] == 16 and image.mode != "I;16":
        # Pillow keeps only the high byte of 16-bit colour, which turns 12-bit data black.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        file.seek(0)
        pixels = array_to_bytes(importlib.import_module("imagecodecs").png_decode(file.read()), surely_alpha=True)
        image = from_bytes(pixels, orientation)
        return LoadedImage(image, image.size)
    if needed_side:
        image.draft(None, (2 * needed_side, 2 * needed_side))
    reduced = image.format in ("JPEG", "MPO")
    ImageOps.exif_transpose(image, in_place=True)
    return LoadedImage(to_rgb(image), size_wh if reduced else image.size)
