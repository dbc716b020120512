"""Errors that name the entry of a file."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...common.errors import DataError


@contextmanager
def naming(entry: object) -> Iterator[None]:
    """Turn what a missing or odd field raises into one line that starts with `entry`."""
    try:
        yield
    except DataError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError, SyntaxError) as error:
        raise DataError(f"{entry}: {f'it has no {error}' if isinstance(error, KeyError) else error}") from error


def stated_size(width: object, height: object) -> tuple[int, int] | None:
    """A size as files write it, where zero or nothing means unknown."""
    size = round(float(str(width or "").strip() or 0)), round(float(str(height or "").strip() or 0))
    return size if all(size) else None


def class_name(value: object) -> str:
    if value is None or not str(value).strip():
        raise ValueError("a class has no name")
    return id_text(value).strip()


def id_text(identifier: object) -> str:
    """7, 7.0 and "7" are the same id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)
