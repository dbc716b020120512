"""How many steps a recipe takes, where it counts in epochs or does not say."""

import math
from dataclasses import replace

from ..common.errors import DataError
from .recipe import Recipe

VIEWS_BY_ROOT, LEAST_EPOCHS = 56, 2
"""Unless told, a run sees this many views times the root of the number of images, or so many of each."""


def with_steps(recipe: Recipe, processes: int) -> Recipe:
    """The recipe with a `max_steps`."""
    settings = recipe.training
    if settings.get("max_steps", 0) > 0:
        return recipe
    images = sum(source.count for source in recipe.train if source.weight > 0)
    if not images:
        raise DataError(f"{recipe.train[0].path}: no images to train on")
    batch = processes * settings.get("per_device_train_batch_size", 8) * settings.get("gradient_accumulation_steps", 1)
    usual = max(VIEWS_BY_ROOT / math.sqrt(images), LEAST_EPOCHS)
    steps = math.ceil(settings.get("num_train_epochs", usual) * images / batch)
    return replace(recipe, training=settings | {"max_steps": steps})
