"""The one thread that runs the models. It takes the most urgent task, and drops one that is overtaken."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

OPEN_IMAGE, ASKED_FOR, BACKGROUND = range(3)


class Overtaken(BaseException):
    """Like Ctrl-C, it passes every handler of failures."""


@dataclass
class Task:
    """`run` reports its own failures. `is_stale` is asked before each layer of a network, so it must be quick."""

    urgency: int
    run: Callable[[], None]
    is_stale: Callable[[], bool]


class Worker:
    def __init__(self) -> None:
        self._woken, self._closed = threading.Event(), False
        self._current: Task | None = None
        self._thread = threading.Thread(target=self._serve, name="pfrpn models", daemon=True)

    def start(self, tasks: Callable[[], Iterable[Task | None]]) -> None:
        """`tasks` gives what each project needs next."""
        self._tasks = tasks
        self._thread.start()

    def watch(self, model: nn.Module) -> None:
        """Let this model be stopped between its layers."""
        for layer in model.modules():
            if isinstance(layer, GradientCheckpointingLayer):
                # Of a DINOv2 block, inference calls only the norms.
                getattr(layer, "norm1", layer).register_forward_pre_hook(_check)

    def wake(self) -> None:
        """Something has changed, and may be more urgent than what is running."""
        self._woken.set()

    def check(self) -> None:
        task = self._current
        assert task
        if self._woken.is_set() and task.urgency == BACKGROUND:
            self._woken.clear()
            if any(other and other.urgency < BACKGROUND for other in self._tasks()):
                raise Overtaken
        if self._closed or task.is_stale():
            raise Overtaken

    def _serve(self) -> None:
        _running.worker = self
        while not self._closed:
            self._woken.clear()
            self._current = min(filter(None, self._tasks()), key=lambda task: task.urgency, default=None)
            if self._current is None:
                self._woken.wait()
                continue
            try:
                self._current.run()
            except Overtaken:
                continue

    def close(self) -> None:
        self._closed = True
        self.wake()
        self._thread.join()


_running = threading.local()


def _check(*_: Any) -> None:
    """Other threads, and copies of the model in them, are left alone."""
    if worker := getattr(_running, "worker", None):
        worker.check()
