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
from modeling_pfrpn.fewshot.learned.background import clutter
from modeling_pfrpn.fewshot.learned.evidence import Evidence
from modeling_pfrpn.fewshot.learned.scorer import WEIGHTS
from modeling_pfrpn.model.parts.kernels import fast_kernels

from .episodes import Episodes, Query
from .fitting import fit_scorer
from .tiles import PHOTOGRAPHS, Tile, Tiler, training_sets

TASKS = {"voc": 130, "coco": 50, "coco-b": 110}
VARIED_TASKS, DRAWN_TASKS = 14, 5


def make_tiles(name: str, records: Callable[[], Iterable[Record]], zoom: float, older: Path, work: Path) -> None:
    if not (file := work / "tiles" / f"{name}.pt").exists():
        with atomic(file) as draft:
            torch.save(list(Tiler(older)(records(), zoom)), draft)


def make_episodes(name: str, clutter_tile: Tile, work: Path) -> None:
    if (file := work / "episodes" / f"{name}.pt").exists():
        return
    sets = {one.stem: torch.load(one, mmap=True) for one in sorted((work / "tiles").glob("*.pt"))}
    # Only the varied sets are sure to show none of another set's classes.
    apart = [other for other in sets if other.split("@")[0] != name.split("@")[0] and other not in PHOTOGRAPHS]
    foreign = [tile for other in apart if not other.startswith("drawn") for tile in sets[other][:10]]
    episodes = Episodes(sets[name], foreign, clutter_tile, name in PHOTOGRAPHS, random.Random(name))
    tasks = range(TASKS.get(name, DRAWN_TASKS if name.startswith("drawn") else VARIED_TASKS))
    with torch.no_grad(), fast_kernels(torch.zeros(0)), atomic(file) as draft:
        torch.save([astuple(query) for task in tasks for query in episodes(task)], draft)
    print(name, flush=True)


def load_episodes(work: Path) -> dict[str, list[Query]]:
    files = sorted((work / "episodes").glob("*.pt"))
    return {file.stem: [Query(Evidence(*first), *rest) for first, *rest in torch.load(file)] for file in files}


def main(data: Path, older: Path, work: Path) -> None:
    sets, clutter_tile = list(training_sets(data)), Tiler(older).look(clutter())
    with ProcessPoolExecutor(os.cpu_count(), get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for job in [pool.submit(make_tiles, *entry, older, work) for entry in sets]:
            job.result()
        for job in [pool.submit(make_episodes, name, clutter_tile, work) for name, _, _ in sets]:
            job.result()
    torch.manual_seed(0)
    scorer = fit_scorer([query for queries in load_episodes(work).values() for query in queries])
    with atomic(WEIGHTS) as draft:
        save_file(scorer.state_dict(), draft)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
