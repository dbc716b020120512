"""python -m scripts.benchmark.scale: every other feature on small and large inputs. Use an idle machine."""

import json
import os
import resource
import shutil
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
    for count in (10, 100, 1000):
        (many := folder / str(count)).mkdir()
        for number in range(count):
            shutil.copy(COINS, many / f"{number}.jpg")
        words = ["propose", many, "--backend", "openvino", "--output", folder / f"{count}.json"]
        command(f"`propose --backend openvino`, {count:,} files", "-m", "pfrpn", *words)


def pipelines(folder: Path) -> None:
    proposer, detector = pipeline("object-proposal"), pipeline("few-shot-object-detection", support=SUPPORT)
    call("Propose, 64-pixel icon", lambda: proposer(folder / "icon.png"))
    call("Propose, 24 megapixels", lambda: proposer(folder / "large.jpg"))
    call("Propose, 24 megapixels, tiles of 1,024", lambda: proposer(folder / "large.jpg", tile_size=1024), False)
    for top_k in (100, 900):
        call(f"Propose, {top_k} boxes", partial(proposer, COINS, top_k=top_k))
    call("Detect, 24 megapixels", lambda: detector(folder / "large.jpg"))
    for count in (1, 100):
        example = {
            "image": COINS,
            "boxes": [[3 * n, 30, 3 * n + 70, 130] for n in range(count)],
            "labels": list(range(count)),
        }
        detector.support = detector.encode_support(example)
        call(f"Detect, {count} classes", lambda: detector(COINS))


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
        for part in (commands, pipelines, annotations):
            if not parts or part.__name__ in parts:
                part(folder)


if __name__ == "__main__":
    main(sys.argv[1:])
