"""Limits what a file may unpack to, since a few kilobytes can stand for many gigabytes."""

from __future__ import annotations

import importlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from .errors import UnpacksTooFar

# These modules are imported on use, because a Python may have been built without one.
DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}

BYTES_FOR_ANY_FILE = 1 << 28
BYTES_PER_PACKED_BYTE = 100
BYTES_PER_ANNOUNCED_LINE = 128
BYTES_PER_PART = 256  # Listing a part of a struct or a cell takes about this much memory.
BLOCK_BYTES = 1 << 20


class Allowance:
    """How many bytes all the compressed parts of one file may unpack to."""

    def __init__(self, file_size: int) -> None:
        self._limit = BYTES_FOR_ANY_FILE + BYTES_PER_PACKED_BYTE * file_size
        self._spent = 0

    def expect_lines(self, count: int) -> None:
        """Make room for entries that a header announces, however well they compress."""
        self._limit += BYTES_PER_ANNOUNCED_LINE * count

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > self._limit:
            raise UnpacksTooFar(
                f"it unpacks to over {self._limit / 1e6:,.0f} MB, the limit for a file of its "
                "size; if that is as it should be, unpack it first, or save it without compression"
            )

    def charged(self, unpacked: IO[bytes]) -> IO[bytes]:
        """Return a stream of the same bytes that spends this allowance."""
        return io.BufferedReader(_Charged(unpacked, self))


def is_compressed(start: bytes) -> bool:
    return start.startswith(tuple(DECOMPRESSORS))


@contextmanager
def decompressed(stream: IO[bytes], start: bytes, allowance: Allowance) -> Iterator[IO[bytes]]:
    (module,) = (name for magic, name in DECOMPRESSORS.items() if start.startswith(magic))
    with allowance.charged(importlib.import_module(module).open(stream)) as unpacked:
        yield unpacked
        unpacked.seek(0, os.SEEK_END)  # The checksum comes last.


class _Charged(io.RawIOBase):
    """Charges each byte once, when it is first read or skipped."""

    def __init__(self, source: IO[bytes], allowance: Allowance) -> None:
        self._source, self._allowance, self._furthest = source, allowance, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._source.tell()

    def readinto(self, buffer: Any) -> int:
        with _decompressing():
            block = self._source.read(min(len(buffer), BLOCK_BYTES))
        self._reach(self.tell())
        buffer[: len(block)] = block
        return len(block)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            while self.read(BLOCK_BYTES):
                pass
        if whence != os.SEEK_SET:
            offset += self.tell()
        self._reach(offset)
        with _decompressing():
            return self._source.seek(offset)

    def close(self) -> None:
        self._source.close()
        super().close()

    def _reach(self, offset: int) -> None:
        self._allowance.spend(max(offset - self._furthest, 0))
        self._furthest = max(self._furthest, offset)


@contextmanager
def _decompressing() -> Iterator[None]:
    """Report damage in one way, since each decompressor has exceptions of its own."""
    try:
        yield
    except (ValueError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise ValueError(f"the file is damaged or cut short ({error})") from error
