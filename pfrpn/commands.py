"""One function a command. Each returns how many images could not be read."""

import json
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from modeling_pfrpn import DetectorPipeline, FewShotPipeline, ObjectProposalPipeline, confident
from modeling_pfrpn.boxes.detections import CONFIDENT, LOWEST_SCORE
from modeling_pfrpn.common.digests import file_state
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.common.processes import Processes
from modeling_pfrpn.common.written import OutputFile
from modeling_pfrpn.data.sources import describe_source
from modeling_pfrpn.fewshot.examples import Examples, is_saved_set, read_examples, read_support
from modeling_pfrpn.fewshot.method import Method
from modeling_pfrpn.fewshot.segmenter import DEFAULT_SEGMENTER, Segmenter
from modeling_pfrpn.fewshot.support import checked_name
from modeling_pfrpn.labelling.destinations import Destinations, refuse_as_input
from modeling_pfrpn.labelling.folder_job import Finder, label_files, list_inputs
from modeling_pfrpn.labelling.image_ids import image_ids
from modeling_pfrpn.labelling.review import Review
from modeling_pfrpn.model.image_processing_pfrpn import RAW_PROPOSALS

from .models import batch_size, detector_classes, device, load_few_shot, load_model, load_pipeline, result_settings


def _destinations(arguments: Namespace, **more: Any) -> Destinations:
    names = ("yolo", "crops", "counts", "label_studio", "image_url", "overwrite", "val_share")
    same = {name: getattr(arguments, name) for name in names}
    return Destinations(table=arguments.output, drawings=arguments.draw, **same, **more)


def _inputs(arguments: Namespace, destinations: Destinations, *files: Path) -> tuple[Path, dict[str, Path]]:
    """The images, once the destinations are known to suit them and to be none of the other `files` that are read."""
    root, images = list_inputs(arguments.paths)
    destinations.ids = arguments.ids and image_ids(arguments.ids, images)
    destinations.check([*files, arguments.ids, *images.values()])
    return root, {name: images[name] for name in destinations.ids} if arguments.ids else images


def _refuse_unused(arguments: Namespace, names: tuple[str, ...], reason: str) -> None:
    """An option that would change nothing is a mistake, and its result would be taken for something else."""
    for name in names:
        if getattr(arguments, name) not in (None, "default", []):
            raise DataError(f"--{name.replace('_', '-')} has no effect {reason}")


def propose(arguments: Namespace) -> int:
    given, top_k = arguments.threshold, arguments.top_k
    # Labels, crops and counts carry no score, so by default they hold only what a drawing would show.
    only_confident = given is None and bool(
        arguments.yolo or arguments.crops or arguments.counts or arguments.label_studio
    )
    # A drawing shows every confident box, also where the table beside it stops at a hundred.
    draws_more = bool(arguments.draw) and not (given or top_k or only_confident)
    options = {"top_k": top_k, "threshold": CONFIDENT if only_confident else given}
    options["all_from"] = CONFIDENT if draws_more else None
    destinations = _destinations(arguments, drawn_from=given or CONFIDENT, listed=RAW_PROPOSALS if draws_more else None)
    root, images = _inputs(arguments, destinations)

    def load() -> Finder:
        proposer = load_pipeline(ObjectProposalPipeline, arguments, batch_size=batch_size(arguments), **options)
        find = (lambda batch: list(map(confident, proposer(batch)))) if only_confident else proposer
        settings = result_settings(arguments, proposer, only_confident=only_confident, **options)
        return Finder(find, settings, proposer.usual_side, batch_size(arguments))

    return label_files(root, images, destinations, load)


def _examples(arguments: Namespace) -> tuple[Any, Examples | None, list[Path]]:
    """The support, the labelled images, and their files. `--set` is for the support, if there is one."""
    examples, labelled, fields, files = arguments.support, None, arguments.set, []
    if examples is None and arguments.labelled is None:
        raise DataError(
            "give examples with --support, --labelled or both"
            + ", or a detector with --model" * (arguments.command == "detect")
        )
    if is_saved_set(examples):
        files.append(examples)
    elif examples:
        examples, fields = read_examples(describe_source(examples, fields)), []
        files += examples.files
    if arguments.labelled:
        labelled = read_examples(describe_source(arguments.labelled, fields), complete=True)
        files += labelled.files
    elif fields:
        raise DataError("--set has no effect on a saved support set")
    return examples, labelled, files


def _refuse_few_shot_options(arguments: Namespace, *more: str) -> None:
    names = ("support", "labelled", "method", "encoder", "refinement", "proposals", *more)
    _refuse_unused(arguments, names, "with a detector, which has classes of its own")


def detect(arguments: Namespace) -> int:
    arguments.masks |= arguments.polygons
    if class_ids := detector_classes(arguments.model):
        _refuse_few_shot_options(arguments, "save_support", "set")
        examples, files, usual = None, list[Path](), CONFIDENT
    else:
        *given, files = _examples(arguments)
        if not (examples := read_support(*given)).classes:
            raise DataError(f"{arguments.support or arguments.labelled}: no example boxes")
        class_ids, usual = examples.class_ids, Method.threshold
    files += [arguments.proposals] if arguments.proposals else []
    drawn_from = usual if arguments.threshold == 0 else None
    destinations = _destinations(
        arguments,
        class_ids=class_ids,
        named=True,
        drawn_from=drawn_from,
        masks=arguments.masks,
        polygons=arguments.polygons,
        review=arguments.review,
    )
    root, images = _inputs(arguments, destinations, *files)
    with ExitStack() as held:
        saved = None
        if arguments.save_support and Processes.join().rank == 0:
            refuse_as_input(checked_name(arguments.save_support), files)
            saved = held.enter_context(OutputFile(arguments.save_support, arguments.overwrite).claimed())

        def load() -> Finder:
            if examples is None:
                detector = load_pipeline(DetectorPipeline, arguments, segmenter=arguments.segmenter)
                method = arguments.segmenter
            else:
                detector = load_few_shot(arguments, arguments.proposals)
                detector.support, method = examples, asdict(detector.method)
            if saved:
                with saved.creating() as draft:
                    draft.write_bytes(detector.support.to_bytes())
            options = {"top_k": arguments.top_k, "threshold": arguments.threshold, "masks": arguments.masks and "rle"}
            inputs = [arguments.set, arguments.review is None, *map(file_state, files)]
            settings = result_settings(arguments, detector, method=method, inputs=inputs, **options)
            find, review = partial(detector, batch_size=batch_size(arguments), **options), None
            if arguments.review:
                threshold = detector.default_threshold if arguments.threshold is None else arguments.threshold
                find = partial(find, threshold=min(threshold, LOWEST_SCORE), top_k=None)
                review = Review(threshold, arguments.top_k)
            return Finder(find, settings, detector.usual_side, batch_size(arguments), review)

        return label_files(root, images, destinations, load)


def adapt(arguments: Namespace) -> int:
    from modeling_pfrpn.training.adaptation import run

    support, labelled, _ = _examples(arguments)
    options: dict[str, Any] = {"model": arguments.model, "device": device(arguments), "overwrite": arguments.overwrite}
    print(run.adapt(support, labelled, arguments.unlabelled, arguments.output, **options).report)
    return 0


def train(arguments: Namespace) -> int:
    from modeling_pfrpn.training import recipe, run

    run.train(recipe.load_recipe(arguments.recipe, arguments.overrides))
    return 0


def evaluate(arguments: Namespace) -> int:
    from modeling_pfrpn.evaluation.benchmarks import Suite
    from modeling_pfrpn.evaluation.report import as_table
    from modeling_pfrpn.evaluation.sets import find_sets, score_sets, with_paper

    data, suite = describe_source(arguments.data, arguments.set), arguments.suite and Suite.read(arguments.suite)
    sets, pipeline = find_sets(data, suite, arguments.shots, arguments.support), None
    if not arguments.proposals and detector_classes(arguments.model):
        _refuse_few_shot_options(arguments, "shots", "segmenter")
        pipeline = load_pipeline(DetectorPipeline, arguments)
    elif arguments.support or arguments.shots or arguments.labelled:
        pipeline = load_few_shot(arguments)
    else:
        _refuse_unused(arguments, ("method", "segmenter", "encoder", "refinement"), "without --support or --shots")
        if arguments.proposals:
            _refuse_unused(arguments, ("model", "tile_size", "preset"), "on the boxes of --proposals")
        else:
            pipeline = load_pipeline(ObjectProposalPipeline, arguments)
    processes = Processes.join()
    scores = score_sets(sets, pipeline, processes, batch_size(arguments), arguments.proposals, arguments.labelled)
    if suite and not (arguments.support or arguments.labelled or isinstance(pipeline, DetectorPipeline)):
        scores = with_paper(scores, suite, arguments.shots or 0)
    if processes.rank == 0:
        print(json.dumps(scores, indent=2) if arguments.json else as_table(scores))
    return 0


def pseudo_label(arguments: Namespace) -> int:
    from modeling_pfrpn.labelling import pseudo_labels
    from modeling_pfrpn.labelling.objects import confident_objects
    from modeling_pfrpn.labelling.segments import segment_everything

    if arguments.method == "segments":
        _refuse_unused(arguments, ("model", "tile_size", "preset"), "with --method segments")

    def load() -> pseudo_labels.Labeller:
        name, dtype = arguments.segmenter or DEFAULT_SEGMENTER, getattr(torch, arguments.dtype or "float32")
        segmenter = Segmenter.from_pretrained(name, device=device(arguments), dtype=dtype)
        settings = {"method": arguments.method, "segmenter": name, "dtype": arguments.dtype}
        if arguments.method == "segments":
            return pseudo_labels.Labeller(
                segmenter, lambda _, encoded: segment_everything(segmenter, encoded), settings
            )
        proposer = load_pipeline(ObjectProposalPipeline, arguments)
        method = partial(confident_objects, proposer, segmenter)
        return pseudo_labels.Labeller(segmenter, method, settings | result_settings(arguments, proposer))

    source = describe_source(arguments.source, arguments.set)
    return pseudo_labels.pseudo_label(source, OutputFile(arguments.output, arguments.overwrite), load)


def convert(arguments: Namespace) -> int:
    from modeling_pfrpn.checkpoints import conversion

    conversion.convert(arguments.source, arguments.output)
    return 0


def export(arguments: Namespace) -> int:
    from modeling_pfrpn.proposal.backends import OUTPUTS, Inference, export_onnx

    if arguments.output.suffix != ".onnx":
        raise DataError(f"{arguments.output}: the output's name must end in .onnx")
    with OutputFile(arguments.output, arguments.overwrite).claimed() as output, output.creating() as draft:
        model, processor = load_model(arguments.model)
        if arguments.end_to_end or model.config.is_detector:
            from modeling_pfrpn.detection.end_to_end import export_end_to_end

            _refuse_unused(arguments, ("size",), "on a file that takes any image")
            export_end_to_end(model, processor, draft)
            return 0
        names = OUTPUTS if model.config.detail else OUTPUTS[:-1]
        usual = None if processor.in_whole_cells else processor.resized_size((1067, 800))
        export_onnx(Inference(model), draft, tuple(arguments.size) if arguments.size else usual, output_names=names)
    return 0


def explain(arguments: Namespace) -> int:
    from modeling_pfrpn.proposal.mechanism import draw_mechanism

    if (kind := Image.registered_extensions().get(arguments.output.suffix.lower())) is None:
        raise DataError(f"{arguments.output}: the output's name must end in .jpg or .png")
    refuse_as_input(arguments.output, [arguments.image])
    with OutputFile(arguments.output, arguments.overwrite).claimed() as output, output.creating() as draft:
        draw_mechanism(*load_model(arguments.model), arguments.image).save(draft, kind)
    return 0


def app(arguments: Namespace) -> int:
    from modeling_pfrpn.app.page import launch

    if arguments.folder is None:
        _refuse_unused(arguments, ("labels",), "without a folder")
    few_shot = load_pipeline(FewShotPipeline, arguments)
    page = launch(few_shot, arguments.host, arguments.port, arguments.folder, arguments.labels)
    print(f"Open {page.local_url}", file=sys.stderr)
    page.block_thread()
    return 0
