"""Running a pipeline over files and folders, as `pfrpn propose` and `pfrpn detect` do."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..boxes.detections import Result
from ..common.errors import DataError, printable
from ..common.files import relative_path
from ..common.processes import Processes
from ..data.records import Record
from ..images.folders import images_under, without_outputs
from ..images.reading import LoadedImage
from .destinations import Destinations
from .jobs import Job
from .outputs.tables import Row, write_lines

NAMED_IN_A_SUMMARY = 5


@dataclass
class Finder:
    """What finds the objects in a batch of images, and everything that its results depend on."""

    find: Callable[[list[LoadedImage]], list[list[Result]]]
    settings: Any
    needed_side: int | None
    batch_size: int
    # From an image's results to the fields of its row.
    fields: Callable[[list[Result]], dict[str, Any]] | None = None


def list_inputs(paths: Sequence[Path]) -> tuple[Path, dict[str, Path]]:
    """The folder that holds all inputs, and the images by their names from there. Earlier outputs are left out."""
    if missing := [path for path in paths if not path.exists()]:
        raise DataError(f"{missing[0]}: no such file or folder")
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in paths]
    # Inputs on another drive than the first keep their whole paths.
    drive = os.path.splitdrive(folders[0])[0].lower()
    root = Path(os.path.commonpath([folder for folder in folders if os.path.splitdrive(folder)[0].lower() == drive]))
    images = [image for path in paths if path.is_dir() for image in without_outputs(images_under(path), path)]
    images = without_outputs([path for path in paths if not path.is_dir()], None) + images
    if not images:
        raise DataError(f"{paths[0]}: no images found")
    return root, {relative_path(image, root): image for image in images}


def summary(rows: Iterable[Row], classes: Iterable[str], failures: int, kept: int) -> str:
    counts, images, empty = Counter(dict.fromkeys(classes, 0)), 0, []
    for row in rows:
        images += 1
        counts.update(result["label"] for result in row["objects"])
        empty += [] if row["objects"] else [row["file_name"]]
    by_class = ", ".join(f"{name}: {count}" for name, count in counts.items())
    named = ", ".join(empty[:NAMED_IN_A_SUMMARY]) + ", ..." * (len(empty) > NAMED_IN_A_SUMMARY)
    parts = [f"{images} image{'s' * (images != 1)}, {counts.total()} box{'es' * (counts.total() != 1)} ({by_class})"]
    parts += [f"{len(empty)} with no box" + f" ({named})" * bool(empty)]
    parts += [f"{failures} unreadable"] * bool(failures) + [f"{kept} of your files kept"] * bool(kept)
    advice = ". Nothing was found: try a lower --threshold" * (not counts.total())
    return printable("pfrpn: " + "; ".join(parts) + advice)


def label_files(root: Path, images: dict[str, Path], destinations: Destinations, load: Callable[[], Finder]) -> int:
    """Find the objects in every image, write the results, and return how many images could not be read.

    `load` is called once the outputs are known to be free.
    """
    records = [Record(name, path, "") for name, path in images.items()]
    place = next(iter([*destinations.files.values(), *(root / "pfrpn" for root in destinations.roots)]), None)
    with nullcontext() if Processes.join().rank else destinations.claimed(images) as writer:
        finder = load()
        with Job(place, finder.settings) as job:
            live = not job.resumable and job.processes.count == 1

            def work(batch: list[tuple[LoadedImage, Record]]) -> list[Row]:
                rows = [
                    {"file_name": record.id, "width": image.size_wh[0], "height": image.size_wh[1]}
                    | (finder.fields(objects) if finder.fields else {"objects": objects})
                    for (image, record), objects in zip(batch, finder.find([image for image, _ in batch]), strict=True)
                ]
                write_lines(sys.stdout, rows if live else ())
                return rows

            def finished() -> Iterator[Row]:
                return (row for _, row in job.results(records))

            job.run(records, work, finder.needed_side, finder.batch_size, len(records))
            if writer and job.failures < len(records):
                write_lines(sys.stdout, () if live or job.resumable else finished())
                writer.write(finished, root)
                listed = destinations.shortened(finished())
                print(summary(listed, destinations.classes, job.failures, len(writer.kept)), file=sys.stderr)
            return job.failures
