"""Which reader a path needs."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...common.errors import DataError
from ...images.folders import without_outputs
from ..description import Format, SourceDescription
from ..records import Annotations, Record
from ..splits import USUAL, in_split, splits_of
from .finder import IMAGE_FOLDERS, LABEL_FOLDERS, is_usual_folder
from .imagefolder import METADATA_FILES, read_imagefolder, tables_in
from .json_files import read_json_files
from .listing import Listing
from .xml_files import ROOT_TAGS, parse_xml, read_cvat, read_voc
from .yolo import is_yolo, read_yolo

BY_SUFFIX: dict[str, Format] = {
    ".json": "json",
    ".yaml": "yolo",
    ".yml": "yolo",
    ".jsonl": "imagefolder",
    ".parquet": "hub",
}
SIGNS_OF_A_SET = ("[Aa]nnotations*", "labels", "result.json", "*.coco.json", "instances*.json", "metadata.*")


def read_images(source: SourceDescription, listing: Listing) -> Annotations:
    names = [image.relative_to(listing.root) for image in without_outputs(listing.images, listing.root)]
    chosen = in_split(names, splits_of, source.split, source.path)
    return Annotations([Record(name.as_posix(), listing.root / name, source.path) for name in chosen])


READERS: dict[str, Callable[[SourceDescription, Listing], Annotations]] = {
    "json": read_json_files,
    "yolo": read_yolo,
    "voc": read_voc,
    "cvat": read_cvat,
    "imagefolder": read_imagefolder,
    "images": read_images,
}


def find_format(listing: Listing) -> Format:
    """Files that could hold boxes are read or refused, and never passed over."""
    if listing.file and listing.file.suffix.lower() != ".xml":
        if listing.file.name in METADATA_FILES:
            return "imagefolder"
        if listing.file.suffix.lower() not in BY_SUFFIX:
            raise listing.not_understood()
        return BY_SUFFIX[listing.file.suffix.lower()]
    if not (listing.file or listing.images or listing.with_suffix(".parquet")) and (whole := _set_round(listing.root)):
        return find_format(Listing(whole))
    if not listing.file and is_yolo(listing):
        return "yolo"
    for file in listing.with_suffix(".xml")[:20]:
        if (tag := parse_xml(file).tag) in ROOT_TAGS:
            return "voc" if ROOT_TAGS[tag] == "voc" else "cvat"
    if not listing.file and tables_in(listing):
        return "imagefolder"
    if listing.with_suffix(".parquet"):
        return "hub"
    if listing.with_suffix(".json"):
        return "json"
    if listing.annotation_files:
        raise listing.not_understood()
    return "images"


def _set_round(folder: Path) -> Path | None:
    """The data set of which this folder, by its name, holds only the images or only the labels."""
    for _ in range(2):
        if not is_usual_folder(folder.resolve().name):
            break
        part, folder = folder.resolve().name, Path(os.path.normpath(folder / ".."))
        holds_labels = part.lower() in LABEL_FOLDERS
        signs = (*SIGNS_OF_A_SET, *((*IMAGE_FOLDERS, "train*", "val*") if holds_labels else ()))
        if any(sign.name != part for pattern in signs for sign in folder.glob(pattern)):
            return folder
    return None


def read_annotations(source: SourceDescription, listing: Listing, kind: Format) -> Annotations:
    half = not listing.file and (kind == "images" or not listing.images) and not source.images
    if source.format == "auto" and half and (whole := _set_round(listing.root)):
        folder = listing.root.resolve()
        own = [name for name in folder.relative_to(whole.resolve()).parts if splits_of(Path(name, "_")) & USUAL]
        source, listing = replace(source, path=str(whole), split=source.split or next(iter(own), None)), Listing(whole)
        found = READERS[find_format(listing)](source, listing)
        found.records = [
            record
            for record in found.records
            if any(Path(str(part)[:4096]).resolve().is_relative_to(folder) for part in (record.image, record.origin))
        ]
        if found.records:
            return found
        raise DataError(f"{folder}: the annotations in {whole} do not cover it. If it has no labels, set format=images")
    return READERS[kind](source, listing)
