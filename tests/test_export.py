import numpy as np
import onnxruntime
import pytest
import torch
from conftest import COFFEE, COINS, corners, small_model
from PIL import Image
from transformers import pipeline

from modeling_pfrpn import DEFAULT_MODEL
from modeling_pfrpn.boxes.ops import iou


def test_swin_model_exports_with_either_routing(tmp_path, cli):
    model = small_model("release")
    model.save_pretrained(tmp_path / "model")
    assert cli("export", "--model", tmp_path / "model", "--output", tmp_path / "m.onnx", "--size", 96, 128)[0] == 0
    session, routes = onnxruntime.InferenceSession(tmp_path / "m.onnx"), set()
    for seed in range(8):
        pixels = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(seed)) + seed - 4
        with torch.no_grad():
            expected = model(pixels)
        routes.add(frozenset(expected.router_logits[0].topk(2).indices.tolist()))
        assert (
            np.abs(session.run(["pred_boxes"], {"pixel_values": pixels.numpy()})[0] - expected.pred_boxes.numpy()).max()
            < 1e-4
        )
    assert len(routes) > 1


@pytest.mark.parametrize("keeps_shape", [True, False])
def test_a_proposer_exports_end_to_end(keeps_shape, tiny, tmp_path, cli):
    model = DEFAULT_MODEL if keeps_shape else str(tiny)
    assert cli("export", "--model", model, "--end-to-end", "--output", tmp_path / "m.onnx")[0] == 0
    image = np.array(Image.open(COFFEE))
    boxes, scores, labels = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"image": image})
    expected = pipeline("object-proposal", model=model, device="cpu", dtype="float32")(COFFEE, top_k=1)
    assert iou(corners(expected), torch.tensor(boxes)).max() > 0.97 and not labels.any()
    assert scores[0] == pytest.approx(expected[0]["score"], rel=0.02)


def test_the_default_model_exports(exact, tmp_path, cli):
    assert cli("export", "--output", tmp_path / "m.onnx")[0] == 0
    pixels = exact.image_processor(COINS)["pixel_values"]
    boxes, scores = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        ["pred_boxes", "scores"], {"pixel_values": pixels.numpy()}
    )
    outputs = {"pred_boxes": boxes, "scores": scores}
    (found,) = exact.image_processor.post_process_object_detection(outputs, target_sizes=[(303, 384)], top_k=20)
    assert torch.allclose(found["boxes"], corners(exact(COINS, top_k=20)), atol=0.05)


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_back_ends_give_the_default_models_boxes(backend, exact):
    other = pipeline("object-proposal", backend=backend, dtype="float32")
    for expected, found in zip(exact([COINS, COFFEE], top_k=3), other([COINS, COFFEE], batch_size=2), strict=True):
        assert iou(corners(expected)[:, None], corners(found)).amax(1).min() > 0.999


@pytest.mark.parametrize("design", ["release", "paper"])
def test_a_back_end_runs_other_backbones(design, tmp_path):
    model = small_model(design)
    model.config.preprocessing = {"size": {"height": 96, "width": 128}}
    model.save_pretrained(tmp_path)
    found = [pipeline("object-proposal", model=tmp_path, backend=one)(COINS) for one in ("torch", "onnxruntime")]
    assert torch.allclose(*map(corners, found), atol=0.05)
