"""Images of any shape and size, with no option set."""

import json

import pytest
import torch
from conftest import ALL_COINS, CAT, COFFEE, COINS, assert_each_once, corners
from PIL import Image

from modeling_pfrpn import PFRPNImageProcessor, confident
from modeling_pfrpn.boxes.alternatives import with_alternatives
from modeling_pfrpn.boxes.detections import Detections
from modeling_pfrpn.boxes.ops import iou
from modeling_pfrpn.proposal.closer_look import Pass, closer_windows


@pytest.fixture
def passes(proposer):
    seen = []
    with proposer.model.register_forward_pre_hook(lambda *_: seen.append(1)):
        yield seen


@pytest.mark.parametrize("size", [(500, 375), (333, 500), (64, 64), (4000, 3000), (3840, 480), (1, 9000)])
def test_the_input_has_the_images_shape_and_a_fixed_number_of_patches(size):
    height, width = PFRPNImageProcessor({"max_pixels": 512**2}).resized_size(size)
    assert height % 16 == width % 16 == 0 and 0.96 * 512**2 < height * width <= 512**2
    assert min(size) == 1 or width / height == pytest.approx(size[0] / size[1], rel=0.1)


@pytest.mark.parametrize(
    ("size", "place"), [((6000, 320), (2900, 8)), ((400, 4000), (8, 700)), ((4000, 3000), (2100, 1700))]
)
def test_small_objects_in_a_long_or_large_image_are_found(proposer, size, place, tmp_path):
    canvas = Image.new("RGB", size, (60, 60, 60))
    canvas.paste(Image.open(COINS), place)
    canvas.save(tmp_path / "a.jpg", quality=95)
    assert_each_once(confident(proposer(tmp_path / "a.jpg")), ALL_COINS + torch.tensor(place * 2))


@pytest.mark.parametrize("photograph", [CAT, COFFEE])
def test_a_large_photograph_of_large_objects_takes_one_pass(proposer, photograph, passes):
    assert confident(proposer(Image.open(photograph).resize((4200, 2800)))) and len(passes) == 1


def test_passes_grow_no_faster_than_the_area():
    def count(window):
        """With small objects everywhere, however close one looks."""
        start, size = torch.tensor(window[:2]), torch.tensor(window[2:]) - torch.tensor(window[:2])
        centres = start + size * torch.cartesian_prod(*[torch.linspace(0.1, 0.9, 4)] * 2)
        found = Detections.nameless(torch.cat([centres, centres + 1], 1), torch.ones(16))
        return 1 + sum(map(count, closer_windows(Pass(window, 512 / size.prod().sqrt().item(), found))))

    assert all(1 < count((0, 0, side, side)) < (side / 100) ** 2 for side in (500, 1000, 2000, 4000))


@pytest.mark.parametrize("tile_size", [None, 400])
def test_no_limit_drops_a_box_that_reaches_the_threshold(proposer, many_coins, tile_size):
    file, gt_boxes = many_coins
    assert_each_once(confident(proposer(file, threshold=0.5, tile_size=tile_size)), gt_boxes)


def test_labels_and_drawings_have_every_object_and_raw_proposals_a_hundred(many_coins, tmp_path, cli, monkeypatch):
    file, drawn = many_coins[0], []
    monkeypatch.setattr(
        "modeling_pfrpn.labelling.outputs.folders.draw", lambda _, found, __: drawn.extend(found) or Image.open(CAT)
    )
    cli("propose", file, "--yolo", tmp_path / "set")
    cli("propose", file, "--draw", tmp_path / "drawn", "--output", tmp_path / "raw.jsonl")
    assert len((tmp_path / "set/labels/many.txt").read_text().splitlines()) == len(drawn) == pytest.approx(144, abs=6)
    assert len(json.loads((tmp_path / "raw.jsonl").read_text())["objects"]) == 100


def test_tiles_leave_larger_objects_to_the_wider_pass(proposer):
    whole, tiled = (corners(confident(proposer(COFFEE, tile_size=size))) for size in (None, 300))
    large = whole[(whole[:, 2:] - whole[:, :2]).amin(1) > 70]
    assert len(large) and (iou(large[:, None], tiled).amax(1) > 0.999).all()


def test_alternatives_lie_an_expected_error_away_and_are_never_confident():
    boxes = torch.tensor([[100.0, 100, 200, 150], [100, 100, 200, 149]])
    found = Detections.nameless(boxes, torch.tensor([1, 0.2]), torch.full((2, 4), 0.09))
    found = with_alternatives(found, (205, 300)).best(None)
    assert found.boxes[[0, -1]].equal(boxes) and (found.scores[1:] < 0.5).all() and len(found) == 18
    assert torch.allclose(found.boxes[1:3], torch.tensor([[90.0, 95, 205, 155], [110, 105, 190, 145]]))
