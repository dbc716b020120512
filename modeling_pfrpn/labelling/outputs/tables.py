"""Results as JSON lines or as a COCO file. Both are written an image at a time."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from ...boxes.detections import CORNERS, Result
from ...boxes.masks import mask_area
from ...boxes.polygons import outlines

Row = dict[str, Any]
"""One image: `file_name`, `width`, `height`, and `objects` in the pipelines' result format. Perhaps an `id`."""

MODEL_LABELLED = "Model-labelled by pfrpn"


def write_lines(file: TextIO, rows: Iterable[Row]) -> None:
    for row in rows:
        file.write(json.dumps(row) + "\n")
        file.flush()


def _annotation(result: Result, polygons: bool) -> dict[str, Any]:
    left, top, right, bottom = (result["box"][key] for key in CORNERS)
    width, height = round(right - left, 3), round(bottom - top, 3)
    entry = {
        "bbox": [left, top, width, height],
        "area": round(width * height, 3),
        "iscrowd": 0,
        "score": result["score"],
    }
    if "mask" not in result:
        return entry | {"segmentation": []}
    shape = [outline.ravel().tolist() for outline in outlines(result)] if polygons else result["mask"]
    return entry | {"area": mask_area(result["mask"]), "segmentation": shape}


def write_coco(
    file: TextIO,
    rows: Callable[[], Iterable[Row]],
    ids: dict[str, int],
    image_root: str | None = None,
    description: str = MODEL_LABELLED,
    polygons: bool = False,
) -> None:
    """`rows` is called twice. `image_root` leads from the file to the folder that its file names start in."""
    results = ((row.get("id", image), result) for image, row in enumerate(rows(), 1) for result in row["objects"])
    sections = {
        "categories": ({"id": number, "name": name, "supercategory": ""} for name, number in ids.items()),
        "images": (
            {"id": row.get("id", number), **{key: row[key] for key in ("file_name", "width", "height")}}
            for number, row in enumerate(rows(), 1)
        ),
        "annotations": (
            {"id": number, "image_id": image, "category_id": ids[result["label"]], **_annotation(result, polygons)}
            for number, (image, result) in enumerate(results, 1)
        ),
    }
    file.write(f'{{"info": {json.dumps({"description": description, "image_root": image_root})}, "licenses": []')
    for name, entries in sections.items():
        file.write(f',\n"{name}": [')
        for index, entry in enumerate(entries):
            file.write(("," if index else "") + "\n" + json.dumps(entry))
        file.write("\n]")
    file.write("}\n")
