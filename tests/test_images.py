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


CAMERA = (GREY * 2.0 + 100).astype(np.uint16)


@pytest.mark.parametrize("plain", [CAMERA, CAMERA + 20000, GREY / np.float32(255), RGB.astype(np.uint16) * 4])
@pytest.mark.parametrize(
    "where",
    [np.s_[30, 40], np.s_[5::17, 3::23], np.s_[20:22, 50:52], np.s_[:, 44]],
    ids=["one", "many", "cluster", "column"],
)
@pytest.mark.parametrize("value", [65535, 50000])
def test_hot_pixels_change_no_other(plain, where, value):
    spoilt, expected = plain.copy(), pixels(plain)
    spoilt[where], expected[where] = value, 255
    assert np.abs(pixels(spoilt) - expected).mean() < 1


@pytest.mark.parametrize(
    ("dtype", "value", "tagged"),
    [
        ("float32", -9999, True),
        ("float32", -9999, False),
        ("int16", -32768, False),
        ("uint16", 65535, False),
        ("uint16", 0, False),
        ("int16", -1234, True),
        ("float64", -1.7e308, True),
        ("float32", np.nan, True),
    ],
)
def test_what_a_raster_does_not_cover_changes_nothing(dtype, value, tagged, tmp_path):
    plain = (CAMERA + 7000).astype(dtype)
    tags = [(42113, "s", 0, str(value))] * tagged
    tifffile.imwrite(tmp_path / "a.tif", np.pad(plain, [(0, 90), (0, 0)], constant_values=value), extratags=tags)
    assert np.abs(pixels(tmp_path / "a.tif")[:60] - pixels(plain)).max() <= 1


@pytest.mark.parametrize("black", [0, -0.02, 0.8])
def test_brightness_is_continuous_in_the_datas_range(black):
    scene = black + (1 - black) * (GREY - GREY.min()) / np.ptp(GREY)
    means = [pixels(scene * top).mean() for top in np.geomspace(0.01, 200_000, 1700)]
    assert np.abs(np.diff(means)).max() < 3 and min(means) > 0.45 * GREY.mean()


@pytest.mark.parametrize("side", [1, 2, 7])
@pytest.mark.parametrize("noise", [0, 6])
def test_a_few_bright_spots_on_a_dark_field_are_the_objects(side, noise):
    field, spots = np.random.default_rng(0).normal(200, noise, (300, 300)), np.zeros((300, 300), bool)
    for start in (40, 130, 251):
        spots[start : start + side, 280 - start : 280 - start + side] = True
    found = pixels((field + 3000 * spots).astype(np.uint16))[..., 0]
    assert found[spots].min() > 180 and found[~spots].mean() < 50 and found[~spots].std() < 12


@pytest.mark.parametrize("plain", [RGB, RGB.astype(np.uint16) * 257], ids=["8", "16"])
@pytest.mark.parametrize("form", ["marked thumbnail", "thumbnail", "sub-image", "pyramid", "big", "infrared", "alpha"])
def test_tiffs_as_instruments_write_them(plain, form, tmp_path):
    small = plain[::6, ::6]
    with tifffile.TiffWriter(
        tmp_path / "a.tif", bigtiff=form == "big", byteorder=">" if form == "big" else "<"
    ) as tiff:
        if "thumbnail" in form or form == "sub-image":
            tiff.write(small, subfiletype=int(form != "thumbnail"), subifds=int(form == "sub-image"), metadata=None)
        fourth = {"infrared": [plain[::-1, :, :1] // 4], "alpha": [np.full_like(plain[..., :1], plain.max())]}
        tiff.write(np.dstack([plain, *fourth.get(form, [])]), photometric="rgb", metadata=None)
        if form == "pyramid":
            tiff.write(plain[::2, ::2], metadata=None)
    assert np.array_equal(pixels(tmp_path / "a.tif"), RGB) and image_size(tmp_path / "a.tif") == PLAIN.size


def test_a_tiffs_real_alpha_is_still_laid_over_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([RGB, np.where(GREY > 99, 255, 0).astype(np.uint8)]))
    assert np.array_equal(pixels(tmp_path / "a.tif"), np.where(GREY[..., None] > 99, RGB, 255))


def test_the_reference_cases(shared):
    def case(name):
        return pixels(shared / "cases/images" / f"{name}.tif")

    assert (case("hot-pixel") != case("clean-16bit")).any(2).sum() == 1
    assert np.abs(case("max1023") - case("max1024")).max() <= 1 and case("nodata").mean() > 85
    assert case("thumbnail-first").shape == (400, 600, 3)
    assert np.array_equal(case("rgb-nir"), case("bigtiff-big-endian"))
    assert np.median(case("sparse-spots")) < 20 and case("sparse-spots").max() > 180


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
