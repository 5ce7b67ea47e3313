"""Errors that say which file is at fault, and why."""

from __future__ import annotations

import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Puts `name` before the message of an error that the content caused."""
    try:
        yield
    except MemoryError as error:
        raise MemoryError(f"{name}: {error}") from error
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    except (EOFError, zlib.error, tarfile.TarError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"{name}: the file is damaged or cut short ({error})") from error


@contextmanager
def foreign_reader(kind: str) -> Iterator[None]:
    """For SciPy's and NumPy's readers, which meet a damaged file with any kind of exception."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"not a readable {kind} file ({error})") from error
