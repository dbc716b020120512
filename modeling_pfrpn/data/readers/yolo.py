"""A YOLO set, as Ultralytics or Darknet lays it out: one text file an image, with a class and a shape on each line."""

import os
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

from ...common.errors import DataError
from ...common.files import relative_path
from ...common.settings import parse_yaml, read_lines, read_yaml
from ...images.folders import images_under, is_image, without_outputs
from ..description import SourceDescription
from ..records import Annotations, Record
from ..splits import USUAL, in_split, split_names, splits_of
from .entries import naming
from .finder import is_usual_folder, tails
from .listing import Listing

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def label_file(image: Path) -> Path:
    """Under `labels` in place of the last folder named `images`, or else beside the image."""
    before, found, after = f"/{image.as_posix()}".rpartition("/images/")
    if not found and "images" in image.absolute().parts:
        before, found, after = f"/{image.absolute().as_posix()}".rpartition("/images/")
    beside = image.with_suffix(".txt")
    apart = Path(f"{before}/labels/{after}"[1:]).with_suffix(".txt")
    return apart if found and (apart.exists() or not beside.exists()) else beside


def description_in(folder: Path) -> Path | None:
    """`data.yaml`, or else the one YAML file that describes a data set."""
    if (folder / "data.yaml").exists():
        return folder / "data.yaml"
    files = sorted(file for pattern in ("[!.]*.yaml", "[!.]*.yml") for file in folder.glob(pattern))
    contents = {file: parse_yaml(file.read_bytes(), file) for file in files}
    found = [file for file, content in contents.items() if isinstance(content, dict) and {"names", "nc"} & {*content}]
    if len(found) > 1:
        raise DataError(f"{folder}: both {found[0].name} and {found[1].name} describe a data set; name the one to read")
    return found[0] if found else None


def is_yolo(listing: Listing) -> bool:
    if description_in(listing.root):
        return True
    texts = {file.stem for file in listing.with_suffix(".txt")}
    inside = any(image.stem in texts and label_file(image).exists() for image in listing.images)
    # Labels in a folder beside this one leave no trace in it.
    return inside or (not listing.annotation_files and any(label_file(image).exists() for image in listing.images))


class YoloSet:
    """`described_by` is the YAML file in the set's folder or, if that is a part of a set, above it."""

    def __init__(self, listing: Listing, look_above: bool = True) -> None:
        self.listing, self.root = listing, listing.root
        self._places = [self.root]
        while look_above and len(self._places) < 3 and is_usual_folder(self._places[-1].resolve().name):
            self._places.append(Path(os.path.normpath(self._places[-1] / "..")))
        self.described_by = listing.file or next(filter(None, map(description_in, self._places)), None)
        self.description: dict[str, Any] = read_yaml(self.described_by) if self.described_by else {}

    @cached_property
    def name_files(self) -> list[Path]:
        above = [place / name for place in self._places[1:] for name in NAME_FILES if (place / name).exists()]
        beside = [label_file(image).with_name("classes.txt") for image in self.listing.images[:1]]
        inside = [file for file in self.listing.files if file.name in NAME_FILES]
        return inside or [file for file in beside if file.exists()] or above

    @cached_property
    def names(self) -> dict[int, str]:
        with naming(f"{self.described_by}: names"):
            if stated := self.description.get("names"):
                if isinstance(stated, str):
                    raise ValueError("expected a list")
                pairs = stated.items() if isinstance(stated, dict) else enumerate(stated)
                return {int(index): str(name) for index, name in pairs}
        names: dict[int, str] = {}
        for file in self.name_files:
            for index, line in enumerate(read_lines(file)):
                if line.strip() and names.setdefault(index, line.strip()) != line.strip():
                    raise DataError(f"{file} and {self.name_files[0]} give class {index} different names")
        return names

    def _locate(self, entry: str, bases: list[Path], origin: object) -> Path:
        """A stated path, or the longest end of it that exists here and still names its split."""
        splits = splits_of(PurePath(entry.replace("\\", "/"), "_")) & USUAL
        for tail in tails(entry):
            for place in (Path(os.path.normpath(base / tail)) for base in bases):
                if place.exists() and splits <= splits_of(PurePath(tail, "_")):
                    return place
        raise DataError(f"{origin} names '{entry}', which does not exist; change that line")

    def places(self, split: str | None) -> list[Path]:
        """The folders or lists of images that the set gives for a split, if it gives any."""
        wanted = split_names(split or "train")
        if not (self.described_by and self.described_by.parent == self.root):
            lists = [file for file in sorted(self.root.glob("*.txt")) if split_names(file.stem) & wanted]
            return [file for file in lists if any(is_image(Path(line.strip())) for line in read_lines(file))]
        stated: Any = next(
            (value for key, value in self.description.items() if value and split_names(str(key)) & wanted), []
        )
        # `path` comes first, as in Ultralytics. It is often from another machine.
        bases = [self.root / str(self.description.get("path") or "").replace("\\", "/"), self.root]
        entries = [str(entry) for entry in (stated if isinstance(stated, list) else [stated])]
        # Roboflow writes ../train/images for a folder that is beside data.yaml.
        entries = [
            entry[3:] if entry.startswith("../") and (self.root / entry[3:]).exists() else entry for entry in entries
        ]
        return [self._locate(entry, bases, self.described_by) for entry in entries]

    def images(self, split: str | None) -> list[Path]:
        images: list[Path] = []
        for place in (places := self.places(split)):
            if place.is_dir():
                images += images_under(place)
            else:
                lines = filter(None, map(str.strip, read_lines(place)))
                images += [self._locate(line, [place.parent, self.root, Path()], place) for line in lines]
        if places:
            return images
        folder = self.root / "images"
        images = [image for image in self.listing.images if image.is_relative_to(folder)] if folder.is_dir() else []
        images = images or without_outputs(self.listing.images, self.root)
        own = split_names(self.root.resolve().name) if split else frozenset()
        return in_split(images, lambda image: own | splits_of(image.relative_to(self.root)), split, self.root)

    def record(self, image: Path) -> Record:
        file = label_file(image)
        record = Record(relative_path(image, self.root), image, str(file), [], normalized=True)
        if not file.exists():
            for other in (place.with_suffix(suffix) for place in (image, file) for suffix in (".xml", ".json")):
                if other.exists():
                    raise DataError(f"{other}: the other images have YOLO labels; save them all in one format")
            return record
        for number, line in enumerate(read_lines(file), 1):
            if line.strip() and not line.lstrip().startswith("#"):
                with naming(f"{file}: line {number}"):
                    index, *values = map(float, line.split())
                    if not index.is_integer() or index < 0 or (self.names and index not in self.names):
                        raise ValueError(f"there is no class {index:g}")
                    record.boxes.append(self._box(values))
                record.labels.append(self.names.get(int(index), str(int(index))))
        return record

    def _box(self, values: list[float]) -> list[float]:
        if len(values) in (4, 5) or (len(values) > 4 and self.description.get("kpt_shape")):
            x, y, width, height = values[:4]
            return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        if len(values) >= 6 and len(values) % 2 == 0:
            return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        raise ValueError(
            f"expected a class and a box or polygon, but found {len(values) + 1} numbers; key points need a kpt_shape"
        )


def read_yolo(source: SourceDescription, listing: Listing) -> Annotations:
    labelled = YoloSet(listing)
    records = [labelled.record(image) for image in labelled.images(source.split)]
    if not any(Path(record.origin).exists() for record in records):
        first = f"; the first was looked for at {records[0].origin}" if records else ""
        raise DataError(f"{source.path}: no image has a label file{first}")
    names = labelled.names or {int(label): label for record in records for label in record.labels}
    return Annotations(records, {name: index + 1 for index, name in sorted(names.items())})
