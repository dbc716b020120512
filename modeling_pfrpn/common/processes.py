"""Sharing work between the processes that `accelerate launch` or `torchrun` started."""

import atexit
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import islice

import torch.distributed as distributed
from tqdm import tqdm


def _leave() -> None:
    """End gloo's threads. One that lets go of a tensor while Python shuts down aborts the process."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Processes:
    """This process's place among them."""

    rank: int = 0
    count: int = 1

    @classmethod
    def join(cls) -> Processes:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=timedelta(days=7))
            atexit.register(_leave)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share[Item](
        self, items: Iterable[Item], title: str | None = None, total: int | None = None, quiet: bool = False
    ) -> Iterator[Item]:
        """This process's items. The first process shows the progress of all on a terminal."""
        counted = tqdm(items, title, total, leave=False, unit="image", disable=True if self.rank or quiet else None)
        return islice(counted, self.rank, None, self.count)

    def gather[Item](self, value: Item) -> list[Item]:
        """Every process's value, in order of rank. Waits for all of them."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values
