"""COCO JSON, and FSOD-VFM's lists of support boxes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...common.errors import DataError
from ...common.settings import read_json
from ...images.folders import ImageFinder
from ..records import Record
from ..sources import Source


def read_coco_or_lists(source: Source) -> tuple[list[Record], list[str]]:
    path = Path(source.path)
    if path.is_dir():
        found = sorted(path.glob("*.coco.json")) or sorted(path.glob(f"{source.split or 'train'}*/*.coco.json"))
        if len(found) != 1:
            raise DataError(f"{path}: found {len(found)} COCO files for this split; name the one to read")
        path = found[0]
    content = read_json(path)
    beside = [path.parent, path.parent / "images"]
    if isinstance(content, dict) and "images" in content and ("annotations" in content or "categories" in content):
        if isinstance(content.get("info"), dict) and content["info"].get("image_root"):
            beside.insert(0, path.parent / str(content["info"]["image_root"]))
        return _read_coco(content, str(path), ImageFinder([Path(source.images)] if source.images else beside))
    if isinstance(content, dict) and content and all(isinstance(entries, list) for entries in content.values()):
        return read_lists(
            content, str(path), ImageFinder([Path(source.images)] if source.images else [*beside, Path()])
        )
    raise DataError(f"{path}: neither a COCO file (images, annotations, categories) nor lists of boxes by class")


def _key(identifier: Any) -> str:
    """7, 7.0 and "7" are the same id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _read_coco(content: dict[str, Any], origin: str, find: ImageFinder) -> tuple[list[Record], list[str]]:
    names: dict[str, str] = {}
    records: dict[str, Record] = {}
    section, index = "", 0
    try:
        section = "categories"
        categories = content.get(section) or []
        for index, category in enumerate(categories):  # noqa: B007
            if names.setdefault(_key(category["id"]), str(category["name"])) != str(category["name"]):
                raise ValueError(f"the id {category['id']} is used twice")
        section = "images"
        for index, image in enumerate(content[section]):  # noqa: B007
            key = _key(image["id"])
            if key in records:
                raise ValueError(f"the id {key} is used twice")
            size = (round(float(image.get("width") or 0)), round(float(image.get("height") or 0)))
            records[key] = Record(
                key, find(image["file_name"]), origin, [], box_format="xywh", size_wh=size if all(size) else None
            )
        section = "annotations"
        for index, entry in enumerate(content.get(section) or []):  # noqa: B007
            record, category = records.get(_key(entry["image_id"])), _key(entry.get("category_id"))
            if record is None:
                raise ValueError(f"no image has the id {entry['image_id']}")
            if names and category not in names:
                raise ValueError(f"no category has the id {category}")
            record.boxes.append(entry["bbox"])
            record.labels.append(names.get(category, category if "category_id" in entry else "object"))
            record.crowd.append(str(entry.get("iscrowd")).lower() in ("1", "1.0", "true"))
            record.areas.append(float(entry.get("area") or 0) or None)
            record.confidence.append(float(entry.get("score", 1)))
            record.model_labelled.append(record.confidence[-1] < 1)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise DataError(f"{origin}: entry {index + 1} of {section}: {problem}") from error
    # Roboflow lists the parent of all classes as a class of its own, with no boxes.
    used = {label for record in records.values() for label in record.labels}
    parents = {
        category.get("supercategory") for category in categories if category.get("supercategory") != category["name"]
    }
    return list(records.values()), [
        name for name in dict.fromkeys(names.values()) if name in used or name not in parents
    ]


def read_lists(
    content: dict[str, list[Any]], origin: str, find: Callable[[str], str]
) -> tuple[list[Record], list[str]]:
    records: dict[str, Record] = {}
    for name, entries in content.items():
        for index, entry in enumerate(entries):
            if not (isinstance(entry, dict) and isinstance(entry.get("image"), str) and "bbox" in entry):
                raise DataError(f"{origin}: entry {index + 1} of '{name}' needs an 'image' and a 'bbox'")
            record = records.setdefault(
                entry["image"], Record(entry["image"], find(entry["image"]), origin, [], box_format="xywh")
            )
            record.boxes.append(entry["bbox"])
            record.labels.append(name)
    return list(records.values()), list(content)
