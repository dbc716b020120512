"""From a recipe to a trained model."""

import copy
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import MultiStepLR
from transformers import TrainingArguments, set_seed

from ..checkpoints.loading import resolve_model
from ..common.errors import DataError
from ..common.processes import Processes
from ..common.written import only_run
from ..model.configuration_pfrpn import PFRPNConfig
from ..model.image_processing_pfrpn import PFRPNImageProcessor
from ..model.modeling_pfrpn import PFRPNForObjectDetection
from ..model.sharing import push
from .classes.detector import fit_detector, without_classes
from .classes.survey import Survey
from .comparison import Comparison
from .feature_cache import FeatureCache
from .length import with_steps
from .optimizer import MuonWithAdamW, freeze, parameter_groups
from .recipe import ModelRecipe, Recipe
from .run_folder import INCIDENTAL, RunFolder
from .sources import TrainingSource
from .stream import BatchStream, Opener, fresh_samples
from .teacher import Teacher
from .trainer import OneDeviceArguments, ProposalTrainer

DEFAULT_ARGUMENTS = {
    "report_to": "tensorboard",
    "logging_steps": 20,
    "hub_strategy": "end",
    "save_total_limit": 1,
    "per_device_eval_batch_size": 1,
    "ddp_find_unused_parameters": True,
}


def build_model(recipe: ModelRecipe) -> tuple[PFRPNForObjectDetection, PFRPNImageProcessor]:
    processor: dict[str, Any] = {}
    if recipe.start_from:
        folder = resolve_model(recipe.start_from)
        config = PFRPNConfig.from_pretrained(folder, **recipe.config)
        config.backbone_config.update({} if recipe.backbone else recipe.backbone_settings)
        model = PFRPNForObjectDetection.from_pretrained(folder, config=config)
        processor = PFRPNImageProcessor.from_pretrained(folder).settings
        if model.config.is_detector:
            model, processor = without_classes(model), processor | {"for_detector": False}
        # The weights will be the user's, and bound by the terms of their data too.
        model.config.license = recipe.config.get("license", PFRPNConfig.license)
        if recipe.backbone:
            model = _with_backbone(model, recipe)
    elif recipe.backbone:
        model = PFRPNForObjectDetection.from_backbone(recipe.backbone, recipe.backbone_settings, **recipe.config)
    else:
        model = PFRPNForObjectDetection(PFRPNConfig(**recipe.config))
    built = PFRPNImageProcessor(**(processor | recipe.processor))
    model.config.preprocessing = built.settings
    return model, built


def _with_backbone(model: PFRPNForObjectDetection, recipe: ModelRecipe) -> PFRPNForObjectDetection:
    """The same encoder and decoder behind another backbone and a new neck."""
    assert recipe.backbone
    settings = {
        key: value
        for key, value in model.config.to_diff_dict().items()
        if key not in ("backbone_config", "stock_backbone")
    }
    other = PFRPNForObjectDetection.from_backbone(recipe.backbone, recipe.backbone_settings, **settings)
    kept = {name: value for name, value in model.state_dict().items() if not name.startswith(("backbone.", "neck."))}
    other.load_state_dict(kept, strict=False)
    return other


def _summary(recipe: Recipe) -> dict[str, Any]:
    """What the model card says. It may be published, so it has no folders and no token."""

    def public(source: TrainingSource) -> dict[str, Any]:
        local = Path(source.path).exists() or source.path.endswith(".parquet")
        name = Path(source.path.partition("?")[0]).name if local else source.path
        return {"source": name, "split": source.split, "fraction": source.fraction, "weight": source.weight}

    settings = {
        key: value
        for key, value in recipe.training.items()
        if not key.startswith(INCIDENTAL) and isinstance(value, int | float)
    }
    return {
        "data": [public(source) for source in recipe.train],
        "settings": settings | {"rates": recipe.rates, "muon": recipe.muon},
    }


def _openers(
    recipe: Recipe,
    sources: list[TrainingSource],
    model: PFRPNForObjectDetection,
    processor: PFRPNImageProcessor,
    arguments: TrainingArguments,
    processes: Processes,
    on_view: Callable[[], None] | None,
) -> list[Opener]:
    """For each input size, what starts a source's samples. Views that are to be cached are made here."""
    # A processor that only fixes the number of pixels trains on squares, because padding would reach the backbone.
    given = recipe.sizes or ([processor.resized_size((1, 1))] if processor.in_whole_cells else [])
    sizes = [{"height": height, "width": width} for height, width in given] or [processor.size]
    processors = [PFRPNImageProcessor(size, processor.antialias) for size in sizes]
    fixed = "height" in sizes[0]
    if not fixed and any(source.augmentation.mosaic for source in sources):
        raise DataError("mosaics need `sizes`, or a processor with a fixed height and width")
    if not any(source.cached_views for source in sources):
        return [
            partial(fresh_samples, processor=sized, seed=arguments.seed + turn) for turn, sized in enumerate(processors)
        ]
    frozen = not any(parameter.requires_grad for parameter in model.backbone.parameters())
    if not (frozen and model.config.dense and fixed and all(source.cached_views for source in sources)):
        raise DataError("cached_views needs a dense model, a frozen backbone, fixed sizes, and a count on every source")
    precision = torch.bfloat16 if arguments.bf16 else torch.float32
    caches = [
        FeatureCache(Path(recipe.cache_dir), model, sized, precision, turn, len(sizes))
        for turn, sized in enumerate(processors)
    ]
    for cache in caches:
        for source in sources:
            cache.fill(source, processes, on_view)
    processes.gather(None)
    return [partial(cache.samples, seed=arguments.seed) for cache in caches]


def _arguments(recipe: Recipe) -> TrainingArguments:
    if "output_dir" not in recipe.training:
        raise DataError("a run needs --output_dir")
    scored = {
        "eval_strategy": "steps",
        "eval_steps": recipe.training.get("save_steps", 500),
        "metric_for_best_model": "AR100",
    }
    unscored = {"eval_strategy": "no", "load_best_model_at_end": False}
    given = DEFAULT_ARGUMENTS | {"use_cpu": not torch.accelerator.is_available()}
    return OneDeviceArguments(
        **(given | scored | recipe.training if recipe.validation else given | recipe.training | unscored)
    )


def build_trainer(recipe: Recipe) -> tuple[ProposalTrainer, RunFolder]:
    """A trainer that is ready to start, and its folder, which knows the checkpoint to resume from."""
    arguments = _arguments(recipe)
    processes = Processes.join()
    recipe = with_steps(recipe, processes.count)
    if arguments.world_size != processes.count:
        raise DataError(f"{processes.count} processes started, but Trainer sees {arguments.world_size}")
    folder = RunFolder(recipe, processes)
    set_seed(arguments.seed)
    model, processor = build_model(recipe.model)
    survey = Survey.of(recipe.train, model, processor) if recipe.classes else None
    steps_done = int(folder.checkpoint.name.split("-")[1]) if folder.checkpoint else 0
    return trainer_for(recipe, model, processor, survey, processes, steps_done), folder


def trainer_for(
    recipe: Recipe,
    model: PFRPNForObjectDetection,
    processor: PFRPNImageProcessor,
    survey: Survey | None,
    processes: Processes,
    steps_done: int = 0,
    on_view: Callable[[], None] | None = None,
) -> ProposalTrainer:
    """With a survey of the classes, the views are at the scale that it chose."""
    arguments = _arguments(recipe)
    # A fine-tuned model still owes what its start was made from.
    credits = (model.config.training_summary or {}).get("credits")
    model.config.training_summary = _summary(recipe) | ({"credits": credits} if credits else {})
    multiples = freeze(model, recipe.rates)
    model.to(arguments.device)
    precision = torch.bfloat16 if arguments.bf16 else torch.float32

    sources = [source for source in recipe.train if source.weight > 0]
    # They are read here, so that the workers share them.
    if empty := [source for source in sources if source.held == []]:
        raise DataError(f"{empty[0].path}: no images to train on")
    if survey:
        recipe, sources = replace(recipe, sizes=recipe.sizes or [survey.view_hw]), list(map(survey.scaled, sources))
    openers = _openers(recipe, sources, model, processor, arguments, processes, on_view)
    stream = BatchStream(
        sources,
        openers,
        arguments.train_batch_size,
        arguments.seed,
        processes.rank,
        processes.count,
        steps_done * arguments.gradient_accumulation_steps,
        arguments.max_steps * arguments.gradient_accumulation_steps,
    )
    groups = parameter_groups(model, multiples, arguments.learning_rate, arguments.weight_decay, recipe.muon)
    optimizer = MuonWithAdamW(
        groups, precision, betas=(arguments.adam_beta1, arguments.adam_beta2), eps=arguments.adam_epsilon, foreach=True
    )
    drops = [round(arguments.max_steps * epoch / arguments.num_train_epochs) for epoch in recipe.rate_drops]
    trainer = ProposalTrainer(
        model=model,
        args=arguments,
        train_dataset=stream,
        eval_dataset=recipe.validation,
        processing_class=processor,
        optimizers=(optimizer, MultiStepLR(optimizer, drops) if drops else None),
    )
    trainer.teachers = {name: Teacher(name, model, precision) for name in {one.teacher for one in sources} if name}
    if survey:
        trainer.survey, trainer.untrained = survey, copy.deepcopy(model, {id(model.backbone): model.backbone}).eval()
    return trainer


def train(recipe: Recipe) -> ProposalTrainer:
    """Run the recipe, or what is left of it, and save the model in its `output_dir`."""
    path, rank = Path(_arguments(recipe).output_dir), Processes.join().rank
    with nullcontext() if rank else only_run(path / ".run.lock", path):
        trainer, folder = build_trainer(recipe)
        if folder.finished:
            print(f"pfrpn: the run in {path} has finished already", file=sys.stderr)
            trainer.model = PFRPNForObjectDetection.from_pretrained(path).to(trainer.args.device)
        else:
            comparison = Comparison(recipe, trainer) if recipe.compare and not recipe.classes else None
            trainer.train(resume_from_checkpoint=folder.checkpoint and str(folder.checkpoint))
            summary = trainer.model.config.training_summary
            if recipe.validation and (trainer.args.load_best_model_at_end or "recall" not in summary):
                trainer.evaluate()
            if not trainer.survey:
                trainer.save_model()
            elif not rank:
                trainer.model = fit_detector(trainer, recipe.validation)
                trainer.model.save_pretrained(path)
            folder.record(finished=True)
            if comparison and (report := comparison.report()) and not rank:
                print(report)
    if trainer.args.push_to_hub and not rank:
        saved = PFRPNForObjectDetection.from_pretrained(path)
        push(saved, trainer.hub_model_id, path, revision=trainer.args.hub_revision)
    return trainer
