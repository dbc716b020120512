import itertools
from functools import partial

import pytest
import torch
from conftest import BACKBONES, DESIGNS, small_model
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

from modeling_pfrpn import PFRPNConfig, PFRPNForObjectDetection, PFRPNImageProcessor
from modeling_pfrpn.boxes.ops import cxcywh_to_xyxy
from modeling_pfrpn.model.dino.denoising import Denoising
from modeling_pfrpn.model.image_processing_pfrpn import make_labels
from modeling_pfrpn.model.parts.adapter import route
from modeling_pfrpn.model.parts.kernels import fast_kernels
from modeling_pfrpn.model.parts.layers import sample_by_grid, sample_by_lookup

PIXELS = torch.randn(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
BOXES = torch.tensor([[0.1, 0.1, 0.5, 0.6], [0.5, 0.4, 0.9, 0.9], [0.0, 0.7, 0.3, 1.0]])
LABELS = [make_labels(BOXES, torch.tensor([1.0, 0.5, 0.0])), make_labels(BOXES[:0], torch.ones(0))]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("switches", itertools.product([False, True], repeat=3))
def test_trains_with_any_modules(design, switches):
    model = small_model(
        design, **dict(zip(("use_adapter", "use_cascade", "use_centerness"), switches, strict=True))
    ).train()
    output = model(PIXELS, labels=LABELS)
    output.loss.backward()
    assert ("loss_router" in output.loss_dict, "loss_ctr" in output.loss_dict) == (switches[0], switches[2])
    assert output.pred_boxes.shape == (2, 20, 4) and 0 <= output.scores.min() <= output.scores.max() <= 1
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.grad is not None)
    assert model.embedding.grad.any() and model.selection.head.box.layers[0].weight.grad.any()


@pytest.mark.parametrize("design", DESIGNS)
def test_a_batch_with_no_boxes_has_a_finite_loss(design):
    assert small_model(design).train()(PIXELS, labels=[LABELS[1]] * 2).loss.isfinite()


@pytest.mark.parametrize("backbone", BACKBONES)
def test_any_backbone_serves_the_release_design(backbone):
    assert small_model("release", backbone=backbone)(PIXELS[..., :84, :126]).logits.shape == (2, 20, 3)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_saved_model_loads_through_the_auto_classes_in_float32(design, dtype, tmp_path):
    model = small_model(design).to(dtype)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForObjectDetection.from_pretrained(tmp_path)
    assert (type(loaded), loaded.dtype) == (PFRPNForObjectDetection, torch.float32)
    assert type(AutoConfig.from_pretrained(tmp_path)) is PFRPNConfig
    assert type(AutoImageProcessor.from_pretrained(tmp_path)) is PFRPNImageProcessor
    assert torch.equal(loaded(PIXELS).pred_boxes, model.float()(PIXELS).pred_boxes)


def test_weights_missing_from_a_checkpoint_get_their_proper_start(tmp_path):
    small_model("dense", use_adapter=False, use_cascade=False).save_pretrained(tmp_path)
    plain = PFRPNForObjectDetection.from_pretrained(tmp_path)
    full = PFRPNForObjectDetection.from_pretrained(tmp_path, use_adapter=True, use_cascade=True)
    assert torch.allclose(full(PIXELS).scores, plain(PIXELS).scores, atol=1e-6)


def test_an_untrained_dense_decoder_keeps_its_boxes():
    model = PFRPNForObjectDetection(small_model("dense").config).eval()
    seen = []
    model.decoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].start.boxes))
    assert torch.equal(model(PIXELS).pred_boxes, seen[0])
    assert model.selection.head.bias.item() < -3


@pytest.mark.parametrize(("design", "width"), [("release", 1e-3), ("paper", 1e-4)])
def test_only_the_release_widens_a_sliver_between_layers(design, width):
    def narrow(_, inputs):
        inputs[0].start.boxes[..., 2] = 1e-4

    model = PFRPNForObjectDetection(small_model(design).config).eval()
    model.decoder.register_forward_pre_hook(narrow)
    assert torch.allclose(model(PIXELS).pred_boxes[..., 2], torch.tensor(width), rtol=0.01)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_keeps_boxes_in_float32(design, dtype):
    with torch.no_grad():
        exact, half = small_model(design)(PIXELS), small_model(design).to(dtype)(PIXELS)
    assert half.pred_boxes.dtype == torch.float32 and half.pred_boxes.isfinite().all()
    assert (half.scores.mean() - exact.scores.mean()).abs() < 0.05


@pytest.mark.parametrize("design", DESIGNS)
def test_compiles_as_one_graph(design):
    model = small_model(design)
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="eager")(PIXELS)
        assert torch.allclose(compiled.pred_boxes, model(PIXELS).pred_boxes, atol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
def test_forward_pass_reads_no_value_back_from_the_device(design):
    """Tensors on the meta device have no values, so anything that would wait for a GPU fails there."""
    assert small_model(design).to("meta")(PIXELS.to("meta")).scores.shape == (2, 20)


@pytest.mark.parametrize("design", DESIGNS)
def test_checkpointing_recomputes_the_same_gradients(design):
    gradients, calls = [], []
    for checkpointing in (False, True):
        model = small_model(design).train()
        if checkpointing:
            model.activation_checkpointing_enable()
        model.decoder.layers[0].fc1.register_forward_hook(lambda *_, on=checkpointing: calls.append(on))
        model(PIXELS, labels=LABELS).loss.backward()
        gradients.append(model.embedding.grad)
    assert torch.allclose(*gradients, atol=1e-5) and calls == [False, True, True]


@pytest.mark.parametrize("seed", range(5))
def test_both_deformable_samplers_agree_inside_and_outside_the_map(seed):
    torch.manual_seed(seed)
    shapes = [tuple(torch.randint(1, 9, (2,)).tolist()) for _ in range(3)]
    values = torch.randn(2, sum(rows * columns for rows, columns in shapes), 2, 4)
    arguments = values, shapes, torch.rand(2, 1100, 2, 3, 2, 2) * 3 - 1, torch.rand(2, 1100, 2, 3, 2)
    assert torch.allclose(sample_by_lookup(*arguments), sample_by_grid(*arguments), atol=1e-5)


@pytest.mark.parametrize(
    ("logits", "weights"),
    [([0, 0, 0, 0], [0, 0, 0.5, 0.5]), ([1, 1, 1, 0], [0, 0.5, 0.5, 0]), ([2, 0, 0, 2], [0.5, 0, 0, 0.5])],
)
def test_ties_in_routing_go_to_the_coarser_level(logits, weights):
    assert route(torch.tensor([logits]).float(), 2).tolist() == [weights]


def test_denoising_positives_are_nearer_than_negatives():
    box = torch.tensor([[0.5, 0.5, 0.2, 0.2]])
    moved = (
        (cxcywh_to_xyxy(Denoising.draw([box], 100).box_logits.sigmoid()) - cxcywh_to_xyxy(box)).abs().view(100, 2, 4)
    )
    assert moved[:, 0].max() <= 0.1 + 1e-3 and moved[:, 1].mean() > 0.12


def test_crowd_regions_are_not_taught():
    entries = [{"bbox": [0, 0, 10, 10]}, {"bbox": [10, 10, 10, 10], "iscrowd": 1}]
    (labels,) = PFRPNImageProcessor()(torch.zeros(20, 20, 3), annotations={"annotations": entries})["labels"]
    assert labels["boxes"].tolist() == [[0.25, 0.25, 0.5, 0.5]] and labels["ignored_boxes"].tolist() == [
        [0.75, 0.75, 0.5, 0.5]
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"format_version": 99},
        {"detail": True},
        {"num_queries": 0},
        {"use_adapter": "false"},
        {"dropout": -1},
        {"formulation": "other"},
        {"dense": True},
        {"router_top_k": 5},
        {"object_token_index": 3},
    ],
)
def test_impossible_settings_are_refused(settings, tmp_path):
    PFRPNConfig().save_pretrained(tmp_path)
    for make in (
        PFRPNConfig,
        partial(AutoConfig.from_pretrained, tmp_path),
        partial(PFRPNForObjectDetection.from_pretrained, tmp_path),
    ):
        with pytest.raises(ValueError, match=f"{next(iter(settings))}|format 99"):
            make(**settings)


@pytest.mark.parametrize(
    ("box", "problem"),
    [
        ([float("nan"), 1, 5, 5], "not finite"),
        ([9, 9, -5, 5], "negative"),
        ([30, 30, 5, 5], "outside"),
        ([1, 2], "four"),
    ],
)
def test_the_processor_refuses_a_box_that_it_cannot_teach(box, problem):
    annotations = [{"annotations": []}, {"annotations": [{"bbox": box}]}]
    with pytest.raises(ValueError, match=f"image 2 of the batch.*{problem}"):
        PFRPNImageProcessor()([torch.zeros(20, 20, 3)] * 2, annotations=annotations)


def test_labels_that_data_parallel_has_split_are_refused():
    halves = [{key: value.chunk(2)[0] for key, value in label.items()} for label in LABELS]
    with pytest.raises(ValueError, match="DataParallel"):
        small_model("dense")(PIXELS[:1], labels=halves)


@pytest.mark.parametrize("laid_out", [lambda x: x, lambda x: x.T, lambda x: x[::2], lambda x: x.T[:, ::2]])
def test_the_fast_product_takes_a_matrix_in_any_layout(laid_out):
    torch.manual_seed(0)
    weight = laid_out(torch.randn(300, 500))
    rows = torch.randn(100, weight.shape[1])
    with torch.no_grad(), fast_kernels(rows):
        found = torch.nn.functional.linear(rows, weight)
    assert torch.allclose(found, rows @ weight.T, atol=1e-3)


def test_the_fast_kernels_give_the_same_numbers_and_change_no_module():
    torch.manual_seed(0)
    layer, inputs = torch.nn.Linear(128, 128), torch.randn(1, 2, 400, 128)
    with torch.no_grad():
        expected = torch.nn.functional.scaled_dot_product_attention(layer(inputs), inputs, inputs, scale=0.05)
        with fast_kernels(inputs):
            found = torch.nn.functional.scaled_dot_product_attention(layer(inputs), inputs, inputs, scale=0.05)
    assert torch.allclose(found, expected, atol=1e-5)
    assert {type(part) for part in small_model("detail").modules() if isinstance(part, torch.nn.Linear)} == {
        type(layer)
    }
