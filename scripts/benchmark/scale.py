"""python -m scripts.benchmark.scale: every other feature on small and large inputs. Use an idle machine."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from transformers import pipeline

from modeling_pfrpn import Source
from modeling_pfrpn.evaluation.metrics import DetectionPrecision, ProposalRecall

from .contenders import SUPPORT

COINS = SUPPORT.parent / "pictures" / "coins.jpg"


def call(name: str, work: Callable[[], Any], warm_up: bool = True) -> None:
    if warm_up:
        work()
    start = time.perf_counter()
    work()
    print(f"| {name} | {time.perf_counter() - start:.2f} | |", flush=True)


def command(name: str, *words: Any) -> None:
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0, name
    # A child's peak starts at its parent's, so a lower one cannot be seen.
    seen = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    memory = f"{usage.ru_maxrss * 1024 / 1e9:.2f}" if seen else ""
    print(f"| {name} | {time.perf_counter() - start:.2f} | {memory} |", flush=True)


def commands(folder: Path) -> None:
    command("`pfrpn --help`", "-m", "pfrpn", "--help")
    command("Importing torch and `transformers.pipeline`", "-c", "from transformers import pipeline")
    command("`propose`, 1 file", "-m", "pfrpn", "propose", COINS)
    command(
        "`detect --masks`, 24 megapixels",
        "-m",
        "pfrpn",
        "detect",
        folder / "large.jpg",
        "--support",
        SUPPORT,
        "--masks",
    )
    example = {"image": str(folder / "crowd.png"), "bbox": [132, 29, 47, 46]}
    (folder / "crowd.json").write_text(json.dumps({"coin": [example]}))
    words = ["detect", example["image"], "--support", folder / "crowd.json"]
    command("`detect`, 1,008 objects", "-m", "pfrpn", *words)
    command("`detect --masks`, 1,008 objects", "-m", "pfrpn", *words, "--masks")
    command("`detect`, 4,992 objects in 24 megapixels", "-m", "pfrpn", "detect", folder / "field.jpg", *words[2:])


def folders(folder: Path) -> None:
    """Photographs of many shapes through `detect` with every output but masks."""
    sources = [Image.open(file) for file in sorted(COINS.parent.iterdir())]
    for count in (100, 1000):
        (many := folder / str(count)).mkdir()
        for number in range(count):
            image = sources[number % len(sources)]
            image.crop((number % 23, number % 37, *image.size)).save(many / f"{number}.jpg")
        names = {"output": "a.json", "counts": "b.csv", "review": "c.csv", "label-studio": "d.json"}
        names |= {name: name for name in ("draw", "yolo", "crops")}
        outputs = [f"--{option}={folder / f'out{count}' / name}" for option, name in names.items()]
        command(
            f"`detect`, all outputs, {count:,} files", "-m", "pfrpn", "detect", many, "--support", SUPPORT, *outputs
        )


def classes(folder: Path) -> None:
    """Ten examples a class, each class's in an image of its own."""
    detector, photograph = pipeline("few-shot-object-detection"), Image.open(COINS)
    boxes = next(Source(str(SUPPORT.with_name("labels.json"))).records()).checked().boxes[:10]
    for count in (10, 100):
        tints = np.random.default_rng(0).uniform(0.3, 1, (count, 3))
        images = [Image.fromarray((np.asarray(photograph.convert("RGB")) * tint).astype(np.uint8)) for tint in tints]
        examples = [{"image": image, "boxes": boxes, "labels": [name] * 10} for name, image in enumerate(images)]
        call(f"Encoding {count} classes of 10 examples", partial(setattr, detector, "support", examples), False)
        call(f"An image with {count} classes", partial(detector, images[0]))


def pipelines(folder: Path) -> None:
    proposer, detector = pipeline("object-proposal"), pipeline("few-shot-object-detection", support=SUPPORT)
    call("Propose, 64-pixel icon", lambda: proposer(folder / "icon.png"))
    call("Propose, 24 megapixels", lambda: proposer(folder / "large.jpg"))
    call("Propose, 24 megapixels, tiles of 1,024", lambda: proposer(folder / "large.jpg", tile_size=1024), False)
    for top_k in (100, 900):
        call(f"Propose, {top_k} boxes", partial(proposer, COINS, top_k=top_k))
    call("Detect, 24 megapixels", lambda: detector(folder / "large.jpg"))


def annotations(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def boxes(count: int) -> list[list[float]]:
        start = rng.uniform(0, 400, (count, 2))
        return np.hstack([start, start + rng.uniform(10, 200, (count, 2))]).tolist()

    references = [
        {"boxes": boxes(7), "labels": ["a"] * 7, "crowd": [False] * 7, "areas": [5e3] * 7} for _ in range(5000)
    ]
    for metric, count in ((ProposalRecall(), 900), (DetectionPrecision(), 100)):
        found = [
            {"boxes": boxes(count), "scores": rng.random(count).tolist(), "labels": ["a"] * count} for _ in range(50)
        ] * 100
        call(
            f"`{type(metric).__name__}`, 5,000 images of {count} boxes",
            partial(metric.compute, predictions=found, references=references),
            False,
        )
    coco = {
        "images": [{"id": n, "file_name": "icon.png", "width": 64, "height": 64} for n in range(100_000)],
        "annotations": [
            {"id": n, "image_id": n // 7, "category_id": 1, "bbox": [1, 2, 30, 40]} for n in range(700_000)
        ],
    }
    (folder / "big.json").write_text(json.dumps(coco))
    del coco
    call(
        "Reading a COCO file of 100,000 images and 700,000 boxes",
        lambda: list(Source(str(folder / "big.json")).records()),
        False,
    )


def main(parts: list[str]) -> None:
    print("| What | Seconds | Peak GB |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder, photograph = Path(name), Image.open(SUPPORT.parent / "pictures" / "coffee.jpg")
        photograph.resize((64, 64)).save(folder / "icon.png")
        photograph.resize((6000, 4000)).save(folder / "large.jpg", quality=95)
        Image.fromarray(np.tile(np.asarray(Image.open(COINS)), (7, 6, 1))).save(folder / "crowd.png")
        Image.fromarray(np.tile(np.asarray(Image.open(COINS)), (13, 16, 1))).save(folder / "field.jpg")
        for part in (commands, folders, classes, pipelines, annotations):
            if not parts or part.__name__ in parts:
                part(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
