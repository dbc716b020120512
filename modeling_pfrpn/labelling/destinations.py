"""Where a job's results go, and the checks that come before its work."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import DataError
from ..common.files import relative_path
from ..common.written import FOLDER_LIST, OutputFile, WrittenFiles
from ..data.records import NOT_THIS
from .outputs.folders import Crops, Drawings, OutputFolder, Subject, subjects_of
from .outputs.spreadsheets import count_lines, object_lines, write_csv
from .outputs.tables import Row, write_coco, write_lines
from .outputs.yolo_folder import YoloFolder
from .review import review_lines


@dataclass
class Destinations:
    """With no file and no folder, results go to standard output as JSON lines.

    Attributes:
        class_ids: The classes, in the order of their YOLO numbers, with their COCO ids.
        named: Whether drawings show the classes.
        drawn_from: The score from which a box is drawn, one an object. None draws all.
        listed: The most boxes of an image in the table, where a drawing needs more than the table is to hold.
    """

    table: Path | None = None
    yolo: Path | None = None
    crops: Path | None = None
    drawings: Path | None = None
    counts: Path | None = None
    review: Path | None = None
    masks: bool = False
    overwrite: bool = False
    val_share: float | None = None
    class_ids: dict[str, int] = field(default_factory=lambda: {"object": 1})
    named: bool = False
    drawn_from: float | None = None
    listed: int | None = None

    @property
    def classes(self) -> list[str]:
        """Those that can be found. The class of negative examples only keeps its id."""
        return [name for name in self.class_ids if name != NOT_THIS]

    @property
    def roots(self) -> list[Path]:
        return [root for root in (self.yolo, self.crops, self.drawings) if root]

    def check(self, inputs: Collection[Any]) -> None:
        """Refuse what no run may do."""
        if self.table and self.table.suffix.lower() not in (".json", ".jsonl", ".csv"):
            raise DataError(f"{self.table}: the output's name must end in .json (COCO), .jsonl or .csv")
        named = {"objects": self.table, "counts": self.counts, "review": self.review}
        holds: dict[Path, str] = {}
        for kind, file in ((kind, file) for kind, file in named.items() if file):
            if kind != "objects" and file.suffix.lower() != ".csv":
                raise DataError(f"{file}: the name for the {kind} must end in .csv")
            if (other := holds.setdefault(file.resolve(), kind)) != kind:
                raise DataError(f"{file} cannot hold both the {other} and the {kind}")
            refuse_as_input(file, inputs)
        if self.val_share and not self.yolo:
            raise DataError("--val-share needs --yolo")
        for root in self.roots:
            if root.exists() and not root.is_dir():
                raise DataError(f"{root} is a file, not a folder")

    def shortened(self, rows: Iterable[Row]) -> Iterator[Row]:
        return (row | {"objects": row["objects"][: self.listed]} for row in rows)

    @contextmanager
    def claimed(self, images: dict[str, Path]) -> Iterator["Writer"]:
        """Hold every output for this run. What cannot be written is refused here, and what is kept is named."""
        with ExitStack() as held:
            table, counts, review = (
                held.enter_context(OutputFile(file, self.overwrite).claimed()) if file else None
                for file in (self.table, self.counts, self.review)
            )
            lists = {
                place: held.enter_context(WrittenFiles(root / FOLDER_LIST).locked(root))
                for place, root in {root.resolve(): root for root in self.roots}.items()
            }
            classes, folders = list(self.class_ids), list[OutputFolder]()
            if self.yolo:
                folders.append(YoloFolder(lists[self.yolo.resolve()], classes, self.overwrite, self.val_share))
            if self.crops:
                folders.append(Crops(lists[self.crops.resolve()], classes, self.overwrite))
            if self.drawings:
                folders.append(
                    drawings := Drawings(lists[self.drawings.resolve()], classes * self.named, self.overwrite)
                )
                drawings.threshold = self.drawn_from
            writer = Writer(self, table, counts, review, folders, subjects_of(images) if folders else {})
            for subject in writer.subjects.values():
                for folder in folders:
                    folder.check(subject)
                    writer.keeps(folder, subject)
            yield writer


@dataclass
class Writer:
    destinations: Destinations
    table: OutputFile | None
    counts: OutputFile | None
    review: OutputFile | None
    folders: list[OutputFolder]
    subjects: dict[str, Subject]
    kept: set[Path] = field(default_factory=set)

    def keeps(self, folder: OutputFolder, subject: Subject) -> bool:
        files = folder.kept(subject)
        for file in sorted(set(files) - self.kept):
            self.kept.add(file)
            print(f"pfrpn: {file} is not as pfrpn wrote it, so it is kept; --overwrite replaces it", file=sys.stderr)
        return bool(files)

    def write(self, rows: Callable[[], Iterator[Row]], image_root: Path) -> None:
        """`rows` gives all results each time that it is called."""
        destinations = self.destinations
        if self.counts:
            with self.counts.creating() as draft:
                write_csv(draft, count_lines(rows(), destinations.classes))
        if self.review:
            with self.review.creating() as draft:
                write_csv(draft, review_lines(rows()))
        if self.table and self.table.path.suffix.lower() == ".csv":
            with self.table.creating() as draft:
                write_csv(draft, object_lines(destinations.shortened(rows()), destinations.masks))
        elif self.table:
            with self.table.creating() as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
                if self.table.path.suffix.lower() == ".json":
                    leads_to = relative_path(image_root, self.table.path.absolute().parent)
                    write_coco(file, lambda: destinations.shortened(rows()), destinations.class_ids, leads_to)
                else:
                    write_lines(file, destinations.shortened(rows()))
        for folder in self.folders:
            folder.start()
        for row in rows() if self.folders else ():
            for folder in self.folders:
                # Asked again, because someone may have been correcting files during the work.
                if not self.keeps(folder, self.subjects[row["file_name"]]):
                    folder.write(self.subjects[row["file_name"]], row)
        for folder in self.folders:
            folder.finish()


def refuse_as_input(output: Path, inputs: Iterable[Any]) -> None:
    paths = (path for path in inputs if isinstance(path, str | Path) and os.path.exists(path))
    if output.exists() and any(map(output.samefile, paths)):
        raise DataError(f"{output} is an input; choose another name for the output")
