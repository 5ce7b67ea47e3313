"""Refuses what cannot fit, since Linux would grant the memory and then kill the process."""

from __future__ import annotations

import contextlib
import io
import mmap
from typing import IO, TypeAlias

from .._base.memory import limit
from .._csr.arrays import MAX_DIMENSION

Bytes: TypeAlias = bytes | mmap.mmap

# Reading and converting take at least about this much.
BYTES_PER_ROW = 32
BYTES_PER_ENTRY = 16


def require(size: int, what: str) -> None:
    if size > (available := limit()):
        raise MemoryError(
            f"{what} would take over {size / 1e9:,.1f} GB, "
            f"and there are {available / 1e9:,.1f} GB of memory"
        )


def check_claim(rows: int, columns: int, entries: int) -> None:
    """Refuse the sizes in a header if no such matrix could be built here."""
    if max(rows, columns) > MAX_DIMENSION:
        raise ValueError(
            f"the matrix is {rows} x {columns}; the limit is {MAX_DIMENSION} rows or columns"
        )
    size = rows * BYTES_PER_ROW + entries * BYTES_PER_ENTRY
    require(size, f"{rows:,} rows with {entries:,} entries")


def is_on_disk(stream: IO[bytes]) -> bool:
    return isinstance(stream, io.BufferedReader) and isinstance(stream.raw, io.FileIO)


def random_access(stream: IO[bytes]) -> IO[bytes]:
    """Return the stream, or a copy in memory if going back in it would unpack it again."""
    return stream if is_on_disk(stream) else io.BytesIO(contents(stream))


def contents(stream: IO[bytes]) -> Bytes:
    """Return all of a stream, mapped if it is a file on disk and read otherwise."""
    if stream.seekable():
        stream.seek(0)
        if is_on_disk(stream):
            with contextlib.suppress(OSError, ValueError):  # Not every file system maps files.
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    collected = io.BytesIO()
    while block := stream.read(1 << 20):
        # A small compressed file can unpack to any size, and the matrix needs room too.
        require(2 * collected.tell(), "reading it")
        collected.write(block)
    return collected.getvalue()
