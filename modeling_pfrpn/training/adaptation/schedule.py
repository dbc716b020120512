"""The steps of `adapt`: a short recipe, most of which runs without some images, so that they can measure it."""

import random
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback

from ...common.processes import Processes
from ...data.records import Annotations, Record
from ...fewshot.pipeline import FewShotPipeline
from ...model.modeling_pfrpn import PFRPNForObjectDetection
from ...model.parts.kernels import has_fast_bfloat16
from ..augmentation.transforms import Augmentation
from ..classes.detector import collected, describe, with_classes
from ..classes.fitting import trust_in
from ..classes.survey import Survey
from ..classes.verdict import calibrate
from ..recipe import ModelRecipe, Recipe
from ..run import build_model, trainer_for
from ..sources import ListedSource, TrainingSource
from .completion import completed
from .inputs import box_counts

Progress = Callable[[str, float], None]
"""Is told what is being done, and the share of all that is done. It can stop the work by raising."""

VIEWS = Augmentation(crop=0.8, smallest_crop=0.6, light=0.45, most_stretch=1.6)
COMPLETE_VIEWS, PARTIAL_VIEWS, MOST_VIEWS, MOST_AN_IMAGE = 70, 40, 150, 20
STEPS, LAST_SHARE, LEAST_STEPS = 170, 0.3, 12
LEARNING_RATE = 1.2e-3
SETTINGS = {"per_device_train_batch_size": 4, "warmup_steps": 5, "adam_beta2": 0.99, "max_grad_norm": 5.0}
UNRECORDED = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
LEAST_TO_HOLD_OUT, HELD_SHARE, HELD_PASSES = 6, 0.3, 24
BOLDER = 0.8
"""Added to the logits where a verifier has had few complete images, as it then doubts too much in new ones."""
SECONDS, SLOWEST_SHARE = 100, 0.82
"""By then training has ended, which leaves time to fit the classes and to save. A slow machine ends it sooner."""
FULL_PASSES, LEAST_EFFORT = 550, 0.3
"""A machine with time for fewer passes of the backbone draws fewer views in proportion."""
HURRIED = 0.5
"""Added to the logits before they are measured, times the share of the steps that there was no time for."""


class _Pace(TrainerCallback):
    """Reports each step, and hurries the schedule where it would pass the deadline."""

    def __init__(self, seconds: float, least_steps: int, on_step: Callable[[float], None]) -> None:
        self.start, self.seconds, self.least_steps = time.monotonic(), max(seconds, 1e-3), least_steps
        self.on_step = on_step

    def on_step_end(self, args: Any, state: Any, control: Any, optimizer: Any, **_: Any) -> None:
        done = state.global_step / state.max_steps
        late = min((time.monotonic() - self.start) / self.seconds, state.global_step / self.least_steps)
        if late > done and state.global_step > args.warmup_steps:
            for group in optimizer.param_groups:
                group["lr"] = min(group["lr"], group["initial_lr"] * max(1 - late, 0))
            control.should_training_stop |= late >= 1
        self.on_step(min(max(done, late), 1))


@torch.no_grad()
def _effort(model: PFRPNForObjectDetection, view_hw: tuple[int, int]) -> float:
    """The share of the usual work that there is time for. The first pass prepares the backbone, so it is not timed."""
    pixels = torch.zeros(1, 3, *view_hw, device=model.device)
    seconds = min(timeit.repeat(lambda: model.extract_features(pixels)[-1].cpu(), number=1, repeat=3)[1:])
    return min(max(round(SECONDS / seconds / FULL_PASSES, 1), LEAST_EFFORT), 1)


def _affordable(survey: Survey, labels: Annotations, effort: float) -> int:
    """How many images there is time to run the detector on."""
    size_wh = torch.tensor(labels.records[0].size_wh, dtype=torch.float32)
    return max(round(HELD_PASSES * effort) // len(survey.scale.first_passes(size_wh)), 2)


def _held_out(complete: list[Record], others: list[Record], most: int) -> list[Record]:
    """Images to measure on. Each class keeps most of its boxes for fitting."""
    if len(complete) < LEAST_TO_HOLD_OUT:
        return []
    most, totals, held = min(round(HELD_SHARE * len(complete)), most), box_counts(complete + others), list[Record]()
    for record in random.Random(0).sample(complete, len(complete)):
        if len(held) < most and all(2 * n <= totals[name] for name, n in box_counts([*held, record]).items()):
            held.append(record)
    return held


def _view_counts(complete: int, others: int) -> tuple[float, float]:
    """For each completely labelled image, and for all the others together."""
    views = min(max(COMPLETE_VIEWS, 3 * complete), MOST_VIEWS - PARTIAL_VIEWS * bool(others), MOST_AN_IMAGE * complete)
    return views / max(complete, 1), max(COMPLETE_VIEWS + PARTIAL_VIEWS - views, PARTIAL_VIEWS)


def _source(name: str, records: list[Record], views: float) -> list[TrainingSource]:
    """With as much weight as it has views."""
    listed, views = Annotations(records), max(round(views), min(len(records), 4))
    return [ListedSource(name, weight=views, augmentation=VIEWS, cached_views=views, listed=listed)] * bool(records)


class Adaptation:
    def __init__(self, start: str | Path | None, device: torch.device, scratch: Path, progress: Progress) -> None:
        self.began, self.device, self.scratch, self.progress = time.monotonic(), device, scratch, progress
        self.start, self.bfloat16, self.steps = ModelRecipe(str(start or "default")), has_fast_bfloat16(device), 0
        self.model, self.processor = build_model(self.start)
        self.model.config.num_training_queries, self.model.config.num_queries = 100, 200

    def __call__(self, labels: Annotations, unlabelled: list[Record]) -> PFRPNForObjectDetection:
        complete = [record for record in labels.records if record.complete]
        partial = [record for record in labels.records if not record.complete]
        survey = Survey.of([ListedSource("the labels", listed=labels)], self.model, self.processor)
        self.effort = _effort(self.model.to(self.device).eval(), survey.view_hw)
        held = _held_out(complete, partial, _affordable(survey, labels, self.effort))
        fitted = [record for record in complete if not any(record is other for other in held)]
        completing = self._stage("Completing the examples", 0, 0.15)
        others = completed(partial, unlabelled, fitted, self._few_shot, completing, self.effort)

        each, rest = (self.effort * views for views in _view_counts(len(complete), len(others)))
        sources = _source("complete", fitted, each * len(fitted)) + _source("partial", others, rest)
        trainer = self._train(sources, survey, 1 - LAST_SHARE * bool(held), (0.15, 0.65 if held else 0.9))
        collection = collected(trainer)
        detector = with_classes(self.model, survey, collection.specimens)
        detector.classifier.shift += HURRIED * bool(held) * (1 - self.steps / trainer.args.max_steps)
        quality = calibrate(detector, held)
        if held:
            shift, (late,) = detector.classifier.shift, _source("held out", held, each * len(held))
            del detector
            late.weight *= 3
            trainer = self._train([*sources, late], survey, LAST_SHARE, (0.75, 0.93))
            collection.add_views(trainer, slice(-1, None))
            detector = with_classes(self.model, survey, collection.specimens)
            detector.classifier.shift.copy_(shift)
        elif len(complete) < LEAST_TO_HOLD_OUT:
            detector.classifier.shift += BOLDER * trust_in(collection.specimens)

        data = {"completely labelled images": len(complete), "partly labelled images": len(partial)}
        data["unlabelled images"] = len(others) - len(partial)
        detector.config.training_summary |= {"data": data, "settings": {"steps": self.steps, "bf16": self.bfloat16}}
        describe(detector, survey.counts, quality)
        return detector

    def _few_shot(self) -> FewShotPipeline:
        model, processor = build_model(self.start)
        model = model.to(torch.bfloat16 if self.bfloat16 else torch.float32).eval()
        return FewShotPipeline(model, image_processor=processor, device=self.device)

    def _stage(self, text: str, start: float, end: float) -> Callable[[float], None]:
        self.progress(text, start)
        return lambda share: self.progress(text, start + (end - start) * min(share, 1))

    def _train(self, sources: list[TrainingSource], survey: Survey, share: float, span: tuple[float, float]) -> Any:
        """That share of the steps. `span` is their part of the progress bar."""
        settings = {"max_steps": round(STEPS * share), "learning_rate": LEARNING_RATE * min(2 * share, 1)}
        where = {"output_dir": str(self.scratch / "run"), "use_cpu": self.device.type == "cpu", "bf16": self.bfloat16}
        recipe = Recipe(sources, self.start, classes=True, rates={r"^backbone\.": 0, ".": 1}, muon=True)
        recipe = replace(recipe, cache_dir=str(self.scratch), training=SETTINGS | UNRECORDED | settings | where)
        middle = 0.8 * span[0] + 0.2 * span[1]
        looking, views, drawn = self._stage("Looking", span[0], middle), sum(one.weight for one in sources), count()
        trainer = trainer_for(
            recipe, self.model, self.processor, survey, Processes(), on_view=lambda: looking(next(drawn) / views)
        )
        deadline = self.began + SECONDS * (SLOWEST_SHARE + (1 - SLOWEST_SHARE) * self.effort)
        # A first part leaves time for measuring, and for the second.
        left = (deadline - time.monotonic()) * (1 if self.steps or share == 1 else 0.8 * share)
        trainer.remove_callback(PrinterCallback)
        trainer.add_callback(_Pace(left, round(LEAST_STEPS * share), self._stage("Training", middle, span[1])))
        trainer.train()
        self.steps += trainer.state.global_step
        self.progress("Fitting the classes", span[1])
        return trainer
