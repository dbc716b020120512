"""Several labelled sets scored together: a folder of sets, or a published benchmark."""

from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import Any

from ..common.errors import DataError
from ..common.processes import Processes
from ..data.predictions import SavedPredictions
from ..data.sources import Source
from ..proposal.image_pipeline import ImagePipeline
from .benchmarks import LabelledSet, Suite
from .report import NOT_FIGURES
from .scoring import score_file, score_source


def find_sets(
    data: Source, suite: Suite | None = None, shots: int | None = None, support: Path | None = None
) -> dict[str, LabelledSet]:
    """A suite's sets; or each folder at or in `data` that has a `test.json`; or else `data` as one set."""
    root = Path(data.path)
    folders = [root] if (root / "test.json").exists() else [file.parent for file in sorted(root.glob("*/test.json"))]
    if suite is None and folders:
        sets = {}
        for folder in folders:
            examples = Source(str(folder / f"support_{shots}shot.json")) if shots and not support else None
            if examples and not Path(examples.path).exists():
                raise DataError(f"{folder.resolve().name}: {examples.path} does not exist")
            sets[folder.resolve().name] = LabelledSet(replace(data, path=str(folder / "test.json")), examples)
    elif suite is None:
        sets = {root.stem: LabelledSet(data)}
    else:
        sets = {
            name: LabelledSet(
                suite.placed(name, entry.test, root, shots),
                suite.placed(name, entry.support, root, shots) if entry.support and shots and not support else None,
            )
            for name, entry in suite.sets.items()
        }
    if shots and not support and (bare := [name for name, entry in sets.items() if not entry.support]):
        raise DataError(f"{bare[0]} has no examples of its own; give --support")
    return {name: replace(entry, support=Source(str(support))) if support else entry for name, entry in sets.items()}


def score_sets(
    sets: dict[str, LabelledSet],
    pipeline: ImagePipeline | None,
    processes: Processes,
    batch_size: int = 1,
    proposals: Path | None = None,
    labelled: Path | None = None,
) -> dict[str, dict[str, Any]]:
    """Each set's figures and, if there are several, their `mean`. With no pipeline, `proposals` itself is scored."""
    scores = {}
    for name, entry in sets.items():
        saved = SavedPredictions(proposals, entry.test) if proposals else None
        if pipeline is None:
            assert saved
            scores[name] = score_file(entry.test, saved)
            continue
        if entry.support or labelled:
            pipeline.support, pipeline.precomputed = pipeline.encode_support(entry.support, labelled), saved
        scores[name] = score_source(entry.test, pipeline, processes, batch_size)
    return with_mean(scores)


def with_mean(scores: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    if len(scores) > 1:
        columns = {
            key: [row[key] for row in scores.values() if row[key] is not None]
            for key in next(iter(scores.values()))
            if key not in NOT_FIGURES
        }
        scores["mean"] = {key: round(mean(values), 2) if values else None for key, values in columns.items()}
    return scores


def with_paper(scores: dict[str, dict[str, Any]], suite: Suite, shots: int) -> dict[str, dict[str, Any]]:
    """Each row with the `paper`'s figures, where it has any for so many shots."""
    known = {name: by_shots[shots] for name, by_shots in suite.paper.items() if shots in by_shots}
    return {name: row | {"paper": known[name]} if name in known else row for name, row in scores.items()}
