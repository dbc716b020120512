"""python -m scripts.scorer.train DATA OLDER_PROPOSER WORK: train the few-shot scorer that the package ships.

DATA holds `coco`, `voc` and `varied`. Tiles and episodes are kept in WORK, so a stopped run carries on.
"""

import os
import random
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from multiprocessing import get_context
from pathlib import Path

import torch
from safetensors.torch import save_file

from modeling_pfrpn.common.files import atomic
from modeling_pfrpn.data.records import Record
from modeling_pfrpn.fewshot.learned.evidence import Evidence
from modeling_pfrpn.fewshot.learned.scorer import WEIGHTS
from modeling_pfrpn.model.parts.kernels import fast_kernels

from .episodes import Query, episode, view_of
from .fitting import fit_scorer
from .tiles import PHOTOGRAPHS, Tiler, training_sets

TASKS = {"voc": 130, "coco": 50, "coco-b": 110}
VARIED_TASKS, DRAWN_TASKS = 14, 5


def prepare(name: str, records: Callable[[], Iterable[Record]], zoom: float, older: Path, work: Path) -> None:
    torch.set_num_threads(1)
    tiles_file, episodes_file = work / "tiles" / f"{name}.pt", work / "episodes" / f"{name}.pt"
    if not tiles_file.exists():
        with atomic(tiles_file) as draft:
            torch.save(list(Tiler(older)(records(), zoom)), draft)
    if episodes_file.exists():
        return
    tiles, rng, photographs = torch.load(tiles_file, mmap=True), random.Random(name), name in PHOTOGRAPHS
    views = [[view_of(tile, proposer) for tile in tiles] for proposer in ("new", "old")]
    with torch.no_grad(), fast_kernels(torch.zeros(0)), atomic(episodes_file) as draft:
        tasks = range(TASKS.get(name, DRAWN_TASKS if name.startswith("drawn") else VARIED_TASKS))
        queries = (episode(tiles, views[task % 2], task, 12 if photographs else 8, photographs, rng) for task in tasks)
        torch.save([astuple(query) for part in queries for query in part], draft)
    print(name, flush=True)


def load_episodes(work: Path) -> dict[str, list[Query]]:
    files = sorted((work / "episodes").glob("*.pt"))
    return {file.stem: [Query(Evidence(*first), *rest) for first, *rest in torch.load(file)] for file in files}


def main(data: Path, older: Path, work: Path) -> None:
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn")) as pool:
        for job in [pool.submit(prepare, *entry, older, work) for entry in training_sets(data)]:
            job.result()
    torch.manual_seed(0)
    scorer = fit_scorer([query for queries in load_episodes(work).values() for query in queries])
    with atomic(WEIGHTS) as draft:
        save_file(scorer.state_dict(), draft)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
