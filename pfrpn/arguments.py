"""The command line's grammar. Nothing heavy may be imported here."""

from argparse import REMAINDER, ArgumentParser, ArgumentTypeError
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)


def score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise ArgumentTypeError("must be from 0 to 1")
    return float(text)


def _model_options(command: ArgumentParser) -> None:
    command.add_argument("--model", help="a PF-RPN folder, Hub id or checkpoint to convert (default: the built-in one)")
    command.add_argument("--device", help="cpu, cuda, cuda:1, mps (default: the best present)")
    command.add_argument("--preset", choices=["fast", "default", "accurate"], help="time against recall")
    command.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], help="default: to suit the device")
    command.add_argument("--backend", choices=["torch", "openvino", "onnxruntime"], default="torch")
    command.add_argument("--batch-size", type=positive, help="default: 1 on a CPU, 8 otherwise")
    command.add_argument("--tile-size", type=positive, metavar="PIXELS", help="run tiles of this size")


def _file_options(command: ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, or folders of them")
    command.add_argument("--top-k", type=positive, metavar="N", help="the most boxes an image (100 for raw proposals)")
    command.add_argument("--threshold", type=score, metavar="T", help="the lowest score to keep")
    command.add_argument(
        "--output", type=Path, metavar="FILE", help=".json (COCO), .jsonl, .csv or .pkl (default: print lines)"
    )
    command.add_argument("--ids", type=Path, metavar="FILE", help="a COCO file: run on its images, and use their ids")
    command.add_argument(
        "--counts", type=Path, metavar="FILE", help="a .csv file with a row an image, a column a class"
    )
    command.add_argument("--draw", type=Path, metavar="DIR", help="save the images with their confident boxes")
    command.add_argument("--yolo", type=Path, metavar="DIR", help="write a YOLO data set")
    command.add_argument("--label-studio", type=Path, metavar="FILE", help="a .json file of pre-annotated tasks")
    command.add_argument("--image-url", metavar="START", help="where Label Studio finds the folder of images")
    command.add_argument("--crops", type=Path, metavar="DIR", help="save each box as an image, by class")
    command.add_argument(
        "--val-share", type=score, metavar="S", help="hold this share of a YOLO set out to validate on"
    )
    _overwrite_option(command)


def _overwrite_option(command: ArgumentParser) -> None:
    command.add_argument("--overwrite", action="store_true", help="replace files that are not as pfrpn wrote them")


def _few_shot_options(command: ArgumentParser) -> None:
    command.add_argument("--method", default="default", help="default, prototypes, paper, or a YAML file of settings")
    command.add_argument("--labelled", type=Path, metavar="FILE", help="more examples: images with all their boxes")
    command.add_argument("--segmenter", metavar="NAME", help="a SAM2 checkpoint")
    command.add_argument("--encoder", metavar="NAME", help="a DINOv2 or DINOv3 checkpoint")
    command.add_argument("--refinement", choices=["diffusion", "none", "nms", "soft-nms", "soft-merge"])
    command.add_argument("--proposals", type=Path, metavar="FILE", help="precomputed boxes, in place of the model's")


def _source_options(command: ArgumentParser) -> None:
    command.add_argument(
        "--set", action="append", default=[], metavar="FIELD=VALUE", help="a field of the source, such as split=val"
    )


def parser() -> ArgumentParser:
    main = ArgumentParser(prog="pfrpn", description="Find objects with no prompt, and name them from a few examples.")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    propose = command("propose", "Find the objects in images")
    _file_options(propose)
    _model_options(propose)

    detect = command("detect", "Find and name objects, from a few example boxes or with a detector")
    detect.add_argument("--support", type=Path, metavar="FILE", help="annotations or a saved support set")
    detect.add_argument("--save-support", type=Path, metavar="FILE", help="keep the encoded examples (.safetensors)")
    detect.add_argument("--masks", action="store_true", help="add run-length masks to the output")
    detect.add_argument("--polygons", action="store_true", help="masks, as polygons in a COCO file")
    detect.add_argument("--review", type=Path, metavar="FILE", help="a .csv file of the images to correct first")
    _source_options(detect)
    _file_options(detect)
    _few_shot_options(detect)
    _model_options(detect)

    adapt = command("adapt", "Train a detector on a few labelled images, in two minutes")
    adapt.add_argument("--support", type=Path, metavar="FILE", help="images with some of their boxes, or a support set")
    adapt.add_argument("--labelled", type=Path, metavar="FILE", help="images with all their boxes")
    adapt.add_argument("--unlabelled", type=Path, metavar="DIR", help="more images, which the examples label")
    adapt.add_argument("--output", type=Path, required=True, metavar="DIR", help="the detector's folder")
    adapt.add_argument("--model", help="the proposer to start from (default: the built-in one)")
    adapt.add_argument("--device", help="cpu, cuda, cuda:1, mps (default: the best present)")
    adapt.set_defaults(backend="torch")
    _overwrite_option(adapt)
    _source_options(adapt)

    train = command("train", "Train from a recipe")
    train.add_argument("recipe", metavar="RECIPE", help="finetune, detector, another built-in name, or a YAML file")
    train.add_argument("overrides", nargs=REMAINDER, metavar="--KEY VALUE", help="such as --output_dir mine")

    evaluate = command("evaluate", "Measure recall or, given examples or a detector, precision")
    evaluate.add_argument("data", metavar="DATA", help="a labelled source, a folder of sets, or a suite's folder")
    evaluate.add_argument("--suite", metavar="NAME", help="cd-fsod, odinw13, pascal-5i, coco-20i, or a YAML file")
    evaluate.add_argument("--support", type=Path, metavar="FILE", help="examples, for few-shot precision")
    evaluate.add_argument("--shots", type=positive, metavar="K", help="use each set's own K-shot examples")
    evaluate.add_argument("--json", action="store_true", help="print JSON in place of a table")
    _source_options(evaluate)
    _few_shot_options(evaluate)
    _model_options(evaluate)

    label = command("pseudo-label", "Write a Parquet source with model-made boxes")
    label.add_argument("source", metavar="SOURCE", help="anything that training reads")
    label.add_argument("--output", type=Path, required=True, metavar="FILE", help="a .parquet file")
    label.add_argument("--method", choices=["objects", "segments"], default="objects")
    label.add_argument("--segmenter", metavar="NAME", help="a SAM2 checkpoint")
    _overwrite_option(label)
    _source_options(label)
    _model_options(label)

    convert = command("convert", "Turn the authors' checkpoint, or Grounding DINO, into a PF-RPN folder")
    convert.add_argument(
        "source", metavar="SOURCE", help="a .pth file, tangqh/PF-RPN, or a Grounding DINO id or folder"
    )
    convert.add_argument("--output", type=Path, required=True, metavar="DIR")

    export = command("export", "Write a model as ONNX")
    export.add_argument("--model", help="default: the built-in one")
    export.add_argument("--output", type=Path, required=True, metavar="FILE", help="an .onnx file")
    export.add_argument("--end-to-end", action="store_true", help="from any image to its boxes, with no other code")
    export.add_argument("--size", type=positive, nargs=2, metavar=("HEIGHT", "WIDTH"), help="the input's size")
    _overwrite_option(export)

    explain = command("explain", "Draw what the embedding resembles at each step, and the chosen queries")
    explain.add_argument("image", type=Path)
    explain.add_argument("--model", help="default: the built-in one")
    explain.add_argument("--output", type=Path, required=True, metavar="FILE", help="a .jpg or .png file")
    _overwrite_option(explain)

    app = command("app", "Label images in a browser")
    app.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="its labels are saved in it as you go")
    app.add_argument("--labels", type=Path, metavar="FILE", help="annotations to start from (default: the folder's)")
    app.add_argument("--host", default="127.0.0.1", help="default: this machine only")
    app.add_argument("--port", type=positive, default=7860)
    _model_options(app)
    return main
