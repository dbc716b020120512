"""Which images are most worth correcting next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..boxes.detections import LOWEST_SCORE, Result
from .outputs.tables import Row


def doubt(results: list[Result]) -> float:
    """About how many mistakes an image's labels have, from all its boxes down to `LOWEST_SCORE`."""
    return sum(min(result["score"], 1 - result["score"]) for result in results if result["score"] >= LOWEST_SCORE)


@dataclass
class Review:
    """For a job that finds fainter boxes than it is to write, because they show what may have been missed."""

    threshold: float
    top_k: int | None

    def __call__(self, results: list[Result]) -> dict[str, Any]:
        return {
            "objects": [one for one in results if one["score"] >= self.threshold][: self.top_k],
            "doubt": doubt(results),
        }


def review_lines(rows: Iterable[Row]) -> Iterator[list[Any]]:
    yield ["image", "doubt", "boxes"]
    lines = ([row["file_name"], round(row["doubt"], 2), len(row["objects"])] for row in rows)
    yield from sorted(lines, key=lambda line: -line[1])
