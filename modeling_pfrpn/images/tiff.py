"""TIFF files, of which Pillow misreads many that microscopes and maps write."""

import importlib
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from .colours import array_to_bytes, check_size, from_bytes

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MIN_IS_WHITE, MIN_IS_BLACK, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
UNSPECIFIED_BAND = 0


def _main_page(tiff: Any) -> Any:
    """The one full-size image. Thumbnails, overviews and masks are passed over; a stack is refused."""
    pages = [page for top in tiff.pages for page in (top, *(top.pages or ()))]
    pages = [page for page in pages if not page.is_mask] or pages
    main = max(pages, key=lambda page: page.imagewidth * page.imagelength)

    def is_preview(page: Any) -> bool:
        scale = page.imagewidth / main.imagewidth
        return page.is_reduced or (scale < 0.55 and abs(page.imagelength - scale * main.imagelength) <= 2)

    check_size(main.imagewidth, main.imagelength)
    others = sum(page is not main and not is_preview(page) for page in pages)
    count = max(1 + others, main.imagedepth, (tiff.imagej_metadata or {}).get("images", 1))
    if count > 1:
        raise ValueError(f"many-page TIFF ({count} pages) is not supported: save each page as an image")
    return main


def read_tiff(file: IO[bytes]) -> Image.Image | None:
    """The upright RGB image, or None for a plain file that is left to Pillow."""
    with importlib.import_module("tifffile").TiffFile(file) as tiff:
        page = _main_page(tiff)
        kind = page.photometric
        bands = page.samplesperpixel - sum(extra != UNSPECIFIED_BAND for extra in page.extrasamples[:1])
        if bands not in (1, 3) and not (bands == 4 and kind == CMYK):
            raise ValueError(f"many-band TIFF ({bands} bands) is not supported: save one or three bands")
        plain = page.dtype.itemsize == 1 and page.dtype.kind != "i" and not page.extrasamples
        pillow_finds_it = page.offset == tiff.pages.first.offset and not (tiff.is_bigtiff and tiff.byteorder == ">")
        if plain and pillow_finds_it:
            file.seek(0)
            return None
        is_jpeg = kind == YCBCR and page.compression == 7
        if not (kind in (MIN_IS_WHITE, MIN_IS_BLACK, RGB, PALETTE) or is_jpeg or (kind == CMYK and plain)):
            raise ValueError("this kind of TIFF is supported in grey and RGB only")
        pixels = np.moveaxis(page.asarray(), 0, 2) if page.axes == "SYX" else page.asarray()
        if kind == PALETTE:
            pixels = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)[pixels]
        elif kind != CMYK:
            no_data = page.tags.valueof("GDAL_NODATA")
            # The deep array goes before the image is made, which halves the memory that both would take.
            pixels = array_to_bytes(pixels, None if no_data is None else float(no_data))
        image = from_bytes(pixels, int(page.tags.valueof("Orientation", 1)), "CMYK" if kind == CMYK else None)
        return ImageOps.invert(image) if kind == MIN_IS_WHITE else image
