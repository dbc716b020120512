"""The authors' outputs, losses and gradients for a small random checkpoint. Run with -s to see the errors."""

import json

import pytest
import torch
from safetensors.torch import load_file

from modeling_pfrpn import PFRPNForObjectDetection, PFRPNImageProcessor
from modeling_pfrpn.boxes.ops import xyxy_to_cxcywh
from modeling_pfrpn.checkpoints.conversion import convert
from modeling_pfrpn.checkpoints.mmdetection import from_mmdetection, our_name
from modeling_pfrpn.model.dino.denoising import Denoising
from modeling_pfrpn.model.dino.loss import match
from modeling_pfrpn.model.dino.release import RELEASE_SCORE_RANGE
from modeling_pfrpn.model.parts.cascade import similarity

CASES = {"a": "a", "b": "b", "batch": "ab"}


@pytest.fixture(scope="module")
def stored(shared):
    return load_file(shared / "reference/small_expected.safetensors")


@pytest.fixture(scope="module")
def model(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    convert(str(shared / "reference/small_checkpoint.pth"), folder)
    return PFRPNForObjectDetection.from_pretrained(folder)


def of_case(stored, case):
    return {key.removeprefix(f"{case}."): value for key, value in stored.items() if key.startswith(f"{case}.")}


def labels_of(stored, case):
    sizes = stored[f"{case}.resized_sizes"].flip(1).repeat(1, 2)
    return [
        {"boxes": xyxy_to_cxcywh(stored[f"gt_boxes.{name}"] / size)}
        for name, size in zip(CASES[case], sizes, strict=True)
    ]


def assert_agree(found, expected, tolerance=1e-4):
    errors = {key: (value.double() - expected[key].double()).abs().max().item() for key, value in found.items()}
    print("largest error", max(errors.values()), "in", max(errors, key=errors.get))
    assert {key: error for key, error in errors.items() if not error <= tolerance} == {}


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_every_stored_tensor(model, stored, case, gradients):
    expected, seen = of_case(stored, case), {}
    hooks = [
        getattr(model, name).register_forward_hook(
            lambda _, inputs, output, name=name: seen.update({name: (inputs, output)})
        )
        for name in ("adapter", "encoder", "selection", "decoder")
    ]
    with torch.set_grad_enabled(gradients):
        output = model(expected["pixel_values"], expected["pixel_mask"])
    for hook in hooks:
        hook.remove()
    (levels, cascaded), (memory, text_memory) = seen["encoder"]
    cells, indices, layers = seen["selection"][1].cells, seen["selection"][1].indices, seen["decoder"][1].layers
    counts = [(similarity(output.prompt_steps[:, 1 + step], levels.cells[step % 4]) > 0.3).sum(1) for step in range(12)]
    matched = [
        match(stage, [label["boxes"] for label in labels_of(stored, case)], model.config)
        for stage in (*layers, cells.take(indices))
    ]
    results = PFRPNImageProcessor().post_process_object_detection(output, target_sizes=expected["original_sizes"])
    low, high = RELEASE_SCORE_RANGE
    found = {
        **{f"neck.{level}": levels.cells[level].mT.unflatten(2, shape) for level, shape in enumerate(levels.shapes)},
        **{key: output[key] for key in ("router_logits", "query_indices", "logits", "pred_boxes", "centerness")},
        "router_levels": output.router_logits.topk(2).indices,
        "adapter_embedding": seen["adapter"][1][0],
        "cascade_embedding": cascaded,
        "cascade_mask_counts": torch.stack(counts, 1).view(-1, 3, 4),
        "memory_every_7th": memory[:, ::7],
        "text_memory": text_memory,
        "selection_centerness": cells.centerness_logits.sigmoid(),
        "selection_class_score": cells.logits.amax(-1).sigmoid(),
        "initial_boxes": cells.take(indices).boxes,
        "decoder_last_hidden_state": output.last_hidden_state,
        "all_logits": torch.stack([layer.logits for layer in layers]),
        "all_pred_boxes": torch.stack([layer.boxes for layer in layers]),
        "all_centerness": torch.stack([layer.centerness_logits.sigmoid() for layer in layers]),
        "matched_queries": torch.stack([torch.cat([queries for queries, _ in stage]) for stage in matched]),
        "final_scores": torch.stack([result["scores"] for result in results]) * (high - low) + low,
    }
    assert_agree(found, expected)
    assert_agree({"final_boxes": torch.stack([result["boxes"] for result in results])}, expected, 1e-3)
    unchecked = {key for key in expected.keys() - found.keys() if not key.startswith(("loss.", "grad.", "pixel_"))}
    assert unchecked == {"final_boxes", "original_sizes", "resized_sizes", "denoising_box_logits"}


@pytest.mark.parametrize("case", CASES)
def test_every_loss_and_gradient(model, stored, case, monkeypatch):
    expected, labels = of_case(stored, case), labels_of(stored, case)
    draw = Denoising.draw([label["boxes"] for label in labels], 100)
    assert draw.box_logits.shape == expected["denoising_box_logits"].shape
    draw.box_logits = expected["denoising_box_logits"]
    monkeypatch.setattr(Denoising, "draw", lambda *_: draw)
    monkeypatch.setattr(model, "training", True)  # Denoising on; dropout, which is in the submodules, off.
    output = model(expected["pixel_values"], expected["pixel_mask"], labels)
    terms = dict(output.loss_dict)
    plain = sum(value for name, value in terms.items() if "dn_" not in name)
    router = terms.pop("loss_router")
    terms.update(total=output.loss, total_without_denoising=plain, router_total=router, router_std=router / 3)
    assert {f"loss.{name}" for name in terms} == {key for key in expected if key.startswith("loss.")}
    assert_agree({f"loss.{name}": value for name, value in terms.items()}, expected)
    if case == "batch":
        model.zero_grad()
        plain.backward()
        assert_agree(
            {key: model.get_parameter(our_name(key[5:], 2)).grad for key in expected if key.startswith("grad.")},
            expected,
        )


@pytest.mark.parametrize("case", CASES)
def test_preprocessing_is_within_one_grey_level(stored, case):
    processor = PFRPNImageProcessor(size={"shortest_edge": 107, "longest_edge": 410})
    batch = processor([stored[f"image.{name}"] for name in CASES[case]])
    assert torch.equal(batch["pixel_mask"], stored[f"{case}.pixel_mask"].long())
    assert (batch["pixel_values"] - stored[f"{case}.pixel_values"]).abs().max() < 1.01 / 57.12


def test_all_released_entries_have_a_place(shared):
    shapes = json.loads((shared / "reference/released_keys.json").read_text())
    with torch.device("meta"):
        model, unused = from_mmdetection({name: torch.empty(shape) for name, shape in shapes.items()})
    assert (len(shapes), unused) == (991, [])
    assert sum(value.numel() for name, value in model.named_parameters() if "swin.layernorm" not in name) == 135_649_955
