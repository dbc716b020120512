"""Records streamed from a Hub data set or from Parquet files."""

import glob
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
from datasets.utils.file_utils import xopen

from ...common.errors import DataError
from ...common.hub import require_hub
from ..description import SourceDescription
from ..records import Record
from ..splits import in_split, splits_of
from .rows import RowReader

SHUFFLE_BUFFER = 256
# A shuffled stream waits this long after every pass, five seconds by default, which would idle a small source.
datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0.5


def _open(source: SourceDescription) -> datasets.IterableDataset:
    path = Path(source.path)
    if "://" in source.path:
        files = [source.path]
    elif path.is_dir() or source.path.endswith(".parquet"):
        files = [glob.escape(str(file)) for file in parquet_files(source)]
    else:
        try:
            require_hub(source.path)
            return datasets.load_dataset(source.path, source.name, split=source.split or "train", streaming=True)
        except (OSError, ValueError) as error:
            raise DataError(f"{source.path}: not a file or folder, and not readable from the Hub: {error}") from error
    return datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)


def parquet_files(source: SourceDescription) -> list[Path]:
    """The files on this machine that the source reads. A remote source has none."""
    path, split = Path(source.path), source.split or "train"
    if path.is_dir():
        found = [file.relative_to(path) for file in sorted(path.rglob("[!.]*.parquet"))]
        chosen = [file for file in found if any(part.startswith(split) for part in file.parts)]
        return [
            path / file for file in chosen or in_split(found, lambda file: splits_of(file, True), source.split, path)
        ]
    if "://" in source.path or not source.path.endswith(".parquet"):
        return []
    files = [path] if path.exists() else [Path(file) for file in sorted(glob.glob(source.path))]
    if not files:
        raise DataError(f"{path}: no such file")
    if source.split:
        return in_split(files, lambda file: splits_of(Path(*file.parts[-2:]), True), source.split, path)
    return files


def first_row(source: SourceDescription) -> dict[str, Any]:
    return next(iter(_open(source).decode(False)), {})


def _image(cell: dict[str, Any] | None, source: SourceDescription) -> bytes | str:
    """The file's bytes, or its path on this machine. Either is the same on every pass."""
    if cell is None or cell["bytes"]:
        return cell["bytes"] if cell else b""
    if "://" in cell["path"]:
        with xopen(cell["path"], "rb", download_config=datasets.DownloadConfig()) as file:
            return file.read()
    folder = Path(source.images or (source.path if Path(source.path).is_dir() else Path(source.path).parent))
    return str(folder / cell["path"]) if (folder / cell["path"]).exists() else cell["path"]


def stream_records(source: SourceDescription, shuffle_seed: int | None = None) -> Iterator[Record]:
    """One pass over the rows. Images stay encoded."""
    rows = _open(source)
    columns = rows.features or first_row(source)
    if source.image_column not in columns:
        raise DataError(f"{source.path}: no column '{source.image_column}' among {list(columns)}. Set image_column")
    read = RowReader(source, columns)
    rows = rows.cast_column(source.image_column, datasets.Image(decode=False))
    if shuffle_seed is not None:
        rows = rows.shuffle(seed=shuffle_seed, buffer_size=SHUFFLE_BUFFER)
    for row in rows:
        image, identifier = _image(row[source.image_column], source), row.get(source.id_column)
        if identifier is None:
            # A row's position changes with the shuffle; its content does not.
            cell = row[source.image_column] or {"bytes": b""}
            identifier = cell["path"] if cell["bytes"] is None else hashlib.sha256(cell["bytes"]).hexdigest()[:16]
        yield read(row, identifier, image)


def declared_classes(source: SourceDescription) -> list[str]:
    features = _open(source).features
    return RowReader(source, features).class_names if features else []
