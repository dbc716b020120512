"""One function a command. Each returns how many images could not be read."""

import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from safetensors import SafetensorError
from transformers.utils import logging

from modeling_pfrpn import (
    FewShotPipeline,
    ObjectProposalPipeline,
    PFRPNForObjectDetection,
    PFRPNImageProcessor,
    resolve_model,
)
from modeling_pfrpn.checkpoints.loading import model_state
from modeling_pfrpn.common.digests import file_state
from modeling_pfrpn.common.errors import DataError
from modeling_pfrpn.common.files import atomic
from modeling_pfrpn.common.processes import Processes
from modeling_pfrpn.data.sources import Source, describe_source
from modeling_pfrpn.fewshot.method import load_method
from modeling_pfrpn.fewshot.segmenter import DEFAULT_SEGMENTER, Segmenter
from modeling_pfrpn.fewshot.support import support_files
from modeling_pfrpn.labelling.folder_job import Destinations, label_files, list_inputs
from modeling_pfrpn.labelling.outputs.drawing import CONFIDENT, confident
from modeling_pfrpn.labelling.outputs.folders import Crops, Drawings, OutputFolder, YoloFolder

logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))


def _device(arguments: Namespace) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if arguments.device is None:
        if accelerator is None or arguments.backend != "torch":
            return torch.device("cpu")
        return torch.device(accelerator.type, int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count())
    if arguments.device.partition(":")[0] not in ("cpu", accelerator and accelerator.type):
        raise DataError(f"there is no device '{arguments.device}' here")
    return torch.device(arguments.device)


def _batch_size(arguments: Namespace) -> int:
    return arguments.batch_size or (1 if _device(arguments).type == "cpu" else 8)


def _load(name: str | None, dtype: str = "float32") -> tuple[PFRPNForObjectDetection, PFRPNImageProcessor]:
    folder = resolve_model(name)
    try:
        model = PFRPNForObjectDetection.from_pretrained(folder, dtype=getattr(torch, dtype))
    except SafetensorError as error:
        raise DataError(f"{folder}: the weights are damaged: {error}") from error
    return model, PFRPNImageProcessor.from_pretrained(folder)


def _pipeline(kind: Any, arguments: Namespace, **options: Any) -> Any:
    model, processor = _load(arguments.model, arguments.dtype)
    return kind(
        model,
        image_processor=processor,
        device=_device(arguments),
        backend=arguments.backend,
        tile_size=arguments.tile_size,
        **options,
    )


def _detector(arguments: Namespace) -> FewShotPipeline:
    method = load_method(
        arguments.method, segmenter=arguments.segmenter, encoder=arguments.encoder, refinement=arguments.refinement
    )
    return _pipeline(FewShotPipeline, arguments, method=method, proposals=arguments.proposals)


def _settings(arguments: Namespace, pipeline: Any, **more: Any) -> dict[str, Any]:
    """Everything that an image's result depends on."""
    options = {
        key: getattr(arguments, key, None) for key in ("command", "top_k", "tile_size", "dtype", "backend", "masks")
    }
    return (
        options
        | more
        | {
            "version": version("pfrpn"),
            "model": model_state(pipeline.model),
            "processor": pipeline.image_processor.settings,
        }
    )


def _destinations(arguments: Namespace, classes: list[str], drawings: tuple[list[str], float | None]) -> Destinations:
    folders: list[OutputFolder] = [
        kind(root, classes) for kind, root in ((YoloFolder, arguments.yolo), (Crops, arguments.crops)) if root
    ]
    return Destinations(arguments.output, folders + ([Drawings(arguments.draw, *drawings)] if arguments.draw else []))


def propose(arguments: Namespace) -> int:
    given = arguments.threshold
    destinations = _destinations(arguments, ["object"], ([], given or CONFIDENT))
    root, records = list_inputs(arguments.paths, destinations)
    destinations.check(record.image for record in records)
    proposer = _pipeline(ObjectProposalPipeline, arguments, top_k=arguments.top_k, threshold=given)
    # Labels and crops carry no score, so by default they hold only what a drawing would show.
    only_confident = given is None and bool(arguments.yolo or arguments.crops)

    def find(images: list[Any]) -> list[Any]:
        return [confident(found) if only_confident else found for found in proposer(images, batch_size=len(images))]

    settings = _settings(arguments, proposer, threshold=given, only_confident=only_confident)
    needed_side = proposer.needed_side(tile_size=arguments.tile_size)
    return label_files(root, records, find, ["object"], destinations, settings, needed_side, _batch_size(arguments))


def detect(arguments: Namespace) -> int:
    examples = support_files(arguments.support)
    Destinations(arguments.output).check([*examples, *arguments.paths, arguments.proposals])
    list_inputs(arguments.paths, Destinations())
    detector = _detector(arguments)
    support = detector.support = detector.encode_support(arguments.support)
    if arguments.save_support and Processes.join().rank == 0:
        support.save(arguments.save_support)
    destinations = _destinations(
        arguments, support.classes, (support.classes, None if arguments.threshold != 0 else detector.method.threshold)
    )
    root, records = list_inputs(arguments.paths, destinations)
    options = {"top_k": arguments.top_k, "threshold": arguments.threshold, "masks": arguments.masks and "rle"}
    inputs = [file_state(path) for path in (*examples, arguments.proposals) if path]
    settings = _settings(arguments, detector, method=asdict(detector.method), inputs=inputs, **options)
    find = partial(detector, batch_size=_batch_size(arguments), **options)
    needed_side = detector.needed_side(tile_size=arguments.tile_size)
    return label_files(
        root, records, find, support.classes, destinations, settings, needed_side, _batch_size(arguments)
    )


def evaluate(arguments: Namespace) -> int:
    from modeling_pfrpn.evaluation.report import as_table
    from modeling_pfrpn.evaluation.sets import find_sets, score_sets

    sets = find_sets(
        describe_source(arguments.data, arguments.set), arguments.suite, arguments.shots, arguments.support
    )
    few_shot = arguments.support or arguments.shots
    pipeline = _detector(arguments) if few_shot else _pipeline(ObjectProposalPipeline, arguments)
    processes = Processes.join()
    scores = score_sets(sets, pipeline, processes, _batch_size(arguments))
    if processes.rank == 0:
        print(json.dumps(scores, indent=2) if arguments.json else as_table(scores))
    return 0


def pseudo_label(arguments: Namespace) -> int:
    from modeling_pfrpn.labelling import pseudo_labels
    from modeling_pfrpn.labelling.objects import confident_objects
    from modeling_pfrpn.labelling.segments import segment_everything

    source: Source = describe_source(arguments.source, arguments.set)
    name = arguments.segmenter or DEFAULT_SEGMENTER
    segmenter = Segmenter.from_pretrained(name, device=_device(arguments), dtype=getattr(torch, arguments.dtype))
    labeller = {"method": arguments.method, "segmenter": name, "dtype": arguments.dtype}
    if arguments.method == "segments":
        return pseudo_labels.pseudo_label(
            source, arguments.output, segmenter, lambda _, encoded: segment_everything(segmenter, encoded), labeller
        )
    proposer = _pipeline(ObjectProposalPipeline, arguments)
    method = partial(confident_objects, proposer, segmenter)
    return pseudo_labels.pseudo_label(
        source, arguments.output, segmenter, method, labeller | _settings(arguments, proposer)
    )


def convert(arguments: Namespace) -> int:
    from modeling_pfrpn.checkpoints import checkpoints

    checkpoints.convert(arguments.source, arguments.output)
    return 0


def export(arguments: Namespace) -> int:
    from modeling_pfrpn.proposal.backends import OUTPUTS, Inference, export_onnx

    if arguments.output.suffix != ".onnx":
        raise DataError(f"{arguments.output}: the output's name must end in .onnx")
    model, processor = _load(arguments.model)
    with atomic(arguments.output) as draft:
        export_onnx(Inference(model), draft, tuple(arguments.size or processor.resized_size((1067, 800))), OUTPUTS)
    return 0


def explain(arguments: Namespace) -> int:
    from modeling_pfrpn.proposal.mechanism import draw_mechanism

    if arguments.output.exists():
        raise DataError(f"{arguments.output} exists; choose another name")
    draw_mechanism(*_load(arguments.model), arguments.image).save(arguments.output)
    return 0


def app(arguments: Namespace) -> int:
    from modeling_pfrpn.app.page import launch

    page = launch(_pipeline(FewShotPipeline, arguments), arguments.host, arguments.port)
    print(f"Open {page.local_url}", file=sys.stderr)
    page.block_thread()
    return 0
