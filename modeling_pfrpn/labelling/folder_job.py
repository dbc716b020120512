"""Running a pipeline over files and folders, as `pfrpn propose` and `pfrpn detect` do."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import DataError
from ..common.files import atomic
from ..data.records import Record
from ..images.folders import images_under
from ..images.reading import LoadedImage
from .jobs import Job
from .outputs.folders import OutputFolder
from .outputs.tables import COCO_HEADER, Row, write_coco, write_lines


@dataclass
class Destinations:
    """Where results go. With no `table` and no folder, they go to standard output as JSON lines."""

    table: Path | None = None
    folders: list[OutputFolder] = field(default_factory=list)

    def check(self, inputs: Iterable[Any]) -> None:
        """Refuse, before any work is done, a table that would replace an input or someone's annotations."""
        if self.table is None:
            return
        if self.table.exists():
            if self.table.is_dir():
                raise DataError(f"{self.table} is a folder; --output names a .json or .jsonl file")
            if any(
                isinstance(path, str | Path) and os.path.exists(path) and self.table.samefile(path) for path in inputs
            ):
                raise DataError(f"{self.table} is an input; choose another name for the output")
            with self.table.open("rb") as file:
                head = file.read(len(COCO_HEADER))
            if head and not head.startswith((COCO_HEADER.encode(), b'{"file_name": ')):
                raise DataError(f"{self.table} exists and was not written by pfrpn; choose another name or remove it")
        if self.table.suffix.lower() not in (".json", ".jsonl"):
            raise DataError(f"{self.table}: the output's name must end in .json (COCO) or .jsonl")


def list_inputs(paths: Sequence[Path], destinations: Destinations) -> tuple[Path, list[Record]]:
    """The folder that holds all inputs, and a record an image, named from there. Earlier outputs are left out."""
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]}: no such file or folder")
    written = set().union(*(folder.own_files() for folder in destinations.folders))
    root = Path(os.path.commonpath([os.path.abspath(path if path.is_dir() else path.parent) for path in paths]))
    records: dict[str, Record] = {}
    for path in paths:
        for image in images_under(path) if path.is_dir() else [path]:
            if written and image.resolve() in written:
                if image == path:
                    raise DataError(f"{path} is an earlier output in the folder that this run writes to")
                continue
            name = Path(os.path.relpath(image, root)).as_posix()
            records.setdefault(name, Record(name, image, ""))
    if not records:
        raise DataError(f"{paths[0]}: no images found")
    return root, list(records.values())


def label_files(
    root: Path,
    records: list[Record],
    find: Callable[[list[LoadedImage]], list[list[dict[str, Any]]]],
    classes: Sequence[str],
    destinations: Destinations,
    settings: Any,
    needed_side: int | None,
    batch_size: int,
) -> int:
    """Run `find` on every image, write the results, and return how many images could not be read."""
    table, folders = destinations.table, destinations.folders
    with Job(table or (folders[0].root / "pfrpn" if folders else None), settings) as job:
        live = not job.resumable and job.processes.count == 1

        def work(batch: list[tuple[LoadedImage, Record]]) -> list[Row]:
            found = find([image for image, _ in batch])
            rows = [
                {"file_name": record.id, "width": image.size_wh[0], "height": image.size_wh[1], "objects": objects}
                for (image, record), objects in zip(batch, found, strict=True)
            ]
            write_lines(sys.stdout, rows if live else ())
            return rows

        def finished() -> Iterator[Row]:
            return filter(None, map(job.result, records))

        job.run(records, work, needed_side, batch_size, len(records))
        if job.processes.rank or live or job.failures == len(records):
            return job.failures
        if table is None and not folders:
            write_lines(sys.stdout, finished())
        elif table:
            with atomic(table) as draft, draft.open("w", encoding="utf-8") as file:
                if table.suffix.lower() == ".json":
                    write_coco(file, finished, classes, Path(os.path.relpath(root, table.absolute().parent)).as_posix())
                else:
                    write_lines(file, finished())
        for record in records if folders else ():
            if row := job.result(record):
                for folder in folders:
                    folder.write(record.image, row)
        return job.failures
