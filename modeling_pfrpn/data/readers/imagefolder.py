"""A Hugging Face image folder, and the JSON lines that pfrpn writes: a table with a `file_name` in each row."""

import ast
import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas
import pyarrow.parquet

from ...common.errors import DataError
from ...common.settings import read_lines
from ..description import SourceDescription
from ..records import Annotations
from ..splits import in_split, splits_of
from .entries import naming
from .finder import ImageFinder
from .listing import Listing
from .rows import RowReader, lookup

METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def _csv_rows(file: Path) -> list[Any]:
    try:
        table = pandas.read_csv(file, sep=None, engine="python", dtype=str, skipinitialspace=True, encoding="utf-8-sig")
    except (ValueError, csv.Error) as error:
        raise DataError(f"{file}: not valid CSV: {error}") from error
    table = table.dropna(how="all").fillna("").map(str.strip)
    return table.rename(columns=lambda name: name.strip().lower()).to_dict("records")


def read_table(file: Path) -> list[dict[str, Any]]:
    if file.suffix == ".parquet":
        return pyarrow.parquet.read_table(file).to_pylist()
    rows = []
    for number, line in enumerate(_csv_rows(file) if file.suffix == ".csv" else read_lines(file), 1):
        with naming(f"{file}: row {number}"):
            if isinstance(line, dict):
                nested = {key: text for key, text in line.items() if key != "file_name" and text[:1] in ("[", "{")}
                rows.append(line | {key: ast.literal_eval(text) for key, text in nested.items()})
            elif line.strip():
                rows.append(dict(json.loads(line)))
    return rows


def tables_in(listing: Listing) -> list[Path]:
    return [listing.file] if listing.file else [file for file in listing.files if file.name in METADATA_FILES]


def read_imagefolder(source: SourceDescription, listing: Listing) -> Annotations:
    entries = []
    for file in tables_in(listing):
        rows, find = read_table(file), ImageFinder.beside(file, source)
        fullest = max(rows, key=lambda row: len(str(row)), default={})
        own = source.boxes_column == SourceDescription.boxes_column and any(lookup(fullest, "objects.box") or [])
        read = RowReader(
            replace(source, path=str(file), boxes_column="objects.box" if own else source.boxes_column), fullest
        )
        for number, row in enumerate(rows, 1):
            with naming(f"{file}: row {number}"):
                path = Path(file.parent.relative_to(listing.root), row["file_name"])
                entries.append((read(row, path.as_posix(), find(row["file_name"])), splits_of(path)))
    if not entries:
        raise listing.not_understood()
    split = source.split
    chosen = entries if listing.file and not split else in_split(entries, lambda entry: entry[1], split, source.path)
    return Annotations([record for record, _ in chosen])
