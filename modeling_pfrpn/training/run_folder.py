"""A run's output folder: whose it is, and where the run stopped."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..common.errors import DataError
from ..common.files import atomic
from ..common.processes import Processes
from ..common.settings import validated
from .recipe import Recipe
from .trainer import whole_checkpoints

# Arguments that may change when a run is resumed, because the weights do not depend on them.
INCIDENTAL = (
    "output_dir",
    "logging_",
    "save_",
    "eval_",
    "hub_",
    "push_to_hub",
    "report_to",
    "dataloader_",
    "disable_tqdm",
)
UNRECORDED = {"cache_dir": "", "compare": False}


class RunFolder:
    def __init__(self, recipe: Recipe, processes: Processes) -> None:
        self.path, self.recipe, self.processes = Path(recipe.training["output_dir"]), recipe, processes
        # Trainer does not upload a name that starts with an underscore, and this file holds local paths.
        self._record = self.path / "_run.json"
        self._data = {source.path: "" for source in recipe.train if source.weight > 0}
        for source in (source for source in recipe.train if source.weight > 0):
            self._data[source.path] += source.state
        self.finished = False
        self.checkpoint = self._resume_point()

    def _settings(self, recipe: Recipe, processes: int) -> dict[str, Any]:
        training = {key: value for key, value in recipe.training.items() if not key.startswith(INCIDENTAL)}
        return json.loads(json.dumps(asdict(recipe) | {"training": training, "processes": processes} | UNRECORDED))

    def _check(self, before: dict[str, Any]) -> None:
        # Fields that a later release added take their defaults.
        stated = {key: value for key, value in before.items() if key in asdict(self.recipe)} | {"cache_dir": ""}
        earlier = self._settings(validated(Recipe, stated, self._record), before["processes"])
        settings = self._settings(self.recipe, self.processes.count)
        if changed := [key for key in settings if earlier[key] != settings[key]]:
            raise DataError(
                f"{self.path} holds a run with other settings ({', '.join(changed)}); choose another --output_dir"
            )
        if changed := [path for path, state in self._data.items() if before.get("data", self._data).get(path) != state]:
            raise DataError(
                f"{self.path} holds a run on {changed[0]} as it was before it changed; choose another --output_dir"
            )

    def _resume_point(self) -> Path | None:
        """The last whole checkpoint of this very run. Half-written ones are removed."""
        whole, has_model = whole_checkpoints(self.path), (self.path / "config.json").exists()
        if not self._record.exists() and (has_model or any(self.path.glob("checkpoint-*"))):
            raise DataError(f"{self.path} holds a model that this run did not make; choose another --output_dir")
        before = json.loads(self._record.read_bytes()) if self._record.exists() and (whole or has_model) else {}
        if before:
            self._check(before)
        # Release 0.1.0 did not mark a run as finished, but wrote the weights here only at its end.
        self.finished = bool(before) and before.get("finished", True) and any(self.path.glob("model*.safetensors"))
        self.processes.gather(None)
        if self.processes.rank == 0:
            for broken in set(self.path.glob("checkpoint-*")) - set(whole):
                shutil.rmtree(broken)
        self.record(self.finished)
        return whole[-1] if whole else None

    def record(self, finished: bool) -> None:
        if self.processes.rank == 0:
            content = self._settings(self.recipe, self.processes.count) | {"data": self._data, "finished": finished}
            with atomic(self._record) as draft:
                draft.write_text(json.dumps(content, indent=2), encoding="utf-8")
