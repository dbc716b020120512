"""A pipeline that keeps its features, as the page's does, while its examples are edited."""

import numpy as np
import pytest
from conftest import ALL_COINS, COFFEE, COIN, COINS, CUP, assert_each_once
from PIL import Image
from transformers import pipeline

from modeling_pfrpn.fewshot.learned.samples import Sampler


@pytest.fixture
def editing():
    own = pipeline("few-shot-object-detection", device="cpu")
    own.keep_features(20)
    return own


def coin(number):
    """One coin, in an image of its own."""
    image = Image.fromarray((np.asarray(Image.open(COINS)) * (1 - 0.03 * number)).astype("uint8"))
    return {"image": image, "boxes": ALL_COINS[number, None].tolist(), "labels": ["coin"]}


def test_an_edit_describes_only_its_own_image_and_counts_at_once(editing, monkeypatch):
    coins = [coin(number) for number in (1, 2, 3)]
    editing.support = [CUP, *coins]
    described, describe = [], Sampler.__call__
    monkeypatch.setattr(Sampler, "__call__", lambda *given: described.append(given) or describe(*given))

    # The classes change places too.
    found, cups = editing([COINS, COFFEE], support=[COIN, *coins, CUP])
    assert_each_once(found, ALL_COINS)
    assert ({one["label"] for one in found}, [one["label"] for one in cups], len(described)) == ({"coin"}, ["cup"], 1)

    mug = CUP | {"labels": ["mug"]}
    assert [one["label"] for one in editing(COFFEE, support=[mug, COIN, *coins])] == ["mug"]
    assert len(described) == 1

    unwanted = {"image": COFFEE, "negatives": CUP["boxes"]}
    assert editing(COFFEE, support=[unwanted, COIN, *coins]) == [] and len(described) == 2


def test_other_examples_get_a_whole_new_fit(editing, detector):
    editing.support = CUP
    assert editing(COINS, support=COIN) == detector(COINS, support=COIN)


def test_the_tiles_move_only_when_the_examples_ask_for_quite_another_zoom(editing):
    def closest_zoom(side):
        support = editing.encode_support(COIN | {"boxes": [[150, 50, 150 + side, 50 + side]]})
        return max(float(value) for name, value in support.encoded.tensors.items() if name.endswith("/zoom"))

    first = closest_zoom(14)
    assert first == pytest.approx(2.1, abs=0.05) and closest_zoom(13) == first
    assert closest_zoom(10) == pytest.approx(1.4 * first)
