"""A folder of images and its labels, which are saved as they are edited."""

import shutil
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import IO

from ...boxes.checks import checked_boxes
from ...boxes.detections import Result
from ...common.errors import DataError, ImageError
from ...common.files import atomic, plain_name, relative_path
from ...data.readers.entries import class_name
from ...data.readers.listing import PROJECT_FILE
from ...data.records import NOT_THIS, Record
from ...data.sources import Source
from ...images.folders import images_under, is_image, without_outputs
from ...images.reading import image_size, load_image
from .importing import with_imported
from .labels import Box, Corners, ImageLabels, Labels
from .storage import read_labels, write_labels

UNDO_STEPS = 100
OWN_FOLDER = ".pfrpn"


class Conflict(DataError):
    """A change was made to labels that are no longer as its author saw them."""


class Project:
    """Images and other tools' labels are only read. Each `author`, such as a tab, undoes only its own changes.

    Attributes:
        imported_suggestions: A model's boxes that came with the folder.
        notices: What could not be opened, and why.
    """

    def __init__(self, root: Path, labels: Path | None = None) -> None:
        if not root.is_dir():
            raise DataError(f"{root}: no such folder")
        self.root, self.file, self.notices = root.absolute(), root.absolute() / PROJECT_FILE, list[str]()
        self.imported_suggestions: dict[str, list[Result]] = {}
        self._lock = threading.RLock()
        self._history: dict[str, deque[tuple[Labels, Labels]]] = defaultdict(lambda: deque(maxlen=UNDO_STEPS))
        images, inside = without_outputs(images_under(self.root), self.root), self.root.resolve()
        self._present = {relative_path(image, self.root) for image in images if image.resolve().is_relative_to(inside)}
        if len(images) > len(self._present):
            self.notices.append(f"Left out: {len(images) - len(self._present)} links that lead outside the folder.")
        self.labels = Labels()
        self._load()
        if labels:
            self.labels, self.imported_suggestions = with_imported(self.labels, self.root, Source(str(labels)))
        elif images and not self.file.exists():
            try:
                self.labels, self.imported_suggestions = with_imported(self.labels, self.root, Source(str(self.root)))
            except (DataError, ImageError) as error:
                self.notices.append(f"The folder's labels were not read; name their file with --labels. {error}")

    @property
    def names(self) -> list[str]:
        images = self.labels.images
        return sorted(name for name in images if name in self._present and not images[name].removed)

    @property
    def detector_folder(self) -> Path:
        return self.root / OWN_FOLDER / "detector"

    def path(self, name: str) -> Path:
        if name not in self._present or not (self.root / name).resolve().is_relative_to(self.root.resolve()):
            raise DataError(f"the project has no image {name}")
        return self.root / name

    def size_wh(self, name: str) -> tuple[int, int]:
        return image_size(self.path(name))

    def record(self, name: str, labels: Labels, class_name: Callable[[int], str]) -> Record:
        boxes, image = labels.images[name].boxes, labels.images[name]
        corners, names = [box.box for box in boxes], [class_name(box.class_id) for box in boxes]
        record = Record(name, self.path(name), "the project", corners, names, [box.crowd for box in boxes])
        return replace(record, size_wh=image.size_wh, complete=bool(image.complete), negatives=image.negatives)

    def _stamp(self) -> tuple[int, int] | None:
        return (self.file.stat().st_mtime_ns, self.file.stat().st_size) if self.file.exists() else None

    def _load(self) -> None:
        self.labels = self._with_all_images(read_labels(self.file) if self.file.exists() else Labels())
        self._saved = self._stamp()

    def _with_all_images(self, labels: Labels) -> Labels:
        ids = count(max((image.id for image in labels.images.values()), default=0) + 1)
        new = {name: ImageLabels(next(ids)) for name in sorted(self._present - labels.images.keys())}
        return replace(labels, images=labels.images | new)

    @contextmanager
    def _changing(self) -> Iterator[Labels]:
        with self._lock:
            # Another program may have written the file.
            if self.file.exists() and self._stamp() != self._saved:
                self._load()
            yield self.labels

    def _save(self, labels: Labels, author: str | None) -> None:
        labels = replace(labels, edits=self.labels.edits + 1)
        write_labels(self.file, labels, self._present)
        if author is not None:
            self._history[author].append((self.labels, labels))
        self.labels, self._saved = labels, self._stamp()

    def edit(
        self, author: str, name: str, revision: str, boxes: Sequence[Box], rejected: Sequence[Corners], complete: bool
    ) -> ImageLabels:
        """Replace an image's labels, which the author saw at `revision`. New boxes get their ids."""
        size_wh = self.size_wh(name)
        clipped = checked_boxes([*(box.box for box in boxes), *rejected], size_wh, name).round(3)
        if (clipped[:, 2:] <= clipped[:, :2]).any():
            raise DataError(f"{name}: a box has no area")
        corners = list(map(tuple, clipped.tolist()))
        with self._changing() as labels:
            before = labels.images[name]
            if before.revision != revision or any(box.class_id not in labels.classes for box in boxes):
                raise Conflict(f"{name} was changed elsewhere, so this edit was not saved")
            known, new_ids = {box.id: box.id for box in before.boxes}, count(labels.last_box_id + 1)
            saved = tuple(
                replace(box, box=at, id=known.pop(box.id) if box.id in known else next(new_ids))
                for box, at in zip(boxes, corners, strict=False)
            )
            image = ImageLabels(
                before.id, size_wh, saved, tuple(corners[len(boxes) :]), complete, edited=labels.edits + 1
            )
            self._save(replace(labels, images=labels.images | {name: image}, last_box_id=next(new_ids) - 1), author)
            return image

    def remove(self, author: str, name: str) -> None:
        """Leave an image out of the project. Its file stays."""
        self.path(name)
        with self._changing() as labels:
            self._save(
                replace(labels, images=labels.images | {name: replace(labels.images[name], removed=True)}), author
            )

    def add_class(self, author: str, name: str) -> int:
        """The id of the class of this name, which is made if it is new."""
        with self._changing() as labels:
            if (name := _checked_name(name)) not in labels.class_ids:
                number = labels.last_class_id + 1
                self._save(replace(labels, classes=labels.classes | {number: name}, last_class_id=number), author)
            return self.labels.class_ids[name]

    def rename_class(self, author: str, old: str, new: str) -> int:
        """Under the name of another class, its boxes become that class's. Returns the id that they have now."""
        with self._changing() as labels:
            if old not in labels.class_ids:
                raise Conflict(f"the class {old} was changed elsewhere, so this edit was not saved")
            number, images = labels.class_ids[old], dict(labels.images)
            target = labels.class_ids.get(new := _checked_name(new), number)
            for name, image in labels.images.items() if target != number else ():
                if any(box.class_id == number for box in image.boxes):
                    boxes = (replace(box, class_id=target) if box.class_id == number else box for box in image.boxes)
                    images[name] = replace(image, boxes=tuple(boxes))
            classes = {key: name for key, name in labels.classes.items() if key != number} | {target: new}
            merged = labels.merged | ({} if target == number else {number: target})
            self._save(replace(labels, classes=classes, images=images, merged=merged), author)
            return target

    def use_detector(self, class_ids: dict[str, int]) -> None:
        """Record that the detector in `detector_folder` has these classes; with none, that it is not used."""
        with self._changing() as labels:
            self._save(replace(labels, detector=class_ids), None)

    def undo(self, author: str) -> str | None:
        """Take back the author's last change, unless another builds on it. Returns its image, if it had one alone."""
        with self._changing() as labels:
            if not self._history[author]:
                raise DataError("there is nothing to undo")
            before, after = self._history[author].pop()
            names = [name for name, image in before.images.items() if image is not after.images[name]]
            images = labels.images | {name: before.images[name] for name in names}
            classes = labels.classes if before.classes == after.classes else before.classes
            untouched = all(labels.images[name] == after.images[name] for name in names)
            untouched &= classes is labels.classes or labels.classes == after.classes
            if not (untouched and all(box.class_id in classes for image in images.values() for box in image.boxes)):
                raise Conflict("that was changed elsewhere since, so it was not undone")
            merged = {old: new for old, new in labels.merged.items() if old not in classes}
            self._save(replace(labels, images=images, classes=classes, merged=merged), None)
            return names[0] if len(names) == 1 else None

    def add_image(self, name: str, content: IO[bytes]) -> str:
        """Copy an image into the folder, under a name that no other file has, and return that name."""
        wanted = Path(plain_name(name.replace("\\", "/").rpartition("/")[2]))
        if not is_image(wanted):
            raise ImageError(f"{wanted}: not the name of an image file")
        with self._changing() as labels:
            choices = (wanted.with_stem(wanted.stem + f" ({number})" * (number > 1)).name for number in count(1))
            taken = {other.casefold() for other in (*labels.images, *(file.name for file in self.root.iterdir()))}
            name = next(choice for choice in choices if choice.casefold() not in taken)
            with atomic(self.root / name) as draft:
                with draft.open("wb") as file:
                    shutil.copyfileobj(content, file)
                try:
                    load_image(draft, 64)
                except ImageError as error:
                    raise ImageError(str(error).replace(str(draft), str(wanted))) from error
            self._present = self._present | {name}
            self.labels = self._with_all_images(labels)
            return name


def _checked_name(name: str) -> str:
    if name.strip() == NOT_THIS:
        raise DataError(f"{NOT_THIS} is not a class: delete a box to say that it is not wanted")
    return class_name(name)
