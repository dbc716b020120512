import os
import re

import pytest
import torch
from authors_format import in_the_authors_format
from conftest import BACKBONES, COFFEE, SMALL, small_model
from transformers import AutoConfig, AutoModelForZeroShotObjectDetection

from modeling_pfrpn import PFRPNForObjectDetection, resolve_model
from modeling_pfrpn.checkpoints import conversion
from modeling_pfrpn.checkpoints.grounding_dino import PROMPT_IDS
from modeling_pfrpn.checkpoints.mmdetection import from_mmdetection
from modeling_pfrpn.checkpoints.safe_pickle import read_state_dict
from modeling_pfrpn.common.errors import DataError


@pytest.mark.parametrize("kind", ["grounding-dino", "mm-grounding-dino"])
@pytest.mark.parametrize("backbone", ["swin", "resnet"])
def test_grounding_dino_keeps_its_boxes(kind, backbone, tmp_path, cli):
    torch.manual_seed(0)
    text = {
        "model_type": "bert",
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    stock = AutoModelForZeroShotObjectDetection.from_config(
        AutoConfig.for_model(kind, backbone_config=dict(BACKBONES[backbone]), text_config=text, **SMALL)
    )
    with torch.no_grad():
        for parameter in stock.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    stock.save_pretrained(tmp_path / "stock")
    assert cli("convert", tmp_path / "stock", "--output", tmp_path / "ours")[0] == 0
    ours = PFRPNForObjectDetection.from_pretrained(tmp_path / "ours")
    pixels, mask = torch.randn(2, 3, 128, 160), torch.ones(2, 128, 160, dtype=torch.long)
    mask[1, :, 110:] = 0
    with torch.no_grad():
        expected, found = stock.eval()(pixels, torch.tensor([PROMPT_IDS] * 2), pixel_mask=mask), ours(pixels, mask)
    assert (found.pred_boxes - expected.pred_boxes).abs().max() < 1e-4
    assert (found.logits - expected.logits[..., :4]).abs().max() < 1e-4
    assert not any("text_backbone" in name for name in ours.state_dict())


class Trap:
    def __init__(self, function, argument):
        self.call = function, (argument,)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
def test_nothing_in_a_checkpoint_runs(tmp_path, zipped):
    mark = tmp_path / "ran"
    traps = [Trap(os.mkdir, str(mark)), Trap(eval, f"open({str(mark)!r}, 'w')")]
    torch.save(
        {"meta": traps, "state_dict": {"a": torch.ones(2)}}, tmp_path / "x.pth", _use_new_zipfile_serialization=zipped
    )
    if zipped:
        assert read_state_dict(tmp_path / "x.pth")["a"].tolist() == [1, 1]
    else:
        with pytest.raises(DataError, match="zip format"):
            read_state_dict(tmp_path / "x.pth")
    assert not mark.exists()


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A small model, and a file of its weights in the authors' format."""
    model = small_model("release", adapter_attention_heads=4)
    file = tmp_path_factory.mktemp("released") / "model.pth"
    torch.save({"state_dict": in_the_authors_format(model)}, file)
    return model, file


def test_the_authors_format_gives_back_the_model_that_it_was_made_from(released):
    model, file = released
    converted, unused = from_mmdetection(read_state_dict(file))
    pixels = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    assert unused == [] and torch.equal(converted(pixels).pred_boxes, model(pixels).pred_boxes)
    assert torch.equal(converted(pixels).scores, model(pixels).scores)


def test_the_tests_writer_uses_the_authors_names(released, shared):
    def kinds(file):
        return {re.sub(r"\d+", "N", name) for name in read_state_dict(file) if "position_index" not in name}

    assert kinds(released[1]) == kinds(shared / "reference/small_checkpoint.pth")


def test_unknown_entries_are_reported_and_missing_ones_refused(released):
    state = read_state_dict(released[1])
    assert from_mmdetection(state | {"language_model.weight": torch.ones(1)})[1] == ["language_model.weight"]
    for name in ("router.weight", "level_embed"):
        with pytest.raises(DataError, match=name):
            from_mmdetection({key: value for key, value in state.items() if key != name})


def test_the_released_id_is_converted_once_and_proposes(released, monkeypatch, tmp_path, cli):
    asked = []
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setattr("modeling_pfrpn.checkpoints.loading.cached_assets_path", lambda *_: tmp_path)
    monkeypatch.setattr(conversion, "require_hub", lambda _: None)
    monkeypatch.setattr(conversion, "hf_hub_download", lambda *names: asked.append(names) or released[1])
    assert resolve_model("tangqh/PF-RPN") == resolve_model("tangqh/PF-RPN")
    assert asked == [("tangqh/PF-RPN", "pf_rpn_swinb_5p_coco_imagenet.pth")]
    status, rows, _ = cli("propose", COFFEE, "--model", "tangqh/PF-RPN", lines=True)
    assert (
        status == 0 and len(rows[0]["objects"]) == 20 and all(0 <= found["score"] <= 1 for found in rows[0]["objects"])
    )


def test_a_folder_in_use_is_not_replaced(tmp_path, cli):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, error = cli("convert", "anything.pth", "--output", tmp_path)
    assert status == 1 and "not an empty folder" in error
