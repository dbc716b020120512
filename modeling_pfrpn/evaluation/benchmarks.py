"""A suite's file: where a published benchmark keeps its sets, and what its paper measured on them."""

import re
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from ..common.errors import DataError
from ..common.settings import read_yaml, validated
from ..data.sources import Source

Figures = dict[str, dict[int, dict[str, float]]]
"""By set or `mean`, and then by the number of shots, where 0 stands for proposals."""


@dataclass
class LabelledSet:
    test: Source
    support: Source | None = None


def _spellings(pattern: str) -> list[str]:
    parts = re.split(r"\{([^{}]*,[^{}]*)\}", pattern)
    return list(map("".join, product(*(part.split(",") if index % 2 else [part] for index, part in enumerate(parts)))))


@dataclass
class Suite:
    """Paths start at one of `folders`. `{shots}` is the number of examples, and `{a,b}` whichever of the two exists."""

    sets: dict[str, LabelledSet]
    folders: list[str] = field(default_factory=lambda: ["."])
    paper: Figures = field(default_factory=dict)

    @classmethod
    def read(cls, name: str) -> Suite:
        built_in = Path(__file__).parent / "suites"
        file = Path(name) if Path(name).is_file() else built_in / f"{name}.yaml"
        if not file.is_file():
            known = sorted(path.stem for path in built_in.glob("*.yaml"))
            raise DataError(f"no suite '{name}'; name a YAML file or one of {known}")
        sets = read_yaml(file)
        more = {key: sets.pop(f"_{key}") for key in ("folders", "paper") if f"_{key}" in sets}
        return validated(cls, {"sets": sets} | more, file)

    def placed(self, name: str, source: Source, root: Path, shots: int | None) -> Source:
        def found(pattern: str) -> str:
            spellings = _spellings(pattern.replace("{shots}", str(shots)))
            places = [root / folder / spelling for folder in self.folders for spelling in spellings]
            if not (present := [place for place in places if place.exists()]):
                raise DataError(f"{name}: {places[0]} does not exist")
            return str(present[0])

        return replace(source, path=found(source.path), images=source.images and found(source.images))
