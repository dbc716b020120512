"""python -m scripts.benchmark.speed [GROUP ...]: each path beside its peer, from file to boxes.

Each row runs in a process of its own, so that its peak memory is its own. Use an idle machine.
"""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import torch

from modeling_pfrpn.model.parts.kernels import fast_kernels

from .contenders import GROUPS, SUPPORT

IMAGES = sorted(str(path) for path in (SUPPORT.parent / "pictures").iterdir())
REPEATS = {"proposals": 12, "swin": 3, "few-shot": 4}


def measure(group: str, name: str) -> tuple[float, float]:
    """The median seconds an image after one to warm up, and the process's peak gigabytes."""
    run, seconds = GROUPS[group][name](), []
    for index in range(REPEATS[group] + 1):
        start = time.perf_counter()
        run(IMAGES[index % len(IMAGES)])
        seconds.append(time.perf_counter() - start)
    return median(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )


@torch.no_grad()
def product_rate(dtype: torch.dtype) -> float:
    matrix, seconds = torch.randn(2048, 2048).to(dtype), []
    for _ in range(5):
        start = time.perf_counter()
        with fast_kernels(matrix):
            torch.nn.functional.linear(matrix, matrix)
        seconds.append(time.perf_counter() - start)
    return 2 * 2048**3 / min(seconds) / 1e9


def compare(group: str, timed: Callable[[str, str], tuple[float, float]]) -> Iterator[str]:
    """A row for each path. Without the peer, which comes first, there is nothing to compare with."""
    peer = None
    for name in GROUPS[group]:
        try:
            seconds, memory = timed(group, name)
        except ImportError as error:
            sys.exit(f"'{name}' cannot run; install pfrpn with its 'dev' extra: {' '.join(str(error).split())}")
        peer = peer or seconds
        yield f"| {name} | {seconds:.3f} | {peer / seconds:.1f} | {memory:.2f} |"


def main(groups: list[str]) -> None:
    print(f"{torch.get_num_threads()} threads; matrix products at {product_rate(torch.float32):.0f} GFLOP/s in float32")
    print("| Path | Seconds | Times the peer's speed | Peak GB |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for group in groups or GROUPS:
            for row in compare(group, lambda *names: fresh.submit(measure, *names).result()):
                print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
