"""LabelMe and X-AnyLabeling, and labelImg's Create ML files: JSON with the shapes of an image."""

import base64
import math
import os
from pathlib import Path
from typing import Any

from ...images.reading import IMAGE_SUFFIXES
from ..description import SourceDescription
from ..records import Annotations, Record
from .entries import class_name, naming, stated_size
from .finder import ImageFinder
from .shapes import box_round, ellipse_box

WITHOUT_AREA = ("point", "points", "line", "linestrip")


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def _image_of(file: Path, stated: str, source: SourceDescription) -> str:
    """Files get renamed in pairs while the name inside stays, so an image of the file's own name comes first."""
    find, suffix = ImageFinder.beside(file, source), os.path.splitext(stated)[1]
    for name in (file.stem + suffix, stated, *(file.stem + other for other in sorted(IMAGE_SUFFIXES))):
        if os.path.isfile(path := find(name)):
            return path
    return find(stated)


def read_labelme(content: dict[str, Any], file: Path, source: SourceDescription) -> Annotations:
    with naming(file):
        path = _image_of(file, content.get("imagePath") or file.stem, source)
        embedded = not os.path.isfile(path) and content.get("imageData")
        size = stated_size(content.get("imageWidth"), content.get("imageHeight"))
        record = Record(file.stem, base64.b64decode(embedded) if embedded else path, str(file), [], size_wh=size)
        shapes = list(content["shapes"])
    groups: dict[tuple[str, Any], list[Any]] = {}
    for number, shape in enumerate(shapes, 1):
        with naming(f"{file}: shape {number}"):
            kind, points = shape.get("shape_type") or "polygon", shape["points"]
            if kind == "circle":
                radius = math.dist(*points)
                box = ellipse_box(points[0][0], points[0][1], radius, radius)
                points = [box[:2], box[2:]]
            # Polygons of one group are the visible pieces of one object.
            group = shape.get("group_id") if kind == "polygon" else None
            if kind not in WITHOUT_AREA:
                box = box_round(points)
                groups.setdefault((class_name(shape["label"]), (number,) if group is None else group), []).extend(
                    [box[:2], box[2:]]
                )
    with naming(file):
        if shapes and not groups:
            raise ValueError("it has only points and lines, which give no boxes")
    record.labels, record.boxes = [label for label, _ in groups], [box_round(points) for points in groups.values()]
    return Annotations([record])


def is_create_ml(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and "annotations" in first and bool(first.keys() & {"image", "imagefilename"})


def read_create_ml(content: list[Any], file: Path, source: SourceDescription) -> Annotations:
    find, records = ImageFinder.beside(file, source), []
    for number, entry in enumerate(content, 1):
        with naming(f"{file}: entry {number}"):
            name, objects = entry.get("imagefilename") or entry["image"], entry["annotations"]
            boxes = [[one["coordinates"][key] for key in ("x", "y", "width", "height")] for one in objects]
            labels = [class_name(one["label"]) for one in objects]
            records.append(Record(name, find(name), str(file), boxes, labels, box_format="cxcywh"))
    return Annotations(records)
