"""Results as files in a folder: drawings, crops, or a YOLO data set."""

import json
import math
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import ExifTags, Image

from ...common.digests import fingerprint
from ...common.errors import DataError
from ...common.files import atomic
from ...common.settings import read_yaml
from ...images.reading import load_image
from .drawing import confident, draw
from .tables import Row


def plain_name(text: str) -> str:
    """A name that is one safe path component on any system."""
    return re.sub(r"[^\w\- ]", "_", text).encode()[-120:].decode(errors="ignore").strip() or "_"


class OutputFolder:
    """Keeps a list of the files that it wrote, and for which image, so that it never replaces any other file."""

    def __init__(self, root: Path, classes: Sequence[str] = ()) -> None:
        if root.exists() and not root.is_dir():
            raise DataError(f"{root} is a file, not a folder")
        self.root, self.classes = root, classes
        self._list = root / ".pfrpn-files"
        self._owners: dict[str, str] = {}
        self._earlier: dict[str, set[str]] = {}
        for line in self._list.read_text(encoding="utf-8").split("\n") if self._list.exists() else ():
            owner, _, name = line.partition(" ")
            if name and not Path(name).is_absolute() and ".." not in Path(name).parts:
                self._owners[name] = owner
        for name, owner in self._owners.items():
            self._earlier.setdefault(owner, set()).add(name)

    def own_files(self) -> set[Path]:
        return {(self.root / name).resolve() for name in self._owners}

    def write(self, image: Path, row: Row) -> None:
        """Write one image's files in place of those that an earlier run wrote for it."""
        self._owner = fingerprint([type(self).__name__, str(image.resolve())])
        for name in self._earlier.pop(self._owner, ()):
            (self.root / name).unlink(missing_ok=True)
        self._write(image, row, plain_name(row["file_name"].rpartition(".")[0] or row["file_name"]))

    def _write(self, image: Path, row: Row, stem: str) -> None:
        raise NotImplementedError

    def _free(self, stem: str, *patterns: str) -> str:
        """The stem, or a longer one, such that no pattern with it names an existing file."""
        while any((self.root / pattern.format(stem)).exists() for pattern in patterns):
            stem = f"{stem}-{self._owner[:6]}"
        return stem

    @contextmanager
    def _creating(self, name: str) -> Iterator[Path]:
        with atomic(self.root / name) as draft:
            if self._owners.get(name) != self._owner:
                self._owners[name] = self._owner
                with self._list.open("a", encoding="utf-8") as listing:
                    listing.write(f"\n{self._owner} {name}")
            yield draft


class Drawings(OutputFolder):
    """`threshold` picks the confident boxes among the results; None draws them all."""

    def __init__(self, root: Path, classes: Sequence[str], threshold: float | None) -> None:
        super().__init__(root, classes)
        self.threshold = threshold

    def _write(self, image: Path, row: Row, stem: str) -> None:
        results = row["objects"] if self.threshold is None else confident(row["objects"], self.threshold)
        with self._creating(f"{self._free(stem, '{}.jpg')}.jpg") as draft:
            draw(image, results, self.classes).save(draft, "JPEG", quality=90)


class Crops(OutputFolder):
    """One folder a class, with each box cut from the full-size image."""

    def _write(self, image: Path, row: Row, stem: str) -> None:
        image = load_image(image).rgb if row["objects"] else None
        for number, result in enumerate(row["objects"], 1):
            assert image is not None
            label = result["label"]
            folder = label if plain_name(label) == label else f"{plain_name(label)}-{fingerprint(label)[:6]}"
            left, top, right, bottom = result["box"].values()
            with self._creating(self._free(f"{folder}/{stem}_{number}", "{}.png") + ".png") as draft:
                crop = image.crop(
                    (int(left), int(top), max(math.ceil(right), int(left) + 1), max(math.ceil(bottom), int(top) + 1))
                )
                crop.save(draft, "PNG", compress_level=1)


class YoloFolder(OutputFolder):
    """`images/`, `labels/` and `data.yaml`. An image that other tools might read differently is saved upright."""

    def __init__(self, root: Path, classes: Sequence[str]) -> None:
        super().__init__(root, classes)
        self._described = root / "data.yaml"
        if self._described.exists() and not (
            self._list.exists() and read_yaml(self._described).get("names") == list(classes)
        ):
            raise DataError(f"{root} already holds another data set; choose another folder")

    def _write(self, image: Path, row: Row, stem: str) -> None:
        suffix = _plain_suffix(image)
        stem = self._free(stem, "labels/{}.txt", "images/{}.jpg", "images/{}.png")
        lines = []
        for result in row["objects"]:
            left, top, right, bottom = (
                value / row[side] for value, side in zip(result["box"].values(), ("width", "height") * 2, strict=True)
            )
            numbers = ((left + right) / 2, (top + bottom) / 2, right - left, bottom - top)
            lines.append(
                " ".join([str(self.classes.index(result["label"])), *(f"{number:.6f}" for number in numbers)]) + "\n"
            )
        # The labels go first: an image without them would pass for one with no objects.
        with self._creating(f"labels/{stem}.txt") as draft:
            draft.write_text("".join(lines), encoding="utf-8")
        photograph = image.suffix.lower() in (".jpg", ".jpeg")
        with self._creating(f"images/{stem}{suffix or ('.jpg' if photograph else '.png')}") as draft:
            if suffix:
                shutil.copyfile(image, draft)
            else:
                load_image(image).rgb.save(draft, "JPEG" if photograph else "PNG", quality=95, compress_level=1)
        if not self._described.exists():
            with atomic(self._described) as draft:
                names = json.dumps(list(self.classes), ensure_ascii=False)
                draft.write_text(
                    f"# Model-labelled by pfrpn\ntrain: images\nval: images\nnc: {len(self.classes)}\nnames: {names}\n",
                    encoding="utf-8",
                )


def _plain_suffix(image: Path) -> str | None:
    """ ".jpg" for an upright colour JPEG, which every tool reads alike and which is copied as it is."""
    if image.suffix.lower() not in (".jpg", ".jpeg"):
        return None
    with Image.open(image) as image:
        plain = (
            image.format == "JPEG" and image.mode == "RGB" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        )
    return ".jpg" if plain else None
