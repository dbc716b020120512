"""A YOLO folder: one text file an image, with a class and a box or polygon on each line."""

from pathlib import Path
from typing import Any

from ...common.errors import DataError
from ...common.settings import read_yaml
from ...images.folders import images_under
from ..records import Record
from ..sources import Source

SPLIT_ALIASES = {"val": ("val", "valid", "validation")}


def read_yolo(source: Source) -> tuple[list[Record], list[str]]:
    path = Path(source.path)
    root = path if path.is_dir() else path.parent
    described = (
        [path]
        if path.is_file()
        else [file for file in (root / "data.yaml", root.parent / "data.yaml") if file.exists()]
    )
    description = read_yaml(described[0]) if described else {}
    names = description.get("names") or {}
    if not names:
        for file in (root / "classes.txt", root / "labels" / "classes.txt"):
            names = [line.strip() for line in _lines(file) if line.strip()] or names
    names = {str(index): str(name) for index, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    own = description if described and described[0].parent == root else {}
    images = _images(root, own, source.split)
    records = [_read_labels(image, root, names) for image in images]
    if records and not any(Path(record.origin).exists() for record in records):
        raise DataError(f"{path}: no image has a label file; the first was looked for at {records[0].origin}")
    return records, list(names.values())


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
    except UnicodeDecodeError as error:
        raise DataError(f"{file}: not UTF-8 text") from error


def _images(root: Path, description: dict[str, Any], split: str | None) -> list[Path]:
    aliases = next((group for group in SPLIT_ALIASES.values() if split in group), (split or "train",))
    stated = next((description[name] for name in aliases if description.get(name)), None)
    if stated is None:
        choices = [folder for name in aliases for folder in (root / name / "images", root / "images" / name)]
        folder = next((choice for choice in choices if choice.is_dir()), None)
        if folder is None and split:
            raise DataError(f"{root}: no split '{split}'")
        return images_under(folder or (root / "images" if (root / "images").is_dir() else root))
    images = []
    for entry in stated if isinstance(stated, list) else [stated]:
        entry = str(entry).replace("\\", "/")
        # Roboflow writes ../train/images for a folder that is beside data.yaml.
        choices = [root / entry.removeprefix("../"), root / str(description.get("path") or "") / entry, root / entry]
        place = next((choice for choice in choices if choice.exists()), None)
        if place is None:
            raise DataError(f"{root}: data.yaml names '{entry}', which does not exist")
        listed = (
            [place.parent / line.strip().replace("\\", "/") for line in _lines(place) if line.strip()]
            if place.is_file()
            else None
        )
        images += images_under(place) if listed is None else listed
    return images


def _read_labels(image: Path, root: Path, names: dict[str, str]) -> Record:
    before, found, after = f"/{image.as_posix()}".rpartition("/images/")
    file = Path(f"{before}/labels/{after}"[1:] if found else image).with_suffix(".txt")
    if not file.exists() and image.with_suffix(".txt").exists():
        file = image.with_suffix(".txt")
    name = image.relative_to(root) if image.is_relative_to(root) else image
    record = Record(name.as_posix(), image, str(file), [], normalized=True)
    for number, line in enumerate(_lines(file), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            index, *values = map(float, line.split())
            if not index.is_integer() or index < 0 or (names and str(int(index)) not in names):
                raise ValueError(f"there is no class {index:g}")
            if len(values) in (4, 5):
                x, y, width, height = values[:4]
                record.boxes.append([x - width / 2, y - height / 2, x + width / 2, y + height / 2])
            elif len(values) >= 6 and len(values) % 2 == 0:
                record.boxes.append([min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])])
            else:
                raise ValueError(f"expected a class and a box or polygon, but found {len(values) + 1} numbers")
        except ValueError as error:
            raise DataError(f"{file}: line {number}: {error}") from error
        record.labels.append(names.get(str(int(index)), str(int(index))))
    return record
