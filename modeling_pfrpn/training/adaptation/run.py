"""`adapt`: a detector from a few labelled images, in a fixed time and with no setting to choose."""

import random
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm
from transformers import PrinterCallback, TrainerCallback

from ...common.processes import Processes
from ...common.written import OutputDirectory
from ...data.records import Annotations, Record
from ...fewshot.pipeline import FewShotPipeline
from ...model.modeling_pfrpn import PFRPNForObjectDetection
from ..augmentation.transforms import Augmentation
from ..classes.detector import collected, describe, precision, with_classes
from ..classes.survey import Survey
from ..classes.verdict import embolden, in_words, measured
from ..recipe import ListedSource, ModelRecipe, Recipe, TrainingSource
from ..run import build_model, trainer_for
from .completion import completed
from .inputs import box_counts, read_labels, read_unlabelled

Progress = Callable[[str, float], None]
"""Is told what is being done, and the share of all that is done. It can stop the work by raising."""

VIEWS = Augmentation(crop=0.8, smallest_crop=0.6, light=0.45, most_stretch=1.6)
COMPLETE_VIEWS, PARTIAL_VIEWS, MOST_VIEWS = 70, 40, 150
STEPS, LAST_SHARE, LEAST_STEPS = 140, 0.3, 12
LEARNING_RATE = 1.2e-3
LEAST_TO_HOLD_OUT, HELD_SHARE, HELD_PASSES = 6, 0.3, 24
SECONDS = 92
"""By then training has ended, which leaves time to fit the classes and to save. A slow machine takes fewer steps."""


@dataclass
class Adapted:
    """The detector, and what there is to say about it."""

    model: PFRPNForObjectDetection
    report: str


class _Pace(TrainerCallback):
    """Reports each step, and hurries the schedule where it would pass the deadline."""

    def __init__(self, deadline: float, on_step: Callable[[float], None]) -> None:
        self.start, self.deadline, self.on_step = time.monotonic(), deadline, on_step

    def on_step_end(self, args: Any, state: Any, control: Any, optimizer: Any, **_: Any) -> None:
        done = state.global_step / state.max_steps
        late = min(
            (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-3), state.global_step / LEAST_STEPS
        )
        if late > done and state.global_step > args.warmup_steps:
            for group in optimizer.param_groups:
                group["lr"] = min(group["lr"], group["initial_lr"] * max(1 - late, 0))
            control.should_training_stop |= late >= 1
        self.on_step(min(max(done, late), 1))


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    with tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}", leave=False, mininterval=1) as bar:

        def show(text: str, share: float) -> None:
            bar.set_description(text, refresh=False)
            bar.update(max(int(100 * share) - bar.n, 0))

        yield show


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def _affordable(survey: Survey, labels: Annotations) -> int:
    """How many images there is time to run the detector on."""
    size_wh = torch.tensor(labels.records[0].size_wh, dtype=torch.float32)
    return max(HELD_PASSES // len(survey.scale.first_passes(size_wh)), 2)


def _held_out(complete: list[Record], others: list[Record], most: int) -> list[Record]:
    """Images to measure on. Each class keeps most of its boxes for fitting."""
    if len(complete) < LEAST_TO_HOLD_OUT:
        return []
    most, totals, held = min(round(HELD_SHARE * len(complete)), most), box_counts(complete + others), list[Record]()
    for record in random.Random(0).sample(complete, len(complete)):
        if len(held) < most and all(2 * n <= totals[name] for name, n in box_counts([*held, record]).items()):
            held.append(record)
    return held


def _source(name: str, records: list[Record], views: float) -> list[TrainingSource]:
    """With as much weight as it has views."""
    listed, views = Annotations(records), max(round(views), min(len(records), 4))
    return [ListedSource(name, weight=views, augmentation=VIEWS, cached_views=views, listed=listed)] * bool(records)


class _Adaptation:
    def __init__(self, start: str | Path | None, device: torch.device, scratch: Path, progress: Progress) -> None:
        self.began, self.device, self.scratch, self.progress = time.monotonic(), device, scratch, progress
        self.start, self.bfloat16 = ModelRecipe(str(start or "default")), _has_fast_bfloat16(device)
        self.model, self.processor = build_model(self.start)
        self.steps = 0
        self.model.config.num_training_queries, self.model.config.num_queries = 100, 300

    def _few_shot(self) -> FewShotPipeline:
        model, processor = build_model(self.start)
        model = model.to(torch.bfloat16 if self.bfloat16 else torch.float32).eval()
        return FewShotPipeline(model, image_processor=processor, device=self.device)

    def _stage(self, text: str, start: float, end: float) -> Callable[[float], None]:
        self.progress(text, start)
        return lambda share: self.progress(text, start + (end - start) * share)

    def _train(self, sources: list[TrainingSource], survey: Survey, share: float, last: bool, span: range) -> Any:
        """`share` of the steps, and of the time that is left unless they are the `last`."""
        settings = {"max_steps": round(STEPS * share), "learning_rate": LEARNING_RATE * min(2 * share, 1)}
        settings |= {"per_device_train_batch_size": 4, "warmup_steps": 5, "adam_beta2": 0.99, "max_grad_norm": 5.0}
        quiet = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
        where = {"output_dir": str(self.scratch / "run"), "use_cpu": self.device.type == "cpu", "bf16": self.bfloat16}
        recipe = Recipe(sources, self.start, classes=True, rates={r"^backbone\.": 0, ".": 1}, muon=True)
        recipe = replace(recipe, cache_dir=str(self.scratch), training=settings | quiet | where)
        middle, views = span.start / 100 + len(span) / 500, iter(range(10**6))
        on_view, total = (
            self._stage("Looking at the images", span.start / 100, middle),
            sum(s.cached_views for s in sources),
        )
        trainer = trainer_for(
            recipe,
            self.model,
            self.processor,
            survey,
            Processes(),
            on_view=lambda: on_view(min(next(views) / total, 1)),
        )
        left = self.began + SECONDS - time.monotonic()
        trainer.remove_callback(PrinterCallback)
        on_step = self._stage("Training", middle, span.stop / 100)
        trainer.add_callback(_Pace(time.monotonic() + left * (1 if last else 0.8 * share), on_step))
        trainer.train()
        self.steps += trainer.state.global_step
        return trainer

    def __call__(self, labels: Annotations, unlabelled: list[Record]) -> PFRPNForObjectDetection:
        complete = [record for record in labels.records if record.complete]
        partial = [record for record in labels.records if not record.complete]
        survey = Survey.of([ListedSource("the labels", listed=labels)], self.model, self.processor)
        held = _held_out(complete, partial, _affordable(survey, labels))
        fitted = [record for record in complete if not any(record is other for other in held)]
        others = completed(partial, unlabelled, fitted, self._few_shot, self._stage("Completing the examples", 0, 0.15))

        views = min(
            max(COMPLETE_VIEWS, 3 * len(complete)), MOST_VIEWS - PARTIAL_VIEWS * bool(others), 14 * len(complete)
        )
        each, rest = views / max(len(complete), 1), COMPLETE_VIEWS + PARTIAL_VIEWS - views
        sources = _source("complete", fitted, each * len(fitted)) + _source("partial", others, max(rest, PARTIAL_VIEWS))
        trainer = self._train(sources, survey, 1 - LAST_SHARE * bool(held), not held, range(15, 65 if held else 90))
        self.progress("Fitting the classes", 0.65 if held else 0.9)
        collection, quality, shift = collected(trainer), None, None
        if held:
            trial = with_classes(self.model, survey, collection.specimens)
            quality, shift = measured(trial, held), trial.classifier.shift
            del trial
            (late,) = _source("held out", held, each * len(held))
            late.weight *= 3
            trainer = self._train([*sources, late], survey, LAST_SHARE, True, range(72, 92))
            self.progress("Fitting the classes", 0.92)
            trainer.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False).eval()
            trainer.train_dataset.sources = trainer.train_dataset.sources[-1:]
            with precision(trainer):
                collection.add(trainer.train_dataset.each_once(MOST_VIEWS))
        detector = with_classes(self.model, survey, collection.specimens)
        if shift is not None:
            detector.classifier.shift.copy_(shift)
        else:
            embolden(
                detector,
                [one for one in fitted + others if one.complete is not False][: _affordable(survey, labels) // 2],
            )
        data = {"completely labelled images": len(complete), "partly labelled images": len(partial)}
        data["unlabelled images"] = len(others) - len(partial)
        detector.config.training_summary |= {"data": data, "settings": {"steps": self.steps, "bf16": self.bfloat16}}
        describe(detector, survey.counts, quality)
        return detector


def adapt(
    support: Any = None,
    labelled: Any = None,
    unlabelled: Any = None,
    output: str | Path | None = None,
    model: str | Path | None = None,
    device: str | torch.device | None = None,
    progress: Progress | None = None,
    overwrite: bool = False,
) -> Adapted:
    """Train a detector of the labels' classes.

    Args:
        support: Images with some of their boxes, in any form that few-shot detection takes.
        labelled: Images with all their boxes, empty ones included, in the same forms.
        unlabelled: A folder or a list of images, which few-shot detection labels.
        output: The folder to save it in. It is replaced only if it is as pfrpn wrote it, or with `overwrite`.
        model: The proposer to start from.
        progress: In place of the progress bar.
    """
    with ExitStack() as held:
        labels = read_labels(support, labelled)
        spare = read_unlabelled(unlabelled, labels.records)
        folder = None if output is None else held.enter_context(OutputDirectory(Path(output), overwrite).claimed())
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="pfrpn-")))
        progress = progress or held.enter_context(_progress_bar())
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        detector = _Adaptation(model, torch.device(device or best), scratch, progress)(labels, spare)
        if folder:
            progress("Saving", 0.98)
            with folder.creating() as draft:
                detector.save_pretrained(draft, repo_id=folder.path.name)
    return Adapted(detector, in_words(detector.config.training_summary))
