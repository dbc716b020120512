"""Results as a YOLO data set: a new one, or more labels for one that exists."""

import io
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from ruamel.yaml import YAML

from ...boxes.detections import CORNERS, Result
from ...boxes.polygons import joined, outlines
from ...common.digests import file_digest, fingerprint
from ...common.errors import DataError, ImageError
from ...common.files import atomic
from ...common.written import WrittenFiles
from ...data.readers.listing import Listing
from ...data.readers.yolo import YoloSet, label_file
from ...images.folders import is_image
from ...images.reading import load_image
from .folders import OutputFolder, Subject
from .tables import Row

HEADER = "# Model-labelled by pfrpn. To validate, add `val:` with other images, or run with --val-share.\n"
LISTS = {"train": "train.txt", "val": "val.txt"}


class YoloFolder(OutputFolder):
    """`images/`, `labels/` and `data.yaml`, or the places and class numbers of the set that is there already."""

    KIND = "labels"
    header = HEADER

    def __init__(
        self, written: WrittenFiles, classes: Sequence[str], overwrite: bool = False, val_share: float | None = None
    ) -> None:
        super().__init__(written, classes, overwrite)
        self._set = existing = YoloSet(Listing(self.root), look_above=False)
        self._described = existing.described_by or self.root / "data.yaml"
        entry = written.entries.get(written.name(self._described))
        self._is_own = not existing.described_by or entry is not None or self._is_from_0_1_0()
        self.val_share = val_share or (existing.description.get("val_share") if self._is_own else None)
        images = existing.listing.images
        labelled = [image for image in images if label_file(image).exists()]
        names = existing.names or {int(name): name for image in labelled for name in existing.record(image).labels}
        self._added = [name for name in classes if name not in names.values()]
        self.names = names | dict(enumerate(self._added, max(names, default=-1) + 1))
        stated = [] if self._is_own and existing.described_by else existing.places(None)
        self._lists = [place for place in stated if place.is_file()]
        self._folder = self._place_for_images(stated, labelled)
        places = {self._folder, *(image.parent for image in labelled)}
        self._members = {image.resolve(): image for image in images if not places.isdisjoint(image.parents)}
        self._by_size: dict[int, list[Path]] = defaultdict(list)
        for image in self._members.values():
            self._by_size[image.stat().st_size].append(image)
        self._stems = {image.with_suffix("") for image in self._members.values()}
        self._rewritten = [self._described] if self._added or val_share or (overwrite and self._is_from_0_1_0()) else []
        self._rewritten += existing.name_files if self._added else []
        if val_share and not self._is_own:
            raise DataError(f"{self._described} sets its own splits; leave out --val-share")
        self._check_descriptions()

    def _is_from_0_1_0(self) -> bool:
        return self._described.exists() and self._described.read_bytes().startswith(b"# Model-labelled by pfrpn\n")

    def _place_for_images(self, stated: list[Path], labelled: list[Path]) -> Path:
        if stated and stated[0].is_dir() and stated[0].resolve().is_relative_to(self.root.resolve()):
            return stated[0]
        training = self._set.images(None) if labelled and not (self.root / "images").is_dir() else []
        usual = (self.root / "images/train", *(image.parent for image in training[:1]), self.root / "images")
        return next((folder for folder in usual if folder.is_dir() and labelled), usual[-1])

    def _check_descriptions(self) -> None:
        lists = [self.root / name for name in LISTS.values()] if self.val_share else []
        for file in () if self.overwrite else (*self._rewritten, *lists):
            if not self.written.is_free(file):
                need = f"has no class {', '.join(map(repr, self._added))}" if self._added else "would have to change"
                raise DataError(
                    f"{file} {need}, and is not as pfrpn wrote it; choose another folder, or pass --overwrite"
                )

    def _in_set(self, subject: Subject) -> Path | None:
        """The image itself if it is part of the set, or else a copy of it that is."""
        if member := self._members.get(subject.path.resolve()):
            return member
        alike = self._by_size.get(subject.path.stat().st_size if subject.digest else -1, ())
        entries = {image: self.written.entries.get(self.written.name(image)) for image in alike}
        # A copy of ours stands for the one input that it was made from, however many others are like it.
        copies = [image for image, entry in entries.items() if not (entry and entry.digests)]
        copies = [image for image in copies if file_digest(image) == subject.digest]
        copies.sort(key=lambda image: image.stem != subject.path.stem)
        converted = (image for image in self._unchecked(subject) if is_image(image) and _is_copy(image, subject.path))
        return next(chain(self._earlier(subject, "copy"), copies, converted), None)

    def _to_check(self, subject: Subject) -> list[Path]:
        image = self._in_set(subject)
        return [label_file(image), *self._earlier(subject, "copy")] if image else self._earlier(subject)

    def check(self, subject: Subject) -> None:
        super().check(subject)
        if self._lists and not self._in_set(subject):
            raise DataError(
                f"{self._lists[0]} lists that set's images, and {subject.path} is not one; choose another folder"
            )

    def write(self, subject: Subject, row: Row) -> None:
        image = self._in_set(subject)
        copied = image is None or (image in self._earlier(subject, "copy") and not self.written.is_ours(image))
        image = image or self._new_place(subject)
        numbers = {name: number for number, name in reversed(self.names.items())}
        lines = [
            " ".join([str(numbers[result["label"]]), *(f"{value:.6f}" for value in _shape(result, row))]) + "\n"
            for result in row["objects"]
        ]
        # The labels go first: an image without them would pass for one with no objects.
        with self._creating(subject, self._label_file(image)) as draft:
            draft.write_bytes("".join(lines).encode())
        if copied:
            with self._creating(subject, image, "copy") as draft:
                draft.write_bytes(_plain_copy(subject.path))

    def _label_file(self, image: Path) -> Path:
        flat = image.with_suffix(".txt").exists() or "images" not in image.relative_to(self.root).parts
        return image.with_suffix(".txt") if flat and not label_file(image).exists() else label_file(image)

    def _new_place(self, subject: Subject) -> Path:
        suffix, stem = ".jpg" if _is_jpeg(subject.path) else ".png", subject.stem
        while True:
            image = self._folder / f"{stem}{suffix}"
            labels = self._label_file(image)
            vacant = not os.path.lexists(image) and (not os.path.lexists(labels) or labels in self._earlier(subject))
            if vacant and image.with_suffix("") not in self._stems:
                self._stems.add(image.with_suffix(""))
                return image
            stem = f"{stem}-{subject.key[:6]}"

    def start(self) -> None:
        """Write the class names. It comes before any label that uses them."""
        self._check_descriptions()
        names = list(self.names.values()) if list(self.names) == list(range(len(self.names))) else self.names
        for file in set(self._rewritten) - {self._described}:
            lines = (self.names.get(number, "") for number in range(max(self.names) + 1))
            self._write_text(file, "".join(f"{' '.join(line.split())}\n" for line in lines))
        if self._described in self._rewritten or not self._described.exists():
            yaml, text = YAML(), io.StringIO()
            if self._described.exists() and not self._is_from_0_1_0():
                content = yaml.load(self._described)
            else:
                content = yaml.load(f"{self.header}train: images")
                content["train"] = self.written.name(self._folder)
            content.update({"nc": max(self.names) + 1, "names": names})
            content.update(LISTS | {"val_share": self.val_share} if self.val_share else {})
            # Other tools read YAML 1.1, in which a class named `no` or `on` needs its quotes.
            yaml.version = (1, 1)
            yaml.dump(content, text)
            self._write_text(self._described, text.getvalue().removeprefix("%YAML 1.1\n---\n"))

    def finish(self) -> None:
        """List the images for training and for validation. An image keeps its side as the set grows."""
        if self.val_share:
            names = [self.written.name(image) for image in Listing(self._folder).images]
            held_out = {name for name in names if int(fingerprint(name), 16) < self.val_share * 16**16}
            for split, file in LISTS.items():
                listed = (name for name in names if (name in held_out) == (split == "val"))
                self._write_text(self.root / file, "".join(f"./{name}\n" for name in listed))

    def _write_text(self, file: Path, text: str) -> None:
        # A person's file that was changed on request stays theirs.
        own = self.written.is_free(file) or self._is_own
        with self.written.creating(file, "description") if own else atomic(file) as draft:
            draft.write_bytes(text.encode(errors="surrogateescape"))


def _shape(result: Result, row: Row) -> np.ndarray:
    """As fractions: a mask's one outline, or else a box's centre and sides."""
    start, end = np.reshape([result["box"][key] for key in CORNERS], (2, 2))
    points = joined(outlines(result)) if "mask" in result else np.stack([(start + end) / 2, end - start])
    return (points / [row["width"], row["height"]]).ravel()


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _plain_copy(source: Path) -> bytes:
    """An upright colour JPEG, which every tool reads alike, as it is; anything else upright and in 8 bits."""
    if _is_jpeg(source):
        with suppress(OSError), Image.open(source) as image:
            if (image.format, image.mode, image.getexif().get(ExifTags.Base.Orientation, 1)) == ("JPEG", "RGB", 1):
                return source.read_bytes()
    buffer = io.BytesIO()
    load_image(source).rgb.save(buffer, "JPEG" if _is_jpeg(source) else "PNG", quality=95, compress_level=1)
    return buffer.getvalue()


def _is_copy(image: Path, source: Path) -> bool:
    try:
        return image.read_bytes() == _plain_copy(source)
    except ImageError:
        return False
