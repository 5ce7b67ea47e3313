"""Errors that say which file is at fault, and why."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from contextlib import contextmanager


class UnknownFormat(ValueError):
    """The file is in none of the formats, as a README in an archive is."""


class UnfitTable(ValueError):
    """The file is a table of numbers, but not one certain matrix, or not the wanted vector."""


class UnpacksTooFar(ValueError):
    """The file may be sound, but it has passed the limit on unpacking."""


@contextmanager
def naming(name: str, kept: tuple[type[ValueError], ...] = ()) -> Iterator[None]:
    """Put `name` before the message of an error that the content caused.

    Of the classes above, only the `kept` ones stay; the others become a plain `ValueError`.
    """
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"{name}: {error}") from error
    except ValueError as error:
        kind = type(error) if isinstance(error, kept) else ValueError
        raise kind(f"{name}: {error}") from error.__cause__
    except tarfile.TarError as error:
        raise ValueError(f"{name}: the file is damaged or cut short ({error})") from error


@contextmanager
def foreign_reader(kind: str) -> Iterator[None]:
    """Turn whatever another library raises for a damaged file into a `ValueError`."""
    try:
        yield
    except (MemoryError, UnpacksTooFar):
        raise
    except Exception as error:
        raise ValueError(f"not a readable {kind} file ({error})") from error


def shown(text: str | bytes) -> str:
    """Return a user's text in a form that is fit for a message."""
    start = text[:40]
    start = start if isinstance(start, str) else start.decode(errors="replace")
    return repr(start + "..." * (len(text) > 40))
