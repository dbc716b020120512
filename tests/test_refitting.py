"""A pipeline that keeps its features, as the page's does, while its examples are edited."""

import numpy as np
import pytest
import torch
from conftest import ALL_COINS, COFFEE, COIN, COINS, CUP, assert_each_once
from PIL import Image
from transformers import pipeline

from modeling_pfrpn.fewshot.learned.kept import Kept
from modeling_pfrpn.fewshot.learned.samples import Sampler
from modeling_pfrpn.fewshot.learned.templates import _solve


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


def test_only_boxes_that_have_moved_are_cropped_again():
    kept, view, cropped = Kept(1), object(), []

    def crop(boxes):
        cropped.append(len(boxes))
        return boxes[:, :1]

    kept.crops(view, crop, ALL_COINS[:3])
    rows = kept.crops(view, crop, torch.cat([ALL_COINS[[5]], ALL_COINS[[2, 0]] + 0.5]))
    assert torch.equal(rows, ALL_COINS[[5, 2, 0], :1]) and cropped == [3, 1]


@pytest.mark.parametrize("seed", range(3))
def test_left_out_scores_are_those_of_a_fit_without_the_example(seed):
    torch.manual_seed(seed)
    owners = torch.cat([torch.arange(4), torch.randint(-1, 4, (26,))])
    rows, targets, ridge = torch.randn(30, 8), torch.randn(30, 2), torch.rand(30) + 0.1
    kernel = rows @ rows.T
    weights, left_out = _solve(kernel, targets, ridge, owners)
    assert torch.allclose((kernel + ridge.diag()) @ weights, targets, atol=1e-3)
    for example, rest in enumerate(owners != torch.arange(4)[:, None]):
        without = torch.linalg.solve((kernel + ridge.diag())[rest][:, rest], targets[rest])
        assert torch.allclose(left_out[example], kernel[example, rest] @ without, atol=1e-3)
