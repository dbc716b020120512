"""A project's file: COCO, with what else the project knows in fields that other tools pass over."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...common.errors import DataError
from ...common.files import atomic
from ...common.settings import read_json, validated
from ...data.readers.entries import naming
from .labels import Corners, ImageLabels, Labels

FORMAT_VERSION = 1
CONFIRMED = "Drawn or confirmed by a person"
OWN_FIELDS = ("last_class_id", "last_box_id", "edits", "merged", "detector")


def _xywh(box: Corners) -> list[float]:
    return [box[0], box[1], round(box[2] - box[0], 3), round(box[3] - box[1], 3)]


def _corners(bbox: list[float]) -> Corners:
    return bbox[0], bbox[1], round(bbox[0] + bbox[2], 3), round(bbox[1] + bbox[3], 3)


def _add(section: dict[str, list[Any]], name: str, image: ImageLabels) -> None:
    entry: dict[str, Any] = {"id": image.id, "file_name": name}
    if image.size_wh:
        entry |= {"width": image.size_wh[0], "height": image.size_wh[1]}
    more = {"rejected": list(map(_xywh, image.rejected)), "removed": image.removed, "edited": image.edited}
    more["negatives"] = list(map(_xywh, image.negatives))
    entry |= {key: value for key, value in more.items() if value}
    section["images"].append(entry | ({} if image.complete is None else {"complete": image.complete}))
    for box in image.boxes:
        bbox = _xywh(box.box)
        annotation: dict[str, Any] = {"id": box.id, "image_id": image.id, "category_id": box.class_id, "bbox": bbox}
        annotation |= {"area": round(bbox[2] * bbox[3], 3), "iscrowd": int(box.crowd), "origin": box.origin}
        section["annotations"].append(annotation)


def write_labels(file: Path, labels: Labels, present: Collection[str]) -> None:
    """Images that nobody has labelled, or that are removed or missing, are set aside: they would pass for empty."""
    listed, aside = (dict[str, list[Any]](images=[], annotations=[]) for _ in range(2))
    for name, image in labels.images.items():
        _add(listed if image.size_wh and name in present and not image.removed else aside, name, image)
    own = {"format_version": FORMAT_VERSION, "set_aside": aside} | {key: getattr(labels, key) for key in OWN_FIELDS}
    info = {"description": CONFIRMED, "pfrpn_project": own}
    categories = [{"id": number, "name": name, "supercategory": ""} for name, number in labels.class_ids.items()]
    with atomic(file) as draft:
        draft.write_text(json.dumps({"info": info, "licenses": [], "categories": categories} | listed), "ascii")


def read_labels(file: Path) -> Labels:
    content = read_json(file)
    with naming(file):
        own = content["info"]["pfrpn_project"]
        if own["format_version"] > FORMAT_VERSION:
            raise DataError(f"{file} has format {own['format_version']}; upgrade pfrpn to open it")
        classes = {entry["id"]: entry["name"] for entry in content["categories"]}
        images, boxes = dict[str, Any](), dict[int, list[Any]]()
        for entry in content["images"] + own["set_aside"]["images"]:
            images[entry["file_name"]] = {key: entry[key] for key in {"id", "complete", "removed", "edited"} & {*entry}}
            images[entry["file_name"]] |= {
                "size_wh": (entry["width"], entry["height"]) if "width" in entry else None,
                "rejected": list(map(_corners, entry.get("rejected", ()))),
                "boxes": boxes.setdefault(entry["id"], []),
            }
        for entry in content["annotations"] + own["set_aside"]["annotations"]:
            if entry["category_id"] not in classes:
                raise ValueError(f"no category has the id {entry['category_id']}")
            box = {"id": entry["id"], "class_id": entry["category_id"], "box": _corners(entry["bbox"])}
            boxes[entry["image_id"]].append(box | {"origin": entry["origin"], "crowd": entry["iscrowd"]})
        return validated(Labels, {"classes": classes, "images": images} | {key: own[key] for key in OWN_FIELDS}, file)
