"""COCO JSON, and FSOD-VFM's lists of support boxes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...common.errors import DataError
from ..description import SourceDescription
from ..records import Annotations, Record
from .entries import class_name, id_text, naming, stated_size
from .finder import ImageFinder


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and "images" in content and ("annotations" in content or "categories" in content)


def read_coco(content: dict[str, Any], file: Path, source: SourceDescription) -> Annotations:
    root = content["info"].get("image_root") if isinstance(content.get("info"), dict) else None
    find = ImageFinder.beside(file, source, *([file.parent / str(root)] if root else []))
    names: dict[str, str] = {}
    records: dict[str, Record] = {}
    with naming(file):
        categories, images = list(content.get("categories") or []), list(content["images"])
        annotations = list(content.get("annotations") or [])
    for number, category in enumerate(categories, 1):
        with naming(f"{file}: entry {number} of categories"):
            if names.setdefault(id_text(category["id"]), name := class_name(category["name"])) != name:
                raise ValueError(f"the id {category['id']} is used twice")
    for number, image in enumerate(images, 1):
        with naming(f"{file}: entry {number} of images"):
            if (key := id_text(image["id"])) in records:
                raise ValueError(f"the id {key} is used twice")
            size = stated_size(image.get("width"), image.get("height"))
            records[key] = Record(key, find(image["file_name"]), str(file), [], box_format="xywh", size_wh=size)
            records[key].negatives = image.get("negatives") or ()
            records[key].complete = image["complete"] if isinstance(image.get("complete"), bool) else None
    for number, entry in enumerate(annotations, 1):
        try:
            add_annotation(entry, records, names)
        except Exception:
            # A block for each of a million entries would double the time that they take.
            with naming(f"{file}: entry {number} of annotations"):
                raise
    # Roboflow lists the parent of all classes as a class of its own, with no boxes.
    used = {label for record in records.values() for label in record.labels}
    parents = {entry.get("supercategory") for entry in categories if entry.get("supercategory") != entry["name"]}
    numbered = all(key.isdecimal() for key in names)
    ids = {name: int(key) if numbered else number for number, (key, name) in enumerate(names.items(), 1)}
    return Annotations(list(records.values()), {name: ids[name] for name in ids if name in used or name not in parents})


def add_annotation(entry: dict[str, Any], records: dict[str, Record], names: dict[str, str]) -> None:
    """Give one annotation, or one entry of a results list, to its image's record."""
    record, category = records.get(id_text(entry["image_id"])), id_text(entry.get("category_id"))
    if record is None:
        raise ValueError(f"no image has the id {entry['image_id']}")
    if names and category not in names:
        raise ValueError(f"no category has the id {category}")
    record.boxes.append(entry["bbox"])
    record.labels.append(names.get(category, category if "category_id" in entry else "object"))
    record.crowd.append(str(entry.get("iscrowd")).lower() in ("1", "1.0", "true"))
    record.areas.append(float(entry.get("area") or 0) or None)
    record.confidence.append(1.0 if entry.get("score") is None else float(entry["score"]))
    record.model_labelled.append(record.confidence[-1] < 1)


def is_lists(content: Any) -> bool:
    if not (isinstance(content, dict) and all(isinstance(entries, list) for entries in content.values())):
        return False
    return any(isinstance(entry, dict) and "bbox" in entry for entries in content.values() for entry in entries)


def read_lists(content: dict[str, list[Any]], file: Path, source: SourceDescription) -> Annotations:
    find = ImageFinder.beside(file, source)
    return lists_as_records(content, str(file), ImageFinder(map(Path, [*find.folders, "."])))


def lists_as_records(content: dict[str, list[Any]], origin: str, find: Callable[[str], str]) -> Annotations:
    records: dict[str, Record] = {}
    for name, entries in content.items():
        if not entries:
            raise DataError(f"{origin}: no example box for '{name}'; add one, or remove the class")
        for number, entry in enumerate(entries, 1):
            if not (isinstance(entry, dict) and isinstance(entry.get("image"), str) and "bbox" in entry):
                raise DataError(f"{origin}: entry {number} of '{name}' needs an 'image' and a 'bbox'")
            record = records.setdefault(
                entry["image"], Record(entry["image"], find(entry["image"]), origin, [], box_format="xywh")
            )
            record.boxes.append(entry["bbox"])
            record.labels.append(name)
    return Annotations(list(records.values()), {name: number for number, name in enumerate(content, 1)})
