"""Label Studio's JSON and JSON-MIN exports. Positions are percentages of the image."""

from pathlib import Path
from typing import Any

from ...images.folders import is_image
from ..description import SourceDescription
from ..records import Annotations, Record
from .entries import class_name, naming, stated_size
from .finder import ImageFinder
from .shapes import box_round, turned_box

UNREAD = ("radiusX", "rle")
"""The fields of ellipses and brush strokes."""


def is_label_studio(content: Any) -> bool:
    return isinstance(content, list) and any(
        isinstance(task, dict) and ({"data", "annotations"} <= task.keys() or "annotation_id" in task)
        for task in content
    )


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Each region's fields in one dict, or None for a task that nobody has finished."""
    if "data" not in task:
        lists = [value for value in task.values() if isinstance(value, list)]
        return [one for value in lists for one in value if isinstance(one, dict)] if task.get("annotation_id") else None
    finished = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
    if not finished:
        return None
    chosen = max(finished, key=lambda entry: (bool(entry.get("ground_truth")), entry.get("updated_at") or ""))
    # With separate tags for the shape and its label, a region is several results with one id.
    regions: dict[Any, dict[str, Any]] = {}
    for number, result in enumerate(chosen["result"]):
        regions.setdefault(result.get("id", number), {}).update(result | result.get("value", {}))
    return list(regions.values())


def _box(region: dict[str, Any], width: float, height: float) -> list[float]:
    """Corners as fractions. A rectangle turns, in pixels, about its first corner."""
    if "points" in region:
        return [value / 100 for value in box_round(region["points"])]
    x, y, across, down = (float(region[key]) / 100 for key in ("x", "y", "width", "height"))
    box = [x * width, y * height, (x + across) * width, (y + down) * height]
    turned = turned_box(box, float(region.get("rotation") or 0), box[:2])
    return [value / side for value, side in zip(turned, (width, height) * 2, strict=True)]


def read_label_studio(content: list[Any], file: Path, source: SourceDescription) -> Annotations:
    find, records = ImageFinder.beside(file, source), []
    for number, task in enumerate(content, 1):
        with naming(f"{file}: task {number}"):
            if (regions := _regions(task)) is None:
                continue
            texts = [value for value in task.get("data", task).values() if isinstance(value, str)]
            names = [text for text in texts if is_image(Path(text)) or is_image(Path(text.partition("?")[0]))]
            if len(names) != 1:
                raise ValueError(f"expected one image, but it names {len(names)}")
            record = Record(str(task.get("id", number)), find(names[0]), str(file), [], normalized=True)
            for region in regions:
                if region.keys() & UNREAD:
                    raise ValueError("ellipses and brush strokes are not read; export rectangles or polygons")
                if "height" in region or "points" in region:
                    record.size_wh = stated_size(region.get("original_width"), region.get("original_height"))
                    record.boxes.append(_box(region, *record.size_wh or (1, 1)))
                    labels = [value[0] for key, value in region.items() if key.endswith("labels") and value]
                    record.labels.append(class_name(labels[0]) if labels else "object")
            records.append(record)
    with naming(file):
        if not any(record.boxes for record in records):
            raise ValueError("no finished task has a rectangle or a polygon")
    return Annotations(records)
