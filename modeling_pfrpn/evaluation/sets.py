"""Several labelled sets scored together: a folder of sets, or a published benchmark."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

from ..common.errors import DataError
from ..common.processes import Processes
from ..common.settings import read_yaml, validated
from ..data.predictions import SavedPredictions
from ..data.sources import Source
from ..proposal.image_pipeline import ImagePipeline
from .report import NOT_FIGURES
from .scoring import score_file, score_source


@dataclass
class LabelledSet:
    """In a suite's file, paths start at the suite's folder and `{shots}` stands for the number of examples."""

    test: Source
    support: Source | None = None


def _placed(source: Source, root: Path, shots: int | None) -> Source:
    return replace(
        source,
        path=str(root / source.path.replace("{shots}", str(shots))),
        images=source.images and str(root / source.images),
    )


def _read_suite(suite: str) -> dict[str, LabelledSet]:
    built_in = Path(__file__).parent / "suites"
    file = Path(suite) if Path(suite).is_file() else built_in / f"{suite}.yaml"
    if not file.is_file():
        raise DataError(
            f"no suite '{suite}'; name a YAML file or one of {sorted(path.stem for path in built_in.glob('*.yaml'))}"
        )
    return validated(dict[str, LabelledSet], read_yaml(file), file)


def find_sets(
    data: Source, suite: str | None = None, shots: int | None = None, support: Path | None = None
) -> dict[str, LabelledSet]:
    """A suite's sets; or each folder at or in `data` that has a `test.json`; or else `data` as one set."""
    root = Path(data.path)
    folders = (
        [root]
        if (root / "test.json").exists()
        else [file.parent for file in sorted(root.glob("*/test.json"))]
        if root.is_dir()
        else []
    )
    if suite:
        sets = _read_suite(suite)
    elif folders:
        places = {folder.resolve().name: folder.relative_to(root) for folder in folders}
        sets = {
            name: LabelledSet(
                replace(data, path=str(place / "test.json")), Source(str(place / "support_{shots}shot.json"))
            )
            for name, place in places.items()
        }
    else:
        sets, root = {root.stem: LabelledSet(data)}, Path()
    found = {}
    for name, entry in sets.items():
        if shots and not (support or entry.support):
            raise DataError(f"{name} has no examples of its own; give --support")
        examples = (
            Source(str(support))
            if support
            else _placed(entry.support, root, shots)
            if shots and entry.support
            else None
        )
        found[name] = LabelledSet(data if entry.test is data else _placed(entry.test, root, shots), examples)
        for source in (found[name].test, examples):
            if (suite or folders) and source and not Path(source.path).exists():
                raise DataError(f"{name}: {source.path} does not exist")
    return found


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
