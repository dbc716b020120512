"""A source as training reads it."""

import sys
from collections.abc import Iterator
from dataclasses import InitVar, dataclass, field
from functools import cached_property

from pyarrow.parquet import read_metadata

from ..common.errors import DataError, ImageError, printable
from ..data.readers.hub import parquet_files
from ..data.records import Annotations, Record
from ..data.sources import Source, in_order
from .augmentation.transforms import Augmentation

MOST_HELD_BYTES = 2**28


@dataclass
class TrainingSource(Source):
    """A source, its share of the mixture, and how its images are varied."""

    weight: float = 1.0
    augmentation: Augmentation = field(default_factory=Augmentation)
    # Draw this many views once, keep them with their frozen features under `cache_dir`, and repeat them.
    cached_views: int = 0
    # A dense model on the same frozen backbone, whose boxes fill in what the views leave unlabelled.
    teacher: str | None = None
    model_labels: bool = True
    # Leave out the images that cannot be opened or that their labels do not fit, in place of stopping.
    skip_unfit: bool = False

    @cached_property
    def held(self) -> list[Record] | None:
        """The records, unless they are streamed. Small files are not, as each worker would read them on every pass."""
        if self.resolved_format == "hub" and not 0 < self._parquet_bytes < MOST_HELD_BYTES:
            if self.skip_unfit:
                raise DataError(f"{self.path}: skip_unfit does not work on a stream")
            return None
        return [record for record in super().records() if not self.skip_unfit or _fits(record)]

    @property
    def _parquet_bytes(self) -> int:
        return sum(file.stat().st_size for file in parquet_files(self))

    @property
    def count(self) -> int:
        if self.held is not None:
            return len(self.held)
        if not self._parquet_bytes:
            raise DataError(f"{self.path}: a remote stream has no length, so the run needs --max_steps")
        return round(self.fraction * sum(read_metadata(file).num_rows for file in parquet_files(self)))

    def records(self, shuffle_seed: int | None = None) -> Iterator[Record]:
        return super().records(shuffle_seed) if self.held is None else in_order(self.held, shuffle_seed)


def _fits(record: Record) -> bool:
    try:
        return bool(record.checked())
    except (DataError, ImageError) as error:
        print(printable(f"pfrpn: left out: {error}"), file=sys.stderr)
        return False


@dataclass
class ListedSource(TrainingSource):
    """Records that are in memory already. `path` only names them."""

    listed: InitVar[Annotations | None] = None

    def __post_init__(self, listed: Annotations | None) -> None:
        vars(self).update(resolved_format="json", _annotations=listed)
