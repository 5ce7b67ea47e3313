"""Reads MATLAB's `.mat` files of versions 4 to 7, as MathWorks' "MAT-File Format" lays them out.

SciPy reads version 4. Its compiled reader of the later ones crashes on damaged files, and unpacks
a whole struct without a limit, so they are read here. Such a file is a list of elements, each a
tag with its type and size, and then its bytes. An array is an element that is made of others.
"""

from __future__ import annotations

import math
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

from . import memory
from .choosing import Unread
from .errors import foreign_reader
from .unpacking import BLOCK_BYTES, BYTES_PER_PART, Allowance

HEADER_BYTES = 128
BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
# These are the types of elements. Names have the types 1 or 16.
ARRAY, COMPRESSED = 14, 15
NUMBER_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4"), 1))
NUMBER_TYPES |= {9: "f8", 12: "i8", 13: "u8", 16: "u1"}
# These are the classes of arrays, and the flags beside the class.
CELL, STRUCT, SPARSE, SINGLE, OPAQUE = 1, 2, 5, 7, 17
DENSE_CLASSES = range(6, 16)
LOGICAL, COMPLEX = 0x200, 0x800

DEEPEST_NESTING = 16
USUAL_COMPRESSION = 16


def recognises(start: bytes) -> bool:
    return start[124:128] in BYTE_ORDERS or _is_version_4(start)


def read(stream: IO[bytes], wanted: str | None, allowance: Allowance) -> dict[str, Any]:
    """Return the variables by name, with structs and cells taken apart.

    If a name is `wanted`, no other variable is looked into, so that none can be in its way.
    """
    data = memoryview(memory.contents(stream))
    owner = re.split(r"[.({]", wanted)[0] if wanted else None
    with foreign_reader("MATLAB"):
        if (order := BYTE_ORDERS.get(bytes(data[124:128]))) is None:
            return _read_version_4(stream, owner)
        variables: dict[str, Any] = {}
        file = _Cursor(data[HEADER_BYTES:], order, allowance, compressed=False)
        while file.position < len(file.data):
            try:
                cursor = file.next_variable()
            except EOFError:
                if any(variables.values()) and owner is not None:
                    break
                raise
            array = _Array.read_header(cursor)
            if array.name and owner in (None, array.name):  # Functions have a nameless variable.
                variables |= _parts(array.name, array, cursor, depth=0)
            elif array.name:
                variables[array.name] = None
        return variables


def _is_version_4(start: bytes) -> bool:
    """Version 4 has no mark, so this looks for a sound header of the first variable."""
    for byte_order, machine in (("<", 0), (">", 1000)):
        kind, rows, columns, imaginary, name_bytes = struct.unpack_from(
            f"{byte_order}5i", start.ljust(20, b"\xff")
        )
        precision, form = divmod(kind - machine, 10)
        if 0 <= precision <= 5 and form <= 2 and min(rows, columns) >= 0 and imaginary in (0, 1):
            name = start[20 : 20 + name_bytes]
            if name.endswith(b"\0") and name[:1].isalpha():
                return True
    return False


def _read_version_4(stream: IO[bytes], wanted: str | None) -> dict[str, Any]:
    stream = memory.random_access(stream)
    found = scipy.io.loadmat(stream, spmatrix=False, variable_names=wanted and [wanted])
    if wanted and not found:  # The message will list what there is.
        return {name: None for name, _, _ in scipy.io.whosmat(stream)}
    return {name: None if array.dtype.kind == "U" else array for name, array in found.items()}


class _Cursor:
    """Reads forward through elements, and unpacks no further than it has come."""

    def __init__(
        self, data: memoryview, order: str, allowance: Allowance, compressed: bool
    ) -> None:
        self.data, self.order, self.allowance, self.position = data, order, allowance, 0
        self._inflater = zlib.decompressobj() if compressed else None
        self._consumed = 0

    def copy_at(self, position: int) -> _Cursor:
        cursor = _Cursor(self.data, self.order, self.allowance, self._inflater is not None)
        cursor.skip_to(position)
        return cursor

    def next_variable(self) -> _Cursor:
        start = self.position
        kind, size = self.tag()
        content = self.take(size)
        if kind != COMPRESSED:
            return _Cursor(self.data[start : self.position], self.order, self.allowance, False)
        return _Cursor(content, self.order, self.allowance, compressed=True)

    def unpacked(self, end: int) -> _Cursor:
        """Return a cursor that can go back for free, unless the bytes up to `end` are too many."""
        if self._inflater is None or end > USUAL_COMPRESSION * len(self.data):
            return self
        whole = self.copy_at(0)
        cursor = _Cursor(whole.take(end), self.order, self.allowance, compressed=False)
        whole.check_sum()
        cursor.position = self.position
        return cursor

    def tag(self) -> tuple[int, int]:
        (first,) = struct.unpack(f"{self.order}I", self.take(4))
        if first >> 16:  # The tag of up to 4 bytes has half the length.
            return first & 0xFFFF, first >> 16
        return first, struct.unpack(f"{self.order}I", self.take(4))[0]

    def numbers(self) -> NDArray[Any]:
        self.skip_to(self.position + -self.position % 8)
        kind, size = self.tag()
        if kind not in NUMBER_TYPES:
            raise ValueError(f"an element has the unknown type {kind}")
        dtype = np.dtype(self.order + NUMBER_TYPES[kind])
        content = self.take(size)
        # MATLAB tags the bytes of a sparse logical matrix as doubles.
        return np.frombuffer(content, np.uint8 if size % dtype.itemsize else dtype)

    def integers(self) -> NDArray[np.int64]:
        return self.numbers().astype(np.int64, casting="same_kind")

    def take(self, size: int) -> memoryview:
        if self._inflater is None:
            self.skip_to(self.position + size)
            return self.data[self.position - size : self.position]
        self.allowance.spend(size)
        if size > BLOCK_BYTES:
            memory.require(2 * size, "reading it")
        taken = bytearray()
        for block in self._inflate(size):
            taken += block
        return memoryview(taken)

    def skip_to(self, position: int) -> None:
        if position < self.position:
            raise ValueError("an array is longer than its tag says")
        if self._inflater is not None:
            for _ in self._inflate(position - self.position):
                pass
        elif position > len(self.data):
            raise EOFError("it is cut short")
        self.position = position

    def check_sum(self) -> None:
        """Unpack the rest, since zlib's checksum comes last."""
        while self._inflater is not None and not self._inflater.eof:
            self._next_block(BLOCK_BYTES)

    def _inflate(self, size: int) -> Iterator[bytes]:
        end = self.position + size
        while self.position < end:
            yield self._next_block(min(end - self.position, BLOCK_BYTES))

    def _next_block(self, most: int) -> bytes:
        assert self._inflater is not None
        packed = self.data[self._consumed : self._consumed + most + 64]
        was_at_end = self._inflater.eof
        block = self._inflater.decompress(packed, most)
        if was_at_end or not (packed or block or self._inflater.eof):
            raise EOFError("it is cut short")
        self._consumed += len(packed) - len(self._inflater.unconsumed_tail)
        self.position += len(block)
        return block


@dataclass(frozen=True)
class _Array:
    """The header of an array. Its content lies between the positions `start` and `end`."""

    start: int
    end: int
    flags: int = 0
    shape: tuple[int, ...] = ()
    name: str = ""

    @classmethod
    def read_header(cls, cursor: _Cursor) -> _Array:
        cursor.skip_to(cursor.position + -cursor.position % 8)
        kind, size = cursor.tag()
        if kind != ARRAY:
            raise ValueError(f"expected an array, not an element of the type {kind}")
        end = cursor.position + size
        if size == 0:
            return cls(end, end)
        flags = int(cursor.integers()[0])
        shape = () if flags & 0xFF == OPAQUE else tuple(cursor.integers().tolist())
        if min(shape, default=0) < 0:
            raise ValueError(f"an array has the shape {shape}")
        name = cursor.numbers().tobytes().decode("latin-1")
        return cls(cursor.position, end, flags, shape, name)


def _parts(name: str, array: _Array, cursor: _Cursor, depth: int) -> Iterator[tuple[str, Any]]:
    kind = array.flags & 0xFF
    if kind == SPARSE or kind in DENSE_CLASSES:
        yield name, Unread(array.shape, kind == SPARSE, partial(_values, array, cursor))
    elif kind in (CELL, STRUCT) and depth < DEEPEST_NESTING:
        cursor = cursor.unpacked(array.end) if depth == 0 else cursor
        for part_name in _part_names(name, array, cursor):
            cursor.allowance.spend(BYTES_PER_PART)
            part = _Array.read_header(cursor)
            yield from _parts(part_name, part, cursor, depth + 1)
            cursor.skip_to(part.end)
    else:
        yield name, None


def _part_names(name: str, array: _Array, cursor: _Cursor) -> Iterator[str]:
    count = math.prod(array.shape)
    if array.flags & 0xFF == CELL:
        return (f"{name}{{{number}}}" for number in range(1, count + 1))
    width, text = cursor.integers().item(), cursor.numbers().tobytes().decode("latin-1")
    fields = [text[at : at + width].partition("\0")[0] for at in range(0, len(text), width or 1)]
    owners = [name] if count == 1 else (f"{name}({number})" for number in range(1, count + 1))
    return (f"{owner}.{field}" for owner in owners for field in fields) if fields else iter(())


def _values(array: _Array, cursor: _Cursor) -> Any:
    with foreign_reader("MATLAB"):
        cursor = cursor.copy_at(array.start)
        if array.flags & 0xFF == SPARSE:
            indices, starts, stored = cursor.integers(), cursor.integers(), cursor.numbers()
            count = starts[-1]  # There may be room for more entries.
            if array.flags & LOGICAL and len(stored) < count:
                stored = stored.view(np.uint8)
            values = _with_imaginary_parts(stored, array, cursor)
            a = scipy.sparse.csc_array((values[:count], indices[:count], starts), array.shape)
        else:
            values = _with_imaginary_parts(cursor.numbers(), array, cursor)
            a = values.reshape(array.shape, order="F")
        if not 0 <= array.end - cursor.position < 8:
            raise ValueError("an array is not as long as its tag says")
        cursor.check_sum()
        return a


def _with_imaginary_parts(real: NDArray[Any], array: _Array, cursor: _Cursor) -> NDArray[Any]:
    if not array.flags & COMPLEX:
        return real.astype(real.dtype.newbyteorder("="))
    # The class gives the precision, since MATLAB stores whole numbers in a narrower type.
    dtype = np.dtype(np.complex64 if array.flags & 0xFF == SINGLE else np.complex128)
    cursor.allowance.spend(real.size * (dtype.itemsize - 2 * real.itemsize))
    values = real.astype(dtype)
    values.imag = cursor.numbers().reshape(values.shape)
    return values
