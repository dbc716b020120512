import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
import torch
from conftest import COFFEE, COINS, LABELS, ROOT, TWO_PROCESSES, run, small_model
from PIL import Image, ImageChops
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, IterableDataset
from transformers import Trainer, TrainingArguments, pipeline

from modeling_pfrpn import PFRPNImageProcessor, Source
from modeling_pfrpn.boxes.ops import xyxy_to_cxcywh
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.common.processes import Processes
from modeling_pfrpn.data.records import Record
from modeling_pfrpn.evaluation.scoring import score_source
from modeling_pfrpn.images.pixels import normalize, pad_batch
from modeling_pfrpn.model.image_processing_pfrpn import make_labels
from modeling_pfrpn.training.augmentation import synthetic
from modeling_pfrpn.training.augmentation.chance import seeded
from modeling_pfrpn.training.augmentation.transforms import Augmentation, make_view
from modeling_pfrpn.training.augmentation.views import Targets, View
from modeling_pfrpn.training.batches import Sample, model_inputs, packed
from modeling_pfrpn.training.optimizer import freeze
from modeling_pfrpn.training.recipe import built_in_recipes, load_recipe
from modeling_pfrpn.training.run import build_trainer, train
from modeling_pfrpn.training.sources import TrainingSource
from modeling_pfrpn.training.stream import BatchStream, fresh_samples
from modeling_pfrpn.training.teacher import completed

SMOKE = ROOT / "configs/smoke.yaml"
FROZEN = r"{'^backbone': 0, '.': 1}"
PROCESSOR = PFRPNImageProcessor({"height": 64, "width": 64}, antialias=True)


@pytest.fixture(autouse=True)
def in_the_repository(monkeypatch):
    monkeypatch.chdir(ROOT)


def smoke(folder, *words):
    return load_recipe(SMOKE, ["--output_dir", str(folder), "--use_cpu", *words])


def same_weights(first, second):
    first, second = load_file(first / "model.safetensors"), load_file(second / "model.safetensors")
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("name", list(built_in_recipes()))
def test_every_recipe_loads(name):
    recipe = load_recipe(name)
    assert recipe == load_recipe(ROOT / f"configs/{name}.yaml") and isinstance(recipe.training["learning_rate"], float)


def test_overrides():
    recipe = load_recipe(
        SMOKE, ["--learning_rate", "1e-4", "--train.0.path=007", "--model.config.use_cascade", "false", "--bf16"]
    )
    assert (
        recipe.training["learning_rate"],
        recipe.train[0].path,
        recipe.model.config["use_cascade"],
        recipe.training["bf16"],
    ) == (1e-4, "007", False, True)


@pytest.mark.parametrize(
    "key",
    [
        "lr",
        "training.lr",
        "model.confg",
        "model.config.dmodel",
        "train.0.fractoin",
        "train.0.augmentation.flop",
        "train.3.path",
        "model.processor.side",
    ],
)
def test_an_unknown_key_is_an_error(key):
    with pytest.raises(DataError, match=key):
        load_recipe(SMOKE, [f"--{key}", "1"])


def test_a_token_stays_out_of_recipes():
    with pytest.raises(DataError, match="HF_TOKEN"):
        load_recipe(SMOKE, ["--hub_token=hf_secret"])


def test_quoted_numbers_and_switches_mean_what_they_say():
    recipe = load_recipe(
        SMOKE, ["--max_steps='7'", "--learning_rate='1e-4'", "--bf16=no", "--model.config.use_adapter='false'"]
    )
    found = [recipe.training[key] for key in ("max_steps", "learning_rate", "bf16")]
    assert [*found, recipe.model.config["use_adapter"]] == [7, 1e-4, False, False]


def test_the_papers_rates_train_what_the_release_trains():
    rates = freeze(
        model := small_model("paper", backbone="swin"), load_recipe(ROOT / "configs/paper/swin-b.yaml").rates
    )
    expected = {
        "decoder.heads.0.log_scale": 1,
        "encoder.layers.0.deformable_layer.fc1.weight": 1,
        "embedding": 0.1,
        "backbone.swin.encoder.layers.0.blocks.0.mlp.fc1.bias": 0.5,
    }
    assert expected.items() <= rates.items()
    assert not any(
        parameter.requires_grad
        for module in (model.neck, model.decoder.layers, model.encoder.layers[0].fusion_layer)
        for parameter in module.parameters()
    )


def test_one_sequence_for_any_processes_and_workers(shared):
    sources = [
        TrainingSource(str(shared / "data/voc"), fraction=0.05, weight=3),
        TrainingSource(str(LABELS), augmentation=Augmentation(mosaic=0.5)),
    ]

    def batches(count, workers=0, **place):
        stream = BatchStream(sources, [partial(fresh_samples, processor=PROCESSOR, seed=0)], 2, 0, **place)
        return [
            (batch["image_ids"], batch["pixels"].sum().item())
            for batch in itertools.islice(DataLoader(stream, None, num_workers=workers), count)
        ]

    whole = batches(40)
    assert batches(40, workers=2) == whole and batches(5, batches_done=35) == whole[35:]
    assert batches(20, rank=1, processes=2) == whole[1::2]
    assert 48 <= sum("voc" in name for names, _ in whole for name in names) <= 72


@pytest.mark.parametrize("seed", range(25))
def test_boxes_follow_their_objects_through_augmentation(seed):
    image = torch.zeros(90, 120, 3, dtype=torch.uint8)
    image[20:60, 30:90] = 255
    with seeded(seed):
        pixels, targets = make_view(
            [Record("a", image, "", [[30, 20, 90, 60]])] * 4,
            Augmentation(
                turn=0.5,
                mosaic=0.3,
                stretch=0.3 * (seed > 20),
                smallest_crop=0.8,
                most_stretch=1.2 if seed % 2 else None,
            ),
            PROCESSOR,
        )
    drawn = torch.zeros(64, 64, dtype=torch.bool)
    for left, top, right, bottom in (targets.boxes * 64).round().long().tolist():
        drawn[top:bottom, left:right] = True
    assert (drawn != (pixels[0] > 127)).float().mean() < 0.03


@pytest.mark.parametrize("kind", ["blobs", "marks"])
@pytest.mark.parametrize("seed", range(10))
def test_a_pasted_objects_box_is_round_the_pixels_that_it_changed(kind, seed):
    paper = Image.new("RGB", (200, 160), (1, 254, 1))
    with seeded(seed):
        canvas = synthetic.Canvas(View(paper, Targets.of(Record("", None, "").checked(paper.size))))
        canvas.scatter(synthetic.blobs() if kind == "blobs" else synthetic.marks(paper), 40, 1, 1.5, 30)
    view = canvas.view()
    change = ImageChops.difference(view.image, paper).convert("L")
    drawn = change.point(lambda value: 255 * (value > change.getextrema()[1] / 5)).getbbox()
    assert len(view.targets.boxes) == 1 and (view.targets.boxes[0] - torch.tensor(drawn)).abs().max() < 6


def test_synthetic_scenes_have_many_boxes_all_inside_the_image():
    records, counts = list(itertools.islice(itertools.cycle(Source(LABELS).records()), 4)), []
    for seed in range(25):
        with seeded(seed):
            _, targets = make_view(records, Augmentation(synthetic=1, colour=1), PROCESSOR)
        boxes = targets.boxes[targets.weights < 1]
        assert ((boxes >= 0) & (boxes <= 1)).all() and (boxes[:, 2:] > boxes[:, :2]).all()
        counts.append(len(boxes))
    assert sum(counts) > 100 and counts.count(0) < 6


def test_a_models_box_is_known_by_its_mark_not_by_its_confidence():
    record = Record("", None, "", [[10, 10, 50, 50]] * 2, model_labelled=[True, False], confidence=[1, 1])
    targets = Targets.of(record.checked((100, 100)))
    assert targets.model_labelled.tolist() == [True, False] and targets.weights.tolist() == pytest.approx([0.7, 1])
    assert targets.boxes[:, 0].tolist() == pytest.approx([8.8, 10])


def test_a_teacher_adds_only_sure_boxes_on_objects_that_have_none():
    given = [make_labels(torch.tensor([[0.1, 0.1, 0.4, 0.4]]), torch.tensor([weight])) for weight in (1.0, 0.0)]
    given.append(make_labels(torch.zeros(0, 4), torch.zeros(0)))
    on_label, new, its_copy, faint = (
        [0.1, 0.1, 0.45, 0.4],
        [0.6, 0.6, 0.9, 0.9],
        [0.6, 0.6, 0.9, 0.85],
        [0.5, 0, 0.7, 0.3],
    )
    found = xyxy_to_cxcywh(torch.tensor([on_label, new, its_copy, faint]))
    labels = completed(given, found.expand(3, 4, 4), torch.tensor([0.9, 0.6, 0.5, 0.3]).expand(3, 4))
    expected = [(torch.cat([given[0]["boxes"], found[1:2]]), [1, 0.5]), (found[1:2], [0.5]), (found[:2], [0.7, 0.5])]
    for label, (boxes, weights) in zip(labels, expected, strict=True):
        taught = label["weights"] > 0
        assert torch.allclose(label["boxes"][taught], boxes) and not label["boxes"][~taught].any()
        assert label["weights"][taught].tolist() == pytest.approx(weights)


@pytest.mark.parametrize("sizes", [[(32, 48)] * 3, [(32, 48), (40, 20), (16, 16)]])
def test_a_packed_batch_gives_the_model_what_the_processor_would(sizes):
    torch.manual_seed(0)
    boxes = [torch.rand(count, 2, 2).sort(1).values.flatten(1) for count in (3, 0, 2)]
    targets = [Targets.nameless(some, torch.arange(len(some)) / 2, False) for some in boxes]
    samples = [Sample("", torch.randint(256, (3, *size)).byte(), own) for size, own in zip(sizes, targets, strict=True)]
    inputs, expected = model_inputs(packed(samples)), pad_batch([normalize(sample.pixels) for sample in samples])
    assert torch.equal(inputs["pixel_values"], expected["pixel_values"])
    assert torch.equal(inputs.get("pixel_mask", torch.ones_like(expected["pixel_mask"])), expected["pixel_mask"])
    for label, own in zip(inputs["labels"], targets, strict=True):
        assert all(torch.equal(value, make_labels(own.boxes, own.weights)[key]) for key, value in label.items())


@pytest.fixture
def yolo_set(tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    shutil.copy(COINS, tmp_path / "set/images/a.jpg")
    (tmp_path / "set/labels/a.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "set/data.yaml").write_text("train: images\nnames: [coin]")
    return tmp_path / "set"


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "labels/a.txt").write_text("0 0.5 0.5 0.4 0.2"),
        lambda folder: shutil.copy(COFFEE, folder / "images/a.jpg"),
        lambda folder: shutil.copy(COFFEE, folder / "images/b.jpg"),
    ],
)
def test_neither_a_run_nor_cached_views_outlive_a_change_of_the_data(change, yolo_set, tiny, tmp_path):
    words = ["--train.0.path", str(yolo_set / "data.yaml"), "--train.0.cached_views=2", "--rates", FROZEN]
    words += ["--cache_dir", str(tmp_path / "cache"), "--validation=null", "--max_steps=1", "--model", "{}"]
    words += ["--model.start_from", str(tiny), "--train.0.teacher", str(tiny)]
    train(smoke(tmp_path / "first", *words))
    os.utime(yolo_set / "images/a.jpg", (1, 1))
    assert build_trainer(smoke(tmp_path / "first", *words))[1].finished
    change(yolo_set)
    with pytest.raises(DataError, match="before it changed"):
        train(smoke(tmp_path / "first", *words))
    build_trainer(smoke(tmp_path / "second", *words))
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_one_process_uses_one_of_several_gpus(tmp_path, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", property(lambda _: 4))
    trainer, _ = build_trainer(smoke(tmp_path))
    assert (trainer.args.n_gpu, trainer.args.train_batch_size) == (1, 2)


def test_a_run_learns_logs_and_loads(tmp_path):
    trainer = train(
        smoke(
            tmp_path,
            "--eval_on_start",
            "--max_steps=100",
            "--save_steps=50",
            "--logging_steps=10",
            "--load_best_model_at_end",
        )
    )
    recalls = [entry["eval_AR100"] for entry in trainer.state.log_history if "eval_AR100" in entry]
    assert recalls[-1] > recalls[0] + 5
    tags = EventAccumulator(str(next(tmp_path.rglob("events.*")).parent)).Reload().Tags()["scalars"]
    assert {"train/loss_cls", "train/enc_loss_iou", "train/loss_router", "eval/AR100"} <= set(tags)
    assert same_weights(tmp_path, tmp_path / f"checkpoint-{trainer.state.best_global_step}")
    assert (
        score_source(Source(LABELS), pipeline("object-proposal", model=tmp_path), Processes())["AR100"]
        == trainer.state.best_metric
    )


@pytest.mark.parametrize(
    "words",
    [
        ["--gradient_accumulation_steps=2", "--activation_checkpointing", "--bf16"],
        ["--train.0.cached_views=6", "--rates", FROZEN, "--sizes=[[96, 128], [112, 80]]", "--model.config.detail"],
        [
            "--model.config.dense=false",
            "--model.config.formulation=release",
            "--model.config.d_model=64",
            "--muon=false",
            "--dataloader_num_workers=2",
        ],
    ],
)
def test_a_run_that_dies_in_a_save_resumes_to_the_same_weights(words, tmp_path, monkeypatch):
    words = [*words, "--cache_dir", str(tmp_path / "cache"), "--validation=null"]
    train(smoke(tmp_path / "whole", *words))
    trainer, _ = build_trainer(smoke(tmp_path / "broken", *words))
    save = trainer._save_rng_state
    monkeypatch.setattr(
        trainer, "_save_rng_state", lambda folder: sys.exit() if folder.endswith("-12") else save(folder)
    )
    with pytest.raises(SystemExit):
        trainer.train()
    assert build_trainer(smoke(tmp_path / "broken", *words))[1].checkpoint.name == "checkpoint-8"
    train(smoke(tmp_path / "broken", *words))
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    assert train(smoke(tmp_path / "broken", *words)).state.global_step == 0
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    with pytest.raises(DataError, match="other settings"):
        build_trainer(smoke(tmp_path / "broken", *words, "--seed=1"))


@pytest.mark.parametrize("words", [[], ["--load_best_model_at_end"]])
def test_a_run_that_stopped_after_its_last_checkpoint_takes_no_more_steps(words, tmp_path):
    words = [*words, "--max_steps=8", "--lr_scheduler_type=constant"]
    train(smoke(tmp_path / "whole", *words))
    shutil.copytree(tmp_path / "whole", tmp_path / "stopped")
    (tmp_path / "stopped/model.safetensors").unlink()
    assert train(smoke(tmp_path / "stopped", *words)).state.global_step == 8
    assert same_weights(tmp_path / "whole", tmp_path / "stopped")


def test_two_processes_survive_a_kill_and_score_as_one(tmp_path):
    command = [*TWO_PROCESSES, "scripts/train.py", SMOKE, "--max_steps=24", "--save_steps=8", "--output_dir"]
    run(*command, tmp_path / "whole")
    with subprocess.Popen(
        [*map(str, command), tmp_path / "killed"],
        start_new_session=True,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as launcher:
        while not (tmp_path / "killed/checkpoint-16").exists() and launcher.poll() is None:
            time.sleep(0.005)
        for process in [*psutil.Process(launcher.pid).children(recursive=True), launcher]:
            os.kill(process.pid, signal.SIGKILL)
    assert not (tmp_path / "killed/model.safetensors").exists()
    run(*command, tmp_path / "killed")
    assert (
        same_weights(tmp_path / "whole", tmp_path / "killed")
        and (tmp_path / "whole/checkpoint-24/rng_state_1.pth").exists()
    )
    proposer = pipeline("object-proposal", model=tmp_path / "whole", device="cpu")
    assert (
        score_source(Source(LABELS), proposer, Processes()).items()
        <= proposer.model.config.training_summary["recall"].items()
    )


@pytest.mark.parametrize("name", ["annotations.json", "deep/a.txt", "boxes.csv"])
def test_unread_annotations_are_not_taught_as_background(name, tmp_path):
    (tmp_path / "deep").mkdir(), (tmp_path / name).touch(), (tmp_path / "a.jpg").touch()
    with pytest.raises(DataError, match=name):
        next(fresh_samples(TrainingSource(tmp_path), PROCESSOR, 0))
    assert next(fresh_samples(TrainingSource(tmp_path, "images"), PROCESSOR, 0))


def test_a_non_finite_loss_names_its_images(tmp_path):
    trainer, _ = build_trainer(smoke(tmp_path))
    trainer.model.embedding.data.fill_(float("nan"))
    with pytest.raises(FloatingPointError, match=r"step 1, on examples/labels\.json: image"):
        trainer.train()


def test_frozen_weights_stay_frozen_after_loading(tiny, tmp_path):
    trainer = train(
        smoke(
            tmp_path,
            "--model",
            "{}",
            "--model.start_from",
            str(tiny),
            "--max_steps=2",
            "--rates",
            r"{'^backbone': 0, '.': 1}",
        )
    )
    before = load_file(tiny / "model.safetensors")
    changed = {
        name.split(".")[0] for name, value in trainer.model.state_dict().items() if not torch.equal(value, before[name])
    }
    assert "decoder" in changed and "backbone" not in changed


@pytest.mark.parametrize("dispatch", [True, False])
def test_a_plain_trainer_on_a_stream_never_loses_boxes_silently(dispatch, tmp_path):
    class Stream(IterableDataset):
        def __iter__(self):
            return itertools.repeat({"annotations": [{"bbox": [5 * number, 5, 9, 9]} for number in range(5)]})

    arguments = TrainingArguments(
        tmp_path,
        max_steps=1,
        per_device_train_batch_size=2,
        remove_unused_columns=False,
        use_cpu=True,
        save_strategy="no",
        accelerator_config={"dispatch_batches": dispatch},
    )
    trainer = Trainer(
        small_model("dense"),
        arguments,
        lambda rows: dict(PROCESSOR([torch.rand(40, 40)] * 2, annotations=rows)),
        Stream(),
    )
    if dispatch:
        with pytest.raises(ValueError, match="dispatch_batches"):
            trainer.train()
    else:
        assert trainer.train().training_loss > 0
