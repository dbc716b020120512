"""Which split a file or folder belongs to, by its name."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import PurePath

from ..common.errors import DataError

ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
USUAL = {"train", "val", "test"}
_DRESSING = re.compile(r"^(images|labels|annotations?|obj|split)[_-]|[_-]?(images|labels|annotations?|set|data)$")


@lru_cache(maxsize=1024)
def split_names(folder: str) -> frozenset[str]:
    """The splits that a name can stand for: `valid`, `Val2017` and `obj_validation_data` are all `val`."""
    bare = _DRESSING.sub("", folder.lower())
    names = {folder.lower(), bare, bare.rstrip("0123456789")}
    return frozenset(names | {ALIASES[name] for name in names if name in ALIASES})


def splits_of(path: PurePath, by_file_name: bool = False) -> set[str]:
    """Those of a relative path's folders and, for a file that describes many images, of its name's words."""
    words = [path.stem, path.stem.partition("_")[2], *re.split(r"[\W_]+", path.stem)] if by_file_name else []
    return set().union(*map(split_names, [*path.parts[:-1], *words]))


def in_split[Item](
    items: Sequence[Item], splits: Callable[[Item], Iterable[str]], split: str | None, origin: object
) -> list[Item]:
    """The items of `split`. With none asked for, those of other splits are left out if there is a `train`."""
    named = [set(splits(item)) for item in items]
    if split is None:
        others = USUAL - {"train"} if any("train" in names for names in named) else set()
        return [item for item, names in zip(items, named, strict=True) if not names & others]
    wanted = ALIASES.get(split.lower(), split.lower())
    chosen = [item for item, names in zip(items, named, strict=True) if wanted in names]
    if not chosen:
        found = ", ".join(sorted(USUAL & set().union(*named))) or "none"
        raise DataError(f"{origin}: no split '{split}' (found: {found})")
    return chosen
