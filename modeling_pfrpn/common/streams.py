"""Batches that are loaded ahead of their turn."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched


def prefetched[Item, Result](
    load: Callable[[Item], Result], items: Iterable[Item], batch_size: int, workers: int
) -> Iterator[list[tuple[Item, Future[Result]]]]:
    """Batches of items with their results. Each is loaded in threads while the one before it is worked on."""
    with ThreadPoolExecutor(workers) as threads:
        ready: list[tuple[Item, Future[Result]]] = []
        for batch in batched(items, batch_size):
            upcoming = [(item, threads.submit(load, item)) for item in batch]
            if ready:
                yield ready
            ready = upcoming
        if ready:
            yield ready
