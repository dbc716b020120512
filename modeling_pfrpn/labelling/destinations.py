"""Where a job's results go, and the checks that come before its work."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..common.errors import DataError
from ..common.files import relative_path
from ..common.written import FOLDER_LIST, OutputFile, WrittenFiles
from ..data.records import NOT_THIS
from .outputs.folders import Crops, Drawings, OutputFolder, Subject, subjects_of
from .outputs.other_tools import LOCAL_FILES, labelling_config, write_detectron2, write_label_studio
from .outputs.spreadsheets import count_lines, object_lines, write_csv
from .outputs.tables import Row, write_coco, write_lines
from .outputs.yolo_folder import YoloFolder
from .review import review_lines

SUFFIXES = {"counts": ".csv", "review": ".csv", "tasks": ".json"}


@dataclass
class Destinations:
    """With no file and no folder, results go to standard output as JSON lines.

    Attributes:
        image_url: What comes before an image's name in Label Studio.
        ids: By name, the images' ids in the table.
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
    label_studio: Path | None = None
    image_url: str | None = None
    ids: dict[str, Any] | None = None
    masks: bool = False
    polygons: bool = False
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

    @property
    def table_kind(self) -> str | None:
        return self.table.suffix.lower() if self.table else None

    @property
    def files(self) -> dict[str, Path]:
        """By what they hold."""
        named = {"objects": self.table, "counts": self.counts, "review": self.review, "tasks": self.label_studio}
        named["interface"] = self.label_studio and self.label_studio.with_suffix(".xml")
        return {kind: file for kind, file in named.items() if file}

    def check(self, inputs: Collection[Any]) -> None:
        """Refuse what no run may do."""
        if self.table and self.table_kind not in (".json", ".jsonl", ".csv", ".pkl"):
            raise DataError(f"{self.table}: the output's name must end in .json (COCO), .jsonl, .csv or .pkl")
        holds: dict[Path, str] = {}
        for kind, file in self.files.items():
            if kind in SUFFIXES and file.suffix.lower() != SUFFIXES[kind]:
                raise DataError(f"{file}: the name for the {kind} must end in {SUFFIXES[kind]}")
            if (other := holds.setdefault(file.resolve(), kind)) != kind:
                raise DataError(f"{file} cannot hold both the {other} and the {kind}")
            refuse_as_input(file, inputs)
        lacks = {
            "--val-share needs --yolo": self.val_share and not self.yolo,
            "--image-url needs --label-studio": self.image_url and not self.label_studio,
            "--polygons needs a COCO file as --output": self.polygons and self.table_kind != ".json",
            "--ids needs a .json, .jsonl or .pkl file as --output": self.ids and self.table_kind in (None, ".csv"),
            "Detectron2's file needs --ids, the COCO file of the images": self.table_kind == ".pkl" and not self.ids,
        }
        if problems := [text for text, lacking in lacks.items() if lacking]:
            raise DataError(problems[0])
        for root in self.roots:
            if root.exists() and not root.is_dir():
                raise DataError(f"{root} is a file, not a folder")

    def shortened(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            yield (
                row
                | {"objects": row["objects"][: self.listed]}
                | ({"id": self.ids[row["file_name"]]} if self.ids else {})
            )

    @contextmanager
    def claimed(self, images: dict[str, Path]) -> Iterator[Writer]:
        """Hold every output for this run. What cannot be written is refused here, and what is kept is named."""
        with ExitStack() as held:
            files = {
                kind: held.enter_context(OutputFile(file, self.overwrite).claimed())
                for kind, file in self.files.items()
            }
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
            writer = Writer(self, files, folders, subjects_of(images) if folders else {})
            for subject in writer.subjects.values():
                for folder in folders:
                    folder.check(subject)
                    writer.keeps(folder, subject)
            yield writer


@dataclass
class Writer:
    destinations: Destinations
    files: dict[str, OutputFile]
    folders: list[OutputFolder]
    subjects: dict[str, Subject]
    kept: set[Path] = field(default_factory=set)

    def keeps(self, folder: OutputFolder, subject: Subject) -> bool:
        files = folder.kept(subject)
        for file in sorted(set(files) - self.kept):
            self.kept.add(file)
            print(f"pfrpn: {file} is not as pfrpn wrote it, so it is kept; --overwrite replaces it", file=sys.stderr)
        return bool(files)

    def _write_table(self, draft: Path, rows: Callable[[], Iterator[Row]], image_root: Path) -> None:
        destinations = self.destinations
        if destinations.table_kind == ".csv":
            write_csv(draft, object_lines(rows(), destinations.masks))
        elif destinations.table_kind == ".pkl":
            write_detectron2(draft, rows())
        else:
            with draft.open("w", encoding="utf-8", newline="\n") as file:
                if destinations.table_kind == ".json":
                    leads_to = relative_path(image_root, self.files["objects"].path.absolute().parent)
                    write_coco(file, rows, destinations.class_ids, leads_to, polygons=destinations.polygons)
                else:
                    write_lines(file, rows())

    def write(self, rows: Callable[[], Iterator[Row]], image_root: Path) -> None:
        """`rows` gives all results each time that it is called."""
        destinations = self.destinations
        url = destinations.image_url or LOCAL_FILES + quote(image_root.name, errors="surrogateescape")
        writers: dict[str, Callable[[Path], Any]] = {
            "objects": lambda draft: self._write_table(draft, lambda: destinations.shortened(rows()), image_root),
            "counts": lambda draft: write_csv(draft, count_lines(rows(), destinations.classes)),
            "review": lambda draft: write_csv(draft, review_lines(rows())),
            "tasks": lambda draft: write_label_studio(draft, rows(), url + "/" * (url[-1] not in "/=")),
            "interface": lambda draft: draft.write_bytes(labelling_config(destinations.classes)),
        }
        for kind, file in self.files.items():
            with file.creating() as draft:
                writers[kind](draft)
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
