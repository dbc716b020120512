"""Random numbers from PyTorch's global generator, which torchvision's transforms use too: one seed fixes a view."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Draw from `seed` inside the block, and leave the generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * torch.rand(()).item()


def log_uniform(low: float, high: float) -> float:
    return math.exp(uniform(math.log(low), math.log(high)))


def chance(probability: float) -> bool:
    return uniform() < probability


def below(count: int) -> int:
    return int(torch.randint(count, ()))
