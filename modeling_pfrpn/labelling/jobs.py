"""Long jobs: share the work between processes, keep what is finished, and carry on after a crash."""

import hashlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..common.digests import file_state, fingerprint
from ..common.errors import DataError
from ..common.processes import Processes
from ..common.streams import prefetched
from ..data.records import Record
from ..images.reading import ImageError, LoadedImage

Work = Callable[[list[tuple[LoadedImage, Record]]], list[Any]]


class Job:
    """Results by image, in one SQLite journal a process, in a hidden folder beside the output.

    A result is found again only with the same settings and the same image.
    """

    def __init__(self, output: Path | None, settings: Any) -> None:
        self.processes = Processes.join()
        self.settings = fingerprint(settings)
        self.failures = 0
        self.resumable = output is not None
        if output is None:
            self.folder = Path(self.processes.gather(tempfile.mkdtemp() if self.processes.rank == 0 else "")[0])
        else:
            self.folder = output.absolute().with_name(f".{output.absolute().name}.progress")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._own = sqlite3.connect(self.folder / f"{self.processes.rank}.sqlite", timeout=600, isolation_level=None)
        self._own.execute("PRAGMA synchronous = NORMAL")
        self._own.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)")
        self.processes.gather(None)
        self._journals = [sqlite3.connect(path, timeout=600) for path in sorted(self.folder.glob("*.sqlite"))]

    def _key(self, record: Record) -> str:
        content = record.image
        if isinstance(content, bytes):
            content = hashlib.sha256(content).hexdigest()
        elif isinstance(content, str | Path) and os.path.isfile(content):
            content = file_state(content)
        return fingerprint([self.settings, record.id, content, record.boxes, record.labels])

    def _open(self, needed_side: int | None, record: Record) -> tuple[str, tuple[LoadedImage, Record]]:
        return self._key(record), record.open(needed_side)

    def results(self, records: Iterable[Record]) -> Iterator[tuple[Record, Any]]:
        """Each record with what `run` computed for it. Only those that it named as unreadable may be missing."""
        missing = 0
        for record in records:
            if (value := self._result(record)) is not None:
                yield record, value
            elif (missing := missing + 1) > self.failures:
                raise DataError(f"{record.name.removeprefix(': ')} changed during the run; run the command again")

    def _result(self, record: Record) -> Any:
        key = self._key(record)
        for journal in self._journals:
            if row := journal.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone():
                return json.loads(row[0])
        return None

    def run(
        self,
        records: Iterable[Record],
        work: Work,
        needed_side: int | None = None,
        batch_size: int = 1,
        total: int | None = None,
    ) -> None:
        """Do this process's share, decoding the next batch meanwhile. Unreadable images are named and counted."""
        rank, count = self.processes.rank, self.processes.count
        waiting = (record for record in self.processes.share(records, total=total) if self._result(record) is None)
        for batch in prefetched(partial(self._open, needed_side), waiting, batch_size, min(batch_size, 8)):
            opened = {}
            for _, future in batch:
                try:
                    key, pair = future.result()
                    opened[key] = pair
                except ImageError as error:
                    tqdm.write(f"pfrpn: {error}", file=sys.stderr)
                    self.failures += 1
            for key, value in zip(opened, work(list(opened.values())) if opened else [], strict=True):
                self._own.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (key, json.dumps(value)))
        self.failures = sum(self.processes.gather(self.failures))
        if rank == 0 and not all((self.folder / f"{other}.sqlite").exists() for other in range(count)):
            raise DataError(f"{self.folder}: all machines must write their output to one shared folder")

    def __enter__(self) -> Job:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """Drop the journal, unless running the command again has something left to do."""
        for journal in (self._own, *self._journals):
            journal.close()
        if self.processes.rank == 0 and not (self.resumable and (error or self.failures)):
            shutil.rmtree(self.folder)
