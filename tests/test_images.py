import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from conftest import COFFEE
from PIL import Image, ImageOps

from modeling_pfrpn.images.reading import ImageError, image_size, load_image

PLAIN = Image.open(COFFEE).resize((90, 60))
RGB, GREY = np.asarray(PLAIN), np.asarray(PLAIN.convert("L"))


def pixels(source):
    return np.asarray(load_image(source).rgb).astype(int)


def as_rgb(array):
    return array if array.ndim == 3 else np.dstack([array] * 3)


@pytest.mark.parametrize("mode", ["L", "P", "1", "RGBA", "LA", "CMYK"])
def test_modes(mode, tmp_path):
    image = PLAIN.convert(mode)
    for name in ("é ü.TIFF",) if mode == "CMYK" else ("é ü.TIFF", "a.png"):
        image.save(tmp_path / name)
        assert np.array_equal(pixels(tmp_path / name), np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("plain", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("dtype", "top"),
    [
        ("uint16", 65535),
        ("uint16", 4095),
        ("uint16", 1023),
        ("uint16", 255),
        ("int32", 65535),
        ("float32", 1),
        ("float32", 255),
        ("float64", 1),
    ],
)
def test_deep_images_give_their_8_bit_equivalent(plain, dtype, top, tmp_path):
    deep = plain / 255 * top
    deep = (deep if "float" in dtype else deep.round()).astype(dtype)
    sources = [deep, tmp_path / "a.tif", tmp_path / "b.tif"]
    tifffile.imwrite(sources[1], deep, compression="lzw")
    tifffile.imwrite(
        sources[2],
        np.moveaxis(deep, 2, 0) if deep.ndim == 3 else deep,
        byteorder=">",
        **({"planarconfig": "separate", "photometric": "rgb"} if deep.ndim == 3 else {}),
    )
    if dtype == "uint16":
        sources.append(imagecodecs.png_encode(deep))
    for source in sources:
        assert np.abs(pixels(source) - as_rgb(plain)).max() == 0


def test_data_in_a_narrow_range_is_stretched_and_holes_are_ignored():
    thermal = GREY.astype(np.float32) + 7000
    thermal[0, :2] = np.nan, -3.4e38
    assert (
        np.ptp(pixels(thermal)) == 255
        and np.corrcoef(pixels(thermal)[1:, :, 0].ravel(), GREY[1:].ravel())[0, 1] > 0.999
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_exif_rotation(orientation, suffix, tmp_path):
    stored, exif = PLAIN.copy(), Image.Exif()
    stored.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
    exif[274] = orientation
    ImageOps.exif_transpose(stored).save(
        path := tmp_path / f"a.{suffix}", exif=exif, **({} if suffix == "tif" else {"quality": 98})
    )
    for source in (path, Image.open(path), path.read_bytes()):
        assert np.abs(pixels(source) - RGB).mean() < 5
    assert image_size(path) == load_image(path).size_wh == PLAIN.size


def test_transparent_pixels_become_white_whatever_hides_under_them():
    assert (pixels(np.dstack([RGB, np.zeros_like(GREY)])) == 255).all()


def test_arrays_rows_and_misnamed_files(tmp_path):
    PLAIN.save(tmp_path / "really-png.jpg", "PNG")
    tensor = torch.tensor(RGB).permute(2, 0, 1)
    for source in (RGB, tensor, tensor / 255, {"image": PLAIN}, tmp_path / "really-png.jpg"):
        assert np.array_equal(pixels(source), RGB)


def test_a_large_jpeg_is_decoded_smaller_but_keeps_its_size(tmp_path):
    PLAIN.resize((3600, 2400)).save(tmp_path / "a.jpg")
    image = load_image(tmp_path / "a.jpg", needed_side=256)
    assert (image.size_wh, image.rgb.size) == ((3600, 2400), (900, 600))


def png_claiming(side):
    buffer = io.BytesIO()
    PLAIN.save(buffer, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + buffer.getvalue()[24:29]
    return buffer.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + buffer.getvalue()[33:]


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("name", "write", "reason"),
    [
        ("a.jpg", lambda path: None, "No such file"),
        ("a.jpg", lambda path: path.write_bytes(b""), "not an image"),
        ("a.jpg", lambda path: path.write_bytes(COFFEE.read_bytes()[:9000]), "truncated"),
        ("a.tif", lambda path: path.write_bytes(b"II*\0" + b"\xff" * 40), "a.tif"),
        ("a.tif", lambda path: path.write_bytes(b"II*\0"), "a.tif"),
        ("a.heic", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic" + bytes(40)), "HEIC"),
        ("a.jpg", lambda path: path.write_bytes(b"\0\0\0\x18ftypheic" + bytes(40)), "HEIC"),
        ("a.MP4", lambda path: path.write_bytes(b"\0\0\0\x18ftypmp42" + bytes(40)), "videos"),
        ("a.dng", lambda path: tifffile.imwrite(path, RGB), "RAW"),
        ("a.gif", lambda path: PLAIN.save(path, save_all=True, append_images=[PLAIN.rotate(9)]), "animations"),
        ("a.tif", lambda path: tifffile.imwrite(path, np.stack([GREY] * 5)), "many-page"),
        (
            "a.tif",
            lambda path: tifffile.imwrite(path, np.dstack([GREY] * 6), planarconfig="contig", photometric="minisblack"),
            "many-band",
        ),
        ("a.png", lambda path: path.write_bytes(png_claiming(13100)), "limit"),
        ("a.png", lambda path: path.write_bytes(png_claiming(90000)), "limit"),
    ],
)
def test_what_cannot_be_read_is_named(name, write, reason, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ImageError, match=reason) as caught:
        load_image(tmp_path / name)
    assert name in str(caught.value)
