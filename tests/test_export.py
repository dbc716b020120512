import numpy as np
import onnxruntime
import pytest
import torch
from conftest import COFFEE, COINS, corners, small_model
from transformers import pipeline

from modeling_pfrpn.proposal.boxes import iou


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


@pytest.mark.parametrize(("backend", "least_iou"), [("onnxruntime", 0.999), ("openvino", 0.85)])
def test_back_ends_give_the_default_models_boxes(backend, least_iou, proposer):
    other = pipeline("object-proposal", backend=backend)
    for expected, found in zip(proposer([COINS, COFFEE], top_k=3), other([COINS, COFFEE], batch_size=2), strict=True):
        assert iou(corners(expected)[:, None], corners(found)).amax(1).min() > least_iou
