"""A training recipe: a YAML file, the files that it builds on, and overrides from the command line."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from transformers import TrainingArguments

from ..common.errors import DataError
from ..common.settings import parse_yaml, read_yaml, validated
from ..data.sources import Source
from ..model.configuration_pfrpn import PFRPNConfig
from ..model.image_processing_pfrpn import SETTINGS
from .sources import TrainingSource

TEXT_KEYS = {"path", "images", "output_dir", "cache_dir", "start_from", "backbone", "hub_model_id", "split", "name"}
TEXT_KEYS |= {"teacher"}
# A wheel has the recipes inside the package, and a checkout beside it.
_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "configs"
NOT_RECIPES = ("accelerate/", "fewshot/", "default/credits")


@dataclass
class ModelRecipe:
    """`start_from` is a PF-RPN or Grounding DINO checkpoint, or "default"; `backbone` names a pretrained backbone."""

    start_from: str | None = None
    backbone: str | None = None
    backbone_settings: dict[str, Any] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    processor: dict[str, Any] = field(default_factory=dict)


@dataclass
class Recipe:
    train: list[TrainingSource]
    model: ModelRecipe = field(default_factory=ModelRecipe)
    validation: Source | None = None
    # Keep the sources' classes, and end with a detector of them.
    classes: bool = False
    # Input sizes as (height, width), which take turns. By default, the processor's.
    sizes: list[tuple[int, int]] = field(default_factory=list)
    # Regular expressions on parameter names, each with a multiple of the learning rate. The first match counts,
    # and a parameter with no match or a multiple of zero is frozen.
    rates: dict[str, float] = field(default_factory=lambda: {".": 1.0})
    muon: bool = False
    # The epochs after which the rate falls to a tenth, in place of Trainer's schedule.
    rate_drops: list[float] = field(default_factory=list)
    # End by printing the recall from before and after.
    compare: bool = False
    cache_dir: str = "runs/cache"
    training: dict[str, Any] = field(default_factory=dict)


def _fields(kind: Any) -> dict[str, Any]:
    return {entry.name: entry.type for entry in dataclasses.fields(kind)}


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        # The order of `rates` matters, so it is replaced whole.
        nested = isinstance(value, dict) and isinstance(base.get(key), dict) and key != "rates"
        merged[key] = _merged(base[key], value) if nested else value
    return merged


def built_in_recipes() -> dict[str, Path]:
    named = {file.relative_to(BUILT_IN).with_suffix("").as_posix(): file for file in sorted(BUILT_IN.rglob("*.yaml"))}
    return {name: file for name, file in named.items() if not name.startswith(NOT_RECIPES)}


def _recipe_file(name: str | Path, folder: Path) -> Path:
    if (folder / name).is_file():
        return folder / name
    if str(name) not in (known := built_in_recipes()):
        raise DataError(f"{folder / name}: no such file, and no built-in recipe; those are {', '.join(known)}")
    return known[str(name)]


def _read_with_bases(path: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in chain:
        raise DataError(f"{path}: builds on itself")
    values = read_yaml(path)
    base = values.pop("base", None)
    return (
        _merged(_read_with_bases(_recipe_file(base, path.parent), (*chain, path.resolve())), values) if base else values
    )


def _override(values: dict[str, Any], dotted: str, text: str) -> None:
    keys = dotted.replace("-", "_").split(".")
    if keys[0] not in _fields(Recipe) and keys[0] in _fields(TrainingArguments):
        keys.insert(0, "training")
    place: Any = values
    try:
        for key in keys[:-1]:
            if isinstance(place, dict) and place.get(key) is None:
                place[key] = {}
            place = place[int(key) if isinstance(place, list) else key]
        value = text if keys[-1] in TEXT_KEYS and text != "null" else parse_yaml(text, f"--{dotted}")
        place[int(keys[-1]) if isinstance(place, list) else keys[-1]] = value
    except (IndexError, TypeError, ValueError) as error:
        raise DataError(f"--{dotted}: cannot be set: {error}") from error


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """From a file or a built-in name. Overrides are `--dotted.key value`; Trainer's arguments need no `training.`."""
    values = _read_with_bases(_recipe_file(path, Path()))
    words = list(overrides)
    while words:
        key, equals, text = words.pop(0).partition("=")
        if not key.startswith("--"):
            raise DataError(f"expected an override such as --max_steps 100, not '{key}'")
        if not equals:
            text = words.pop(0) if words and not words[0].startswith("--") else "true"
        _override(values, key[2:], text)
    recipe = validated(Recipe, values, path)
    for section, given, kinds in (
        ("training", recipe.training, _fields(TrainingArguments)),
        ("model.config", recipe.model.config, _fields(PFRPNConfig)),
        ("model.processor", recipe.model.processor, SETTINGS),
    ):
        for key, value in given.items():
            if key not in kinds:
                raise DataError(f"{path}: {section}.{key}: unknown key")
            # Transformers would take the text "false" for true.
            if isinstance(value, str) and kinds[key] in (bool, int, float, bool | None, int | None, float | None):
                given[key] = validated(cast(type, kinds[key]), value, f"{path}: {section}.{key}")
    if "hub_token" in recipe.training:
        raise DataError(f"{path}: Trainer can publish hub_token with its arguments; set HF_TOKEN or log in instead")
    if not (recipe.model.start_from or recipe.model.backbone or recipe.model.config):
        raise DataError(f"{path}: model needs a start_from, a backbone or a config")
    if not any(source.weight > 0 for source in recipe.train):
        raise DataError(f"{path}: train needs a source with a weight above zero")
    if recipe.rate_drops and "num_train_epochs" not in recipe.training:
        raise DataError(f"{path}: rate_drops counts in epochs, and so needs num_train_epochs")
    if recipe.classes and any(source.teacher or source.augmentation.synthetic for source in recipe.train):
        raise DataError(f"{path}: a teacher's boxes and synthetic objects have no class, so `classes` cannot use them")
    return recipe
