"""What `adapt` is given, as checked records whose boxes are all a person's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...common.errors import DataError
from ...data.records import NOT_THIS, Annotations, Record, numbered
from ...fewshot.examples import Examples, is_saved_set, read_examples
from ...fewshot.support import SupportSet
from ...labelling.folder_job import list_inputs


def _of_support_set(support: SupportSet) -> Iterator[Record]:
    if support.bare:
        raise DataError("this support set is from pfrpn 0.1.0 and holds no pixels: give its examples' annotations")
    for number, image in enumerate(support.images, 1):
        crowd = [False] * len(image.boxes) + [True] * len(image.crowds)
        boxes, labels = torch.cat([image.boxes, image.crowds]).tolist(), image.labels + [NOT_THIS] * len(image.crowds)
        yield Record(
            str(number), image.file, "the support set", boxes, labels, crowd, normalized=True, complete=image.complete
        )


def _read(given: Any, complete: bool) -> Annotations:
    given = SupportSet.load(given) if is_saved_set(given) else given
    if isinstance(given, SupportSet):
        return Annotations(read_examples(_of_support_set(given)).records, given.class_ids)
    return given if isinstance(given, Examples) else read_examples(given, complete)


def _identity(record: Record) -> Any:
    return Path(record.image).resolve() if isinstance(record.image, str | Path) else id(record.image)


def read_labels(support: Any, labelled: Any) -> Annotations:
    """An image that is in both counts once, as it is completely labelled. Its classes keep the support's ids."""
    parts = [_read(given, complete) for given, complete in ((support, False), (labelled, True)) if given is not None]
    if not parts:
        raise DataError("give examples, completely labelled images, or both")
    records = [record for part in parts for record in part.records]
    whole = {_identity(record): record for record in records if record.complete}
    records = [record for record in records if whole.get(_identity(record), record) is record]
    names = [set(_names(part.records)) for part in parts]
    for name in sorted(names[0] - names[-1]):
        if alike := [other for other in names[-1] - names[0] if _plain(other) == _plain(name)]:
            raise DataError(f"the examples have the class '{name}', and the labelled images '{alike[0]}'; rename one")
    if not any(names):
        raise DataError(f"{records[0].origin if records else 'the labels'}: no boxes to learn from")
    if all(names) and names[0].isdisjoint(names[-1]):
        listed = [", ".join(sorted(some)[:5]) for some in names]
        raise DataError(f"the examples ({listed[0]}) and the labelled images ({listed[1]}) have no class in common")
    # Whoever kept a model's box in a corrected file has confirmed it.
    sure = [replace(record, model_labelled=[], confidence=[]) for record in records]
    taught = [one for one in sure if one.complete or not all(one.crowd)]
    return Annotations(taught, numbered(parts[0].class_ids, parts[-1].class_ids))


def _names(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        yield from (
            name for name, crowd in zip(record.labels, record.crowd, strict=True) if not crowd and name != NOT_THIS
        )


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold())) or name


def box_counts(records: Iterable[Record]) -> dict[str, int]:
    return Counter(_names(records))


def read_unlabelled(given: Any, labelled: list[Record]) -> list[Record]:
    """From a folder, a file or a list of images. Those that have labels are left out."""
    if given is None:
        return []
    images = list(list_inputs([Path(given)])[1].values() if isinstance(given, str | Path) else given)
    records = [Record(str(number), image, "unlabelled") for number, image in enumerate(images, 1)]
    known = set(map(_identity, labelled))
    return [record for record in records if _identity(record) not in known]
