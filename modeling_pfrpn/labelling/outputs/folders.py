"""Results as files in a folder, a few for each image: drawings and crops."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...boxes.detections import CORNERS, confident
from ...common.digests import file_digest, fingerprint
from ...common.errors import DataError
from ...common.files import plain_name
from ...common.written import WrittenFiles
from ...images.reading import load_image
from .drawing import draw
from .tables import Row


@dataclass(frozen=True)
class Subject:
    """An input image. Its `key` stays when the file is moved, and changes when another takes its name."""

    path: Path
    stem: str
    digest: str
    key: str


def subjects_of(names: dict[str, Path]) -> dict[str, Subject]:
    """By their names in the results. A file that cannot be opened is left for the job to name."""
    subjects, copies = {}, Counter[tuple[str, str]]()
    for name, path in names.items():
        digest = file_digest(path) if os.access(path, os.R_OK) else ""
        copies[path.name, digest] += 1
        stem = plain_name(name.removesuffix(PurePosixPath(name).suffix))
        subjects[name] = Subject(path, stem, digest, fingerprint([path.name, digest, copies[path.name, digest]]))
    return subjects


class OutputFolder:
    """Replaces a file only while it is what pfrpn wrote there for the same image, unless told to `overwrite`."""

    KIND = ""

    def __init__(self, written: WrittenFiles, classes: Sequence[str], overwrite: bool = False) -> None:
        self.written, self.root, self.classes, self.overwrite = written, written.root, list(classes), overwrite
        self._files: dict[str, set[Path]] = defaultdict(set)
        for entry in written.entries.values():
            self._files[entry.owner].add(self.root / entry.file)

    def _unchecked(self, subject: Subject) -> list[Path]:
        """What release 0.1.0 wrote for an image at this path. It stored no checksums."""
        owner = fingerprint([type(self).__name__, str(subject.path.resolve())])
        return sorted(filter(os.path.lexists, self._files.get(owner, ())))

    def _earlier(self, subject: Subject, kind: str | None = None) -> list[Path]:
        return sorted(filter(os.path.lexists, self._files.get(f"{kind or self.KIND} {subject.key}", ())))

    def _replaced(self, subject: Subject) -> list[Path]:
        return self._earlier(subject) + self._unchecked(subject)

    def kept(self, subject: Subject) -> list[Path]:
        """The files of this image that a person has made or changed. While there are any, it is passed over."""
        if self.overwrite:
            return []
        return [path for path in self._to_check(subject) if not self.written.is_free(path)]

    def _to_check(self, subject: Subject) -> list[Path]:
        return self._replaced(subject)

    def check(self, subject: Subject) -> None:
        """Refuse, before the work, what cannot be done for this image."""
        entries = (self.written.entries.get(self.written.name(path)) for path in self.kept(subject))
        if any(entry and not entry.digests for entry in entries):
            raise DataError(
                f"{self.root} holds files from pfrpn 0.1.0, which cannot be checked for changes, so they are kept; "
                "choose another folder, or pass --overwrite once"
            )

    def write(self, subject: Subject, row: Row) -> None:
        """Write one image's files in place of those that an earlier run wrote for it."""
        raise NotImplementedError

    def start(self) -> None:
        """Write what must come before any image's files."""

    def finish(self) -> None:
        """Write what follows from all of them."""

    def _free_stem(self, subject: Subject, stem: str, *patterns: str) -> str:
        """The stem, or a longer one, such that no pattern with it names a file of someone else or of another image."""
        own = self._replaced(subject)
        while not all(
            path in own or not os.path.lexists(path) for path in (self.root / name.format(stem) for name in patterns)
        ):
            stem = f"{stem}-{subject.key[:6]}"
        return stem

    def _creating(self, subject: Subject, path: Path, kind: str | None = None) -> AbstractContextManager[Path]:
        return self.written.creating(path, f"{kind or self.KIND} {subject.key}", subject.path)


class Drawings(OutputFolder):
    """`threshold` picks the confident boxes among the results; None draws them all."""

    KIND = "drawing"
    threshold: float | None = None

    def write(self, subject: Subject, row: Row) -> None:
        results = row["objects"] if self.threshold is None else confident(row["objects"], self.threshold)
        earlier = self._replaced(subject)
        path = earlier[0] if earlier else self.root / f"{self._free_stem(subject, subject.stem, '{}.jpg')}.jpg"
        with self._creating(subject, path) as draft:
            draw(subject.path, results, self.classes).save(draft, "JPEG", quality=90)


class Crops(OutputFolder):
    """One folder a class, with each box cut from the full-size image."""

    KIND = "crop"

    def _folder(self, label: str) -> str:
        """The class's name, with a suffix if some system would refuse it or take it for another's."""
        alike = sum(name.casefold() == label.casefold() for name in self.classes)
        return label if plain_name(label) == label and alike < 2 else f"{plain_name(label)}-{fingerprint(label)[:6]}"

    def write(self, subject: Subject, row: Row) -> None:
        stale = set(self._replaced(subject))
        image = load_image(subject.path).rgb if row["objects"] else None
        for number, result in enumerate(row["objects"], 1):
            assert image is not None
            stem = self._free_stem(subject, f"{self._folder(result['label'])}/{subject.stem}_{number}", "{}.png")
            left, top, right, bottom = (result["box"][key] for key in CORNERS)
            box = (int(left), int(top), max(math.ceil(right), int(left) + 1), max(math.ceil(bottom), int(top) + 1))
            with self._creating(subject, path := self.root / f"{stem}.png") as draft:
                image.crop(box).save(draft, "PNG", compress_level=1)
            stale.discard(path)
        for path in stale:
            path.unlink()
