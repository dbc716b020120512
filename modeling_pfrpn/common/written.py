"""The list of what pfrpn wrote, which lets a later run tell its own files from a person's."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from filelock import FileLock, Timeout

from .digests import file_digest
from .errors import DataError
from .files import atomic, relative_path

FOLDER_LIST = ".pfrpn-files"


@contextmanager
def only_run(lock_file: Path, output: Path) -> Iterator[None]:
    """Hold a lock that ends with the process, however that ends. A second run is refused at once."""
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise DataError(f"another run is writing {output}; wait for it, or choose another name") from None
    try:
        yield
    finally:
        # A lock checks that its file is still there, so removing it lets no two runs in.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


@dataclass
class Entry:
    """One file. `owner` stands for the image that it was made from, and `source` leads there."""

    file: str
    owner: str = ""
    source: str = ""
    size: int | None = None
    # Two while the file is being replaced. None in a list from release 0.1.0, whose files cannot be checked.
    digests: list[str] = field(default_factory=list)


class WrittenFiles:
    """The entries of one list, a line each, with names that start at its folder. A later line replaces an earlier."""

    def __init__(self, listing: Path) -> None:
        self.listing, self.root = listing, listing.parent
        self.entries: dict[str, Entry] = {}
        self._read()

    def _read(self) -> None:
        for line in self.listing.read_bytes().split(b"\n") if self.listing.exists() else ():
            try:
                owner, _, name = line.decode().rstrip("\r").partition(" ")
                entry = Entry(**json.loads(line)) if line[:1] == b"{" else Entry(name, owner)
                inside = not PureWindowsPath(entry.file).anchor and ".." not in PureWindowsPath(entry.file).parts
            except ValueError, TypeError, IndexError:
                continue  # A line that a crash cut short. Its file then counts as a person's.
            if inside and entry.file:
                self.entries[entry.file] = entry

    def name(self, path: Path) -> str:
        return relative_path(path, self.root)

    def is_ours(self, path: Path) -> bool:
        """Whether the file is, byte for byte, what was written there."""
        entry = self.entries.get(self.name(path))
        return entry is not None and path.is_file() and file_digest(path) in entry.digests

    def is_free(self, path: Path) -> bool:
        """Whether writing there would lose nothing."""
        return not os.path.lexists(path) or self.is_ours(path)

    @contextmanager
    def creating(self, path: Path, owner: str = "", source: Path | None = None) -> Iterator[Path]:
        """As `atomic`. The entry goes first, so that no crash leaves a file of ours off the list."""
        name = self.name(path)
        with atomic(path) as draft:
            yield draft
            leads_to = relative_path(source, self.root) if source else ""
            entry = Entry(name, owner, leads_to, draft.stat().st_size, [file_digest(draft)])
            earlier = self.entries.get(name, entry).digests
            with self.listing.open("a", encoding="ascii") as listing:
                listing.write("\n" + json.dumps(vars(entry) | {"digests": entry.digests + earlier}))
        self.entries[name] = entry

    @contextmanager
    def locked(self, output: Path) -> Iterator[WrittenFiles]:
        """Keep other runs away from `output`, and tidy the list at the end."""
        with only_run(Path(f"{self.listing}.lock"), output):
            self._read()
            yield self
            if present := [entry for entry in self.entries.values() if (self.root / entry.file).exists()]:
                with atomic(self.listing) as draft:
                    draft.write_text("\n".join(json.dumps(vars(entry)) for entry in present), encoding="ascii")


class OutputFile:
    """One file that a command writes. It replaces only its own earlier output, unless told to `overwrite`."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.overwrite = path.resolve() if path.is_symlink() else path, overwrite
        self._written = WrittenFiles(self.path.with_name(f".{self.path.name[-200:]}.pfrpn"))

    def check(self) -> None:
        if self.path.is_dir():
            raise DataError(f"{self.path} is a folder, not a file")
        empty = self.path.is_file() and not self.path.stat().st_size
        if not (self.overwrite or empty or self._written.is_free(self.path)):
            raise DataError(
                f"{self.path} exists and is not as pfrpn wrote it, so it is kept; "
                "choose another name, or pass --overwrite"
            )

    @contextmanager
    def claimed(self) -> Iterator[OutputFile]:
        """Refuse now, before any long work, or else hold the name until the block ends."""
        self.check()
        with self._written.locked(self.path):
            yield self

    @contextmanager
    def creating(self) -> Iterator[Path]:
        with self._written.creating(self.path) as draft:
            yield draft
            self.check()  # Someone may have edited it during the work.


class OutputDirectory:
    """A model's folder, which is written whole or not at all. It replaces only a model, and only an unchanged one.

    Files in it that pfrpn did not write are kept.
    """

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self.path, self.overwrite = path.resolve(), overwrite
        self._aside = self.path.with_name(f".{self.path.name[-200:]}.replaced")

    def check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise DataError(f"{self.path} is a file, not a folder")
        written, files = WrittenFiles(self.path / FOLDER_LIST), list(self.path.glob("*"))
        if files and not (self.path / "config.json").exists():
            raise DataError(f"{self.path} holds other things than a model; choose a new folder")
        ours = "config.json" in written.entries and all(written.is_free(self.path / name) for name in written.entries)
        if files and not (ours or self.overwrite):
            raise DataError(
                f"{self.path} holds a model that is not as pfrpn wrote it, so it is kept; "
                "choose another name, or pass --overwrite"
            )

    @contextmanager
    def claimed(self) -> Iterator[OutputDirectory]:
        """Refuse now, before any long work, or else hold the name until the block ends."""
        with only_run(self._aside.with_suffix(".lock"), self.path):
            self._settle()
            self.check()
            yield self

    @contextmanager
    def creating(self) -> Iterator[Path]:
        try:
            with atomic(self.path) as draft:
                yield draft
                entries = [Entry(file.name, digests=[file_digest(file)]) for file in sorted(draft.iterdir())]
                (draft / FOLDER_LIST).write_text("\n".join(json.dumps(vars(one)) for one in entries), encoding="ascii")
                self.check()
                if self.path.exists():
                    self.path.rename(self._aside)
        finally:
            self._settle()

    def _settle(self) -> None:
        """Finish a replacement, or take back one that was cut short."""
        if self._aside.exists() and not self.path.exists():
            self._aside.rename(self.path)
        elif self._aside.exists():
            earlier = WrittenFiles(self._aside / FOLDER_LIST).entries
            for file in self._aside.iterdir():
                if file.name not in earlier and not os.path.lexists(self.path / file.name):
                    file.rename(self.path / file.name)
            shutil.rmtree(self._aside)
