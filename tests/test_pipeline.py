from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from conftest import CAT, COFFEE, COINS, DESIGNS, LABELS, corners, small_model
from PIL import Image
from stand_in_hub import serving
from transformers import pipeline

from modeling_pfrpn import DEFAULT_MODEL, PFRPNImageProcessor, Source, confident
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.boxes.tiling import tile_windows, uncut


def true_boxes(path):
    record = next(record for record in Source(LABELS).records() if record.image.endswith(path.name))
    return torch.tensor(record.checked().boxes).float()


def test_the_default_model_finds_each_coin_once(proposer):
    results = proposer(COINS)
    scores = [result["score"] for result in results]
    assert len(results) == 100 and scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[0] <= 1
    assert {result["label"] for result in results} == {"object"} and list(results[0]["box"]) == [
        "xmin",
        "ymin",
        "xmax",
        "ymax",
    ]
    shown = corners(confident(results))
    assert (iou(true_boxes(COINS)[:, None], shown).amax(1) > 0.75).all() and len(shown) <= 26


@pytest.mark.parametrize(
    "image",
    [np.full((300, 400, 3), shade, np.uint8) for shade in (0, 128, 255)]
    + [
        np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        for shape in ((480, 640, 3), (200, 200), (1500, 2000, 3))
    ],
)
def test_blank_and_noise_have_no_confident_box(proposer, image):
    assert confident(proposer(image)) == []


def test_every_kind_of_input_gives_the_same_boxes(tiny):
    proposer = pipeline("object-proposal", model=tiny, top_k=5)
    image = Image.open(COFFEE)
    expected = proposer(str(COFFEE))
    rows = datasets.Dataset.from_dict({"image": [str(COFFEE)]}).cast_column("image", datasets.Image())
    with serving({"a/b": {"coffee.jpg": COFFEE.read_bytes()}}) as hub:
        singles = [COFFEE, image, np.asarray(image), f"{hub.url}/a/b/resolve/main/coffee.jpg"]
        assert proposer(singles) == [expected] * 4
    for many in (rows, rows.to_iterable_dataset(), (one for one in [image]), np.asarray(image)[None]):
        assert list(proposer(many)) == [expected]
    assert proposer([]) == [] and len(expected) == 5 and proposer(image, threshold=1.0) == []


@pytest.mark.parametrize("design", DESIGNS)
def test_a_result_does_not_depend_on_its_batch(design):
    size = {"height": 128, "width": 128} if "dense" in DESIGNS[design] else {"shortest_edge": 96, "longest_edge": 160}
    model, batches = small_model(design), []
    proposer = pipeline("object-proposal", model=model, image_processor=PFRPNImageProcessor(size))
    alone = proposer([COINS, COFFEE, COINS])
    model.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    for single, batched in zip(alone, proposer([COINS, COFFEE, COINS], batch_size=3), strict=True):
        assert torch.allclose(corners(single), corners(batched), atol=0.02)
    assert batches == ([3] if "dense" in DESIGNS[design] else [2, 1])


@pytest.mark.parametrize("size", [(1, 1), (8, 4000), (4000, 8)])
@pytest.mark.parametrize("design", ["dense", "release"])
def test_odd_sizes_give_boxes_inside_the_image(size, design, proposer):
    if design == "release":
        proposer = pipeline(
            "object-proposal",
            model=small_model(design, pool_position_rows=30001),
            image_processor=PFRPNImageProcessor(),
        )
    boxes = corners(proposer(Image.open(CAT).resize(size)))
    assert len(boxes) and boxes.min() >= 0 and (boxes <= torch.tensor(size * 2)).all()


@pytest.mark.parametrize(
    "options", [{"topk": 3}, {"top_k": 0}, {"tile_size": 3}, {"threshold": 50}, {"threshold": -1}, {"top_k": 2.5}]
)
def test_bad_options_are_refused(proposer, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        proposer(CAT, **options)


@pytest.mark.parametrize("seed", range(20))
def test_every_small_box_is_whole_in_some_tile(seed):
    torch.manual_seed(seed)
    size, tile = tuple(torch.randint(50, 3000, (2,)).tolist()), int(torch.randint(200, 800, ()))
    start = torch.rand(200, 2) * torch.tensor(size)
    boxes = torch.cat([start, (start + 0.2 * tile).minimum(torch.tensor(size))], 1)
    whole = torch.zeros(200, dtype=torch.bool)
    for window in (tile_windows(size, tile) or [[(0, 0, *size)]])[-1]:
        if max(window[2] - window[0], window[3] - window[1]) <= tile:
            inside = (boxes[:, :2] >= torch.tensor(window[:2])).all(1) & (boxes[:, 2:] <= torch.tensor(window[2:])).all(
                1
            )
            whole |= inside & uncut(boxes, window, size)
    assert whole.all()


def test_the_shipped_weights_are_small_and_hold_no_backbone():
    assert 1e6 < (Path(DEFAULT_MODEL) / "model.safetensors").stat().st_size < 20e6
