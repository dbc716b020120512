"""Records streamed from a Hub data set or from Parquet files."""

import glob
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import datasets

from ...common.errors import DataError
from ..records import Record

if TYPE_CHECKING:
    from ..sources import Source

SHUFFLE_BUFFER = 256
# A shuffled stream waits this long after every pass, five seconds by default, which would idle a small source.
datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0.5


def _open(source: "Source") -> datasets.IterableDataset:
    path = Path(source.path)
    if "://" in source.path:
        files = [source.path]
    elif path.is_dir():
        found = [file.relative_to(path) for file in sorted(path.rglob("*.parquet"))]
        split = source.split or "train"
        chosen = [file for file in found if any(part.startswith(split) for part in file.parts)]
        if source.split and not chosen:
            raise DataError(f"{path}: no Parquet file of the split '{split}'")
        files = [glob.escape(str(path / file)) for file in chosen or found]
    elif source.path.endswith(".parquet"):
        files = [glob.escape(file) for file in ([source.path] if path.exists() else sorted(glob.glob(source.path)))]
        if not files:
            raise DataError(f"{path}: no such file")
    else:
        try:
            return datasets.load_dataset(source.path, source.name, split=source.split or "train", streaming=True)
        except (OSError, ValueError) as error:
            raise DataError(f"{source.path}: not a file or folder, and not readable from the Hub: {error}") from error
    return datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)


def _lookup(row: Any, column: str) -> Any:
    """The value at a dotted path, through a dict of lists or a list of dicts; None where there is none."""
    for key in column.split("."):
        if isinstance(row, list):
            row = [item.get(key) for item in row]
        else:
            row = getattr(row, "feature", row)
            row = row.get(key) if isinstance(row, dict) else None
    return row


def has_column(source: "Source", column: str) -> bool:
    features = _open(source).features
    return not features or _lookup(features, column) is not None


def stream_records(source: "Source", shuffle_seed: int | None = None) -> Iterator[Record]:
    """One pass over the rows. Images stay encoded."""
    rows = _open(source)
    features = rows.features or {}
    for column in filter(None, (source.image_column, source.boxes_column)):
        if features and _lookup(features, column) is None:
            raise DataError(
                f"{source.path}: no column '{column}' among {list(features)}. "
                "Set image_column and boxes_column; boxes_column is null for images without boxes"
            )
    category = _lookup(features, source.category_column)
    names = getattr(getattr(category, "feature", category), "names", None)
    rows = rows.cast_column(source.image_column, datasets.Image(decode=False))
    if shuffle_seed is not None:
        rows = rows.shuffle(seed=shuffle_seed, buffer_size=SHUFFLE_BUFFER)
    for row in rows:
        image = row[source.image_column]["bytes"] or row[source.image_column]["path"]
        if isinstance(image, str):
            image = (
                {"path": image} if Path(image).exists() else datasets.Image().decode_example(row[source.image_column])
            )
        identifier = row.get(source.id_column)
        if identifier is None:
            # A row's position changes with the shuffle; its content does not.
            identifier = row[source.image_column]["path"] if not isinstance(image, bytes) else _digest(image)
        record = Record(str(identifier), image, source.path, box_format=source.box_format, normalized=source.normalized)
        if source.boxes_column:
            record.boxes = _lookup(row, source.boxes_column) or []
            labels = _lookup(row, source.category_column) or []
            record.labels = [names[label] if names else str(label) for label in labels if label is not None]
            record.crowd = [bool(flag) for flag in _lookup(row, source.crowd_column) or []]
            record.confidence = [1.0 if value is None else value for value in _lookup(row, "objects.confidence") or []]
            record.model_labelled = [bool(flag) for flag in _lookup(row, "objects.model_labelled") or []]
            record.masks = _lookup(row, "objects.mask") or []
            record.areas = _lookup(row, "objects.area") or []
            if row.get("width") and row.get("height"):
                record.size_wh = (row["width"], row["height"])
        yield record


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
