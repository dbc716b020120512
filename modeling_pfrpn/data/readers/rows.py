"""From a row of a table to a record, for Hub data sets, Parquet files and image folders alike."""

from typing import Any

from ...boxes.detections import CORNERS
from ...common.errors import DataError
from ..description import SourceDescription
from ..records import Record
from .entries import class_name, naming

CATEGORY_NAMES = ("category", "categories", "category_id", "label", "labels", "class", "name")


def lookup(row: Any, column: str) -> Any:
    """The value at a dotted path, through a dict of lists or a list of dicts; None where there is none."""
    for key in column.split("."):
        if isinstance(row, list):
            row = [item.get(key) if isinstance(item, dict) else None for item in row]
        else:
            row = getattr(row, "feature", row)
            row = row.get(key) if isinstance(row, dict) else None
    return row


class RowReader:
    """`columns` is a data set's features, or a row that has every column."""

    def __init__(self, source: SourceDescription, columns: dict[str, Any]) -> None:
        self.source, self._columns = source, columns
        if source.boxes_column and not self._has(source.boxes_column):
            raise DataError(
                f"{source.path}: no column '{source.boxes_column}' among {list(columns)}. "
                "Set boxes_column, to null for images without boxes"
            )
        self._group = "".join((source.boxes_column or "").rpartition(".")[:2])
        self._category = self._column("category_column", CATEGORY_NAMES)
        self._crowd = self._column("crowd_column", ("iscrowd",))
        feature = lookup(columns, self._category)
        self.class_names: list[str] = getattr(getattr(feature, "feature", feature), "names", [])

    def _has(self, column: str) -> bool:
        found = lookup(self._columns, column)
        return found is not None and not (isinstance(found, list) and found and found.count(None) == len(found))

    def _column(self, field: str, usual: tuple[str, ...]) -> str:
        """The column that was set, which must exist, or else one of a usual name beside the boxes."""
        column = getattr(self.source, field)
        if column == getattr(SourceDescription, field):
            return next(filter(self._has, (self._group + name for name in usual)), column)
        if self.source.boxes_column and not self._has(column):
            raise DataError(f"{self.source.path}: no column '{column}' among {list(self._columns)}")
        return column

    def _label(self, value: Any) -> str:
        if value in (None, "", -1):
            return "object"
        return self.class_names[value] if self.class_names else class_name(value)

    def __call__(self, row: dict[str, Any], identifier: Any, image: Any) -> Record:
        source = self.source
        record = Record(str(identifier), image, source.path, box_format=source.box_format, normalized=source.normalized)
        if not source.boxes_column:
            return record

        def values(column: str) -> list[Any]:
            found = lookup(row, column)
            return found if isinstance(found, list) else []

        with naming(record.name):
            group = lookup(row, self._group[:-1])
            if group and not isinstance(group, dict | list):
                raise ValueError(f"'{self._group[:-1]}' holds {group!r}, not boxes")
            record.boxes = lookup(row, source.boxes_column) or []
            if record.boxes and isinstance(record.boxes[0], dict):
                record.boxes, record.box_format = [[box[key] for key in CORNERS] for box in record.boxes], "xyxy"
            record.labels = [self._label(value) for value in values(self._category)]
            record.crowd = [bool(flag) for flag in values(self._crowd)]
            scores = values(f"{self._group}confidence")
            scores = scores if any(scores) else values(f"{self._group}score")
            record.confidence = [1.0 if score is None else float(score) for score in scores]
            marks = values(f"{self._group}model_labelled")
            record.model_labelled = marks if any(marks) else [score < 1 for score in record.confidence]
            record.masks, record.areas = values(f"{self._group}mask"), values(f"{self._group}area")
            if row.get("width") and row.get("height"):
                record.size_wh = (int(row["width"]), int(row["height"]))
        return record
