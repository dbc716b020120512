"""Transformers' Trainer, made exact on a stream of ragged labels."""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainerControl, TrainingArguments
from transformers.trainer import TRAINING_ARGS_NAME

from ..common.processes import Processes
from ..data.sources import Source
from ..evaluation.scoring import score_source
from ..model.sharing import write_card
from ..proposal.pipeline_pfrpn import ObjectProposalPipeline
from .batches import model_inputs
from .stream import BatchStream
from .teacher import Teacher

WHOLE = "complete"
"""The file that is written last into a checkpoint."""


def whole_checkpoints(folder: Path) -> list[Path]:
    """The checkpoints whose saving finished, oldest first."""
    return sorted(
        (mark.parent for mark in folder.glob(f"checkpoint-*/{WHOLE}")), key=lambda path: int(path.name.split("-")[1])
    )


class OneDeviceArguments(TrainingArguments):
    """One GPU a process. Given several, Trainer would use DataParallel, which splits every label tensor."""

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)


class _MarkWhole(TrainerCallback):
    """Marks a checkpoint once every process has saved its part, and only then removes the older ones."""

    def __init__(self, kept: int | None) -> None:
        self.kept = kept

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        Processes.join().gather(None)
        if args.should_save:
            folder = Path(args.output_dir)
            (folder / f"checkpoint-{state.global_step}" / WHOLE).touch()
            for old in whole_checkpoints(folder)[: -self.kept if self.kept else 0]:
                if old.name != f"checkpoint-{state.best_global_step}":
                    (old / WHOLE).unlink()
                    shutil.rmtree(old)


class ProposalTrainer(Trainer):
    """Takes a `BatchStream` as `train_dataset` and a `Source` as `eval_dataset`."""

    train_dataset: BatchStream
    eval_dataset: Source | None
    control: TrainerControl
    teachers: dict[str, Teacher] = {}
    # In a run that ends with a detector: what is known of the classes, and the model as it began.
    survey: Any = None
    untrained: Any = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        # The stream finds its own place on resuming, and old checkpoints go only once a new one is whole.
        self.args.ignore_data_skip = True
        self.add_callback(_MarkWhole(self.args.save_total_limit))
        self.args.save_total_limit = None

    def get_train_dataloader(self) -> DataLoader[dict[str, Any]]:
        """A plain loader. Accelerate's would slice every label tensor to the batch size."""
        workers = self.args.dataloader_num_workers
        return DataLoader(
            self.train_dataset,
            None,
            num_workers=workers,
            generator=torch.Generator(),
            pin_memory=self.args.device.type == "cuda",
        )

    def _taught_inputs(self, batch: dict[str, Any]) -> dict[str, Any]:
        inputs = model_inputs(batch)
        for name, teacher in self.teachers.items():
            if rows := [row for row, own in enumerate(batch["teachers"]) if own == name]:
                teacher.teach(inputs, rows)
        return inputs

    def compute_loss(self, model: nn.Module, inputs: dict[str, Any], *_: Any, **__: Any) -> Tensor:
        outputs, image_ids = model(**self._taught_inputs(inputs)), inputs["image_ids"]
        if not outputs["loss"].isfinite():
            raise FloatingPointError(
                f"the loss is not finite at step {self.state.global_step + 1}, on {'; '.join(image_ids)}"
            )
        for name, value in outputs["loss_dict"].items():
            self._terms[name].append(value.detach())
        return outputs["loss"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            logs.update({name: round(torch.stack(values).mean().item(), 4) for name, values in self._terms.items()})
            self._terms.clear()
        super().log(logs, start_time)

    def recall(self, source: Source) -> dict[str, Any]:
        """Class-agnostic. Each image is scored once, by one process, and gathered at the end."""
        was_training = self.model.training
        proposer = ObjectProposalPipeline(
            self.model.eval(), image_processor=self.processing_class, device=self.args.device
        )
        recall = score_source(source, proposer, Processes.join(), self.args.per_device_eval_batch_size)
        if was_training:
            self.model.train()
        return recall

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        assert self.eval_dataset is not None
        recall = self.recall(self.eval_dataset)
        measured = {"on": Path(self.eval_dataset.path).name, "step": self.state.global_step, **recall}
        self.model.config.training_summary = {**(self.model.config.training_summary or {}), "recall": measured}
        metrics = {f"eval_{name}": value for name, value in recall.items() if value is not None}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Leave out the pickled arguments, which hold local paths. Pushing is left to the caller."""
        super().save_model(output_dir, True)
        if self.args.should_save:
            Path(output_dir or self.args.output_dir, TRAINING_ARGS_NAME).unlink(missing_ok=True)

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Keep the model's own card, which Trainer would replace when it pushes."""
        if self.is_world_process_zero():
            write_card(self.model.config, Path(self.args.output_dir), self.hub_model_id)
