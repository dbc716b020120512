"""A fine-tuned model's recall, beside that of the model that it started from."""

from itertools import islice
from typing import Any

from ..data.records import Annotations
from ..evaluation.report import as_table
from .recipe import Recipe
from .sources import ListedSource
from .trainer import ProposalTrainer

MOST_IMAGES = 40


class Comparison:
    """Make it before training. With no validation source, it uses some of the first source's images."""

    def __init__(self, recipe: Recipe, trainer: ProposalTrainer) -> None:
        self.trainer, first = trainer, trainer.train_dataset.sources[0]
        records = [] if recipe.validation else list(islice(first.records(0), MOST_IMAGES))
        finished = [record for record in records if record.complete is not False]
        self.source = recipe.validation or ListedSource(first.path, listed=Annotations(finished))
        self.title = f"Recall on {self.source.path}:"
        if not recipe.validation:
            self.title = (
                f"Recall on {len(finished)} training images, which flatters it; --validation.path names others:"
            )
        can_tell = recipe.validation or any(len(record.boxes) for record in finished)
        self.before: dict[str, Any] | None = trainer.recall(self.source) if can_tell else None

    def report(self) -> str:
        if self.before is None:
            return "There are no completely labelled images to measure recall on."
        return f"{self.title}\n{as_table({'before': self.before, 'after': self.trainer.recall(self.source)})}"
