"""A project's labels as files for other tools."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from ...boxes.detections import Result
from ...common.written import FOLDER_LIST, WrittenFiles
from ..outputs.folders import subjects_of
from ..outputs.spreadsheets import count_lines, write_csv
from ..outputs.tables import Row, write_coco
from ..outputs.yolo_folder import YoloFolder
from .labels import Labels
from .project import Project
from .storage import CONFIRMED

MIXED = "Model-labelled by pfrpn, but for the boxes that score 1, which a person drew or confirmed"


def row(project: Project, labels: Labels, name: str, suggested: list[Result]) -> Row:
    width, height = labels.images[name].size_wh or project.size_wh(name)
    objects = labels.results(name) + suggested
    return {"id": labels.images[name].id, "file_name": name, "width": width, "height": height, "objects": objects}


def _description(rows: Iterable[Row]) -> str:
    return MIXED if any(found["score"] < 1 for row in rows for found in row["objects"]) else CONFIRMED


def as_coco(project: Project, labels: Labels, rows: list[Row], folder: Path) -> Path:
    with (file := folder / "labels.json").open("w", encoding="utf-8", newline="\n") as text:
        write_coco(text, lambda: rows, labels.class_ids, description=_description(rows))
    return file


def as_counts(project: Project, labels: Labels, rows: list[Row], folder: Path) -> Path:
    write_csv(file := folder / "counts.csv", count_lines(rows, list(labels.class_ids)))
    return file


def as_yolo(project: Project, labels: Labels, rows: list[Row], folder: Path) -> Path:
    (root := folder / "yolo").mkdir()
    output = YoloFolder(WrittenFiles(root / FOLDER_LIST), list(labels.class_ids))
    output.header = f"# {_description(rows)}. To validate, add `val:` with other images.\n"
    subjects = subjects_of({row["file_name"]: project.path(row["file_name"]) for row in rows})
    output.start()
    for one in rows:
        output.write(subjects[one["file_name"]], one)
    # The list of written files holds the way to each image on this machine.
    (root / FOLDER_LIST).unlink()
    return Path(shutil.make_archive(str(root), "zip", root))


TABLES: dict[str, Callable[[Project, Labels, list[Row], Path], Path]] = {
    "coco": as_coco,
    "yolo": as_yolo,
    "counts": as_counts,
}
