"""Reading, joining and saving examples."""

import json
from dataclasses import replace

import pytest
from conftest import ALL_COINS, CAT, COFFEE, COIN, COINS, CUP, ROOT, assert_each_once
from PIL import Image
from transformers import pipeline

from modeling_pfrpn import SupportSet
from modeling_pfrpn.common.errors import DataError

OLD_SET = ROOT / "tests/stored/1/support.safetensors"


@pytest.fixture(scope="module")
def support(detector):
    return detector.encode_support([COIN, CUP])


@pytest.fixture
def passes(detector):
    seen = []
    with detector.model.register_forward_pre_hook(lambda *_: seen.append(1)):
        yield seen


def test_every_form_of_support_gives_the_same_boxes(detector, support, tmp_path):
    lists = {
        "coin": [{"image": str(COINS), "bbox": [132, 28, 47, 46]}],
        "cup": [{"image": str(COFFEE), "bbox": [170, 15, 242, 290]}],
    }
    (tmp_path / "lists.json").write_text(json.dumps(lists))
    support.save(tmp_path / "both.safetensors")
    detector.encode_support(COIN).save(tmp_path / "coin.safetensors")
    extended = SupportSet.load(tmp_path / "coin.safetensors") + detector.encode_support(CUP)
    expected = detector(COINS, support=support)
    for form in (lists, tmp_path / "lists.json", tmp_path / "both.safetensors", extended):
        assert detector(COINS, support=form) == expected


def test_a_saved_set_is_used_as_it_is_unless_the_networks_or_the_method_differ(
    detector, support, tiny, tmp_path, passes
):
    support.save(tmp_path / "set.safetensors")
    passes.clear()
    made_by = detector.encode_support(tmp_path / "set.safetensors").encoded.encoding
    assert not passes and made_by == support.encoded.encoding
    for options, changed in (({"model": tiny}, "proposer"), ({"method": "prototypes"}, "segmenter")):
        other = pipeline("few-shot-object-detection", support=tmp_path / "set.safetensors", device="cpu", **options)
        assert other.support.encoded.encoding[changed] != made_by.get(changed)
        assert other(COINS, threshold=0, top_k=5) == other(COINS, support=[COIN, CUP], threshold=0, top_k=5)


def test_a_saved_set_holds_the_pixels_and_nothing_else_of_a_file(detector, tmp_path):
    exif = Image.Exif()
    exif[0x010E], exif[0x0112] = "a private note", 6
    Image.open(COINS).rotate(90, expand=True).save(photo := tmp_path / "private-name.png", exif=exif)
    detector.encode_support(COIN | {"image": photo, "negatives": [[0, 0, 9, 9]]}).save(
        file := tmp_path / "a.safetensors"
    )
    photo.unlink()
    (image,) = SupportSet.load(file).images
    assert b"private" not in file.read_bytes() and image.labels == ["coin", "__background__"]
    assert image.open().tobytes() == Image.open(COINS).convert("RGB").tobytes()


def test_a_set_with_no_pixels_can_be_extended_and_saved_but_needs_its_own_checkpoints(detector, tmp_path):
    old = SupportSet.load(OLD_SET)
    cat = detector.encode_support({"image": CAT, "boxes": [[0, 0, 400, 300]], "labels": ["cat"]})
    (old + cat).save(tmp_path / "more.safetensors")
    coins, cats = detector([COINS, CAT], support=tmp_path / "more.safetensors")
    assert_each_once(coins, ALL_COINS)
    assert cats[0]["label"] == "cat"
    other = replace(old, bare=replace(old.bare, encoding=old.bare.encoding | {"encoder": "facebook/dinov2-base"}))
    for use in (lambda: detector(COINS, support=other), lambda: old + other):
        with pytest.raises(DataError, match=r"dinov2-base.*dinov2-small"):
            use()


def test_a_newer_format_is_refused(support, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("modeling_pfrpn.fewshot.support.FORMAT_VERSION", 99)
        support.save(tmp_path / "new.safetensors")
    with pytest.raises(DataError, match="format 99"):
        SupportSet.load(tmp_path / "new.safetensors")


def test_negatives_alone_find_nothing_and_say_so(detector):
    with pytest.raises(DataError, match="no examples"):
        detector(COINS, support={"image": COINS, "negatives": [[0, 0, 9, 9]]})


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([COIN, CUP | {"boxes": [[700, 10, 800, 90]]}], "image 2: box 1.*outside"),
        ([COIN | {"boxes": [[5, 5, 5, 50]]}], "no area"),
        ([COIN | {"image": "gone.jpg"}], "gone.jpg"),
        ([COIN | {"labels": []}], "example 1"),
        ({"coin": [{"image": str(COINS), "bbox": [1, 1, 9, 9]}], "urchin": []}, "urchin"),
        ([], "no example"),
    ],
)
def test_bad_supports_name_their_entry(detector, examples, message):
    with pytest.raises(ValueError, match=message):
        detector.encode_support(examples)
