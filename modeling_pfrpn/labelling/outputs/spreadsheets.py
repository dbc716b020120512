"""Results as CSV: a row an object, or a row an image with its counts."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ...boxes.detections import CORNERS
from ...boxes.masks import mask_area
from .tables import Row

FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(value: Any) -> Any:
    """A spreadsheet would run a name that starts like a formula. An apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value


def write_csv(path: Path, lines: Iterable[Sequence[Any]]) -> None:
    # Without the byte-order mark, Excel misreads names that are not Latin.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(_cell, line) for line in lines)


def object_lines(rows: Iterable[Row], masks: bool) -> Iterator[list[Any]]:
    yield ["image", "class", "score", *CORNERS] + ["mask_area"] * masks
    for row in rows:
        for found in row["objects"]:
            line = [row["file_name"], found["label"], round(found["score"], 4), *map(found["box"].get, CORNERS)]
            yield [*line, mask_area(found["mask"])] if masks else line


def count_lines(rows: Iterable[Row], classes: Sequence[str]) -> Iterator[list[Any]]:
    yield ["image", *classes]
    for row in rows:
        counts = Counter(found["label"] for found in row["objects"])
        yield [row["file_name"], *(counts[name] for name in classes)]
