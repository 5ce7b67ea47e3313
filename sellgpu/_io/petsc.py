"""Reads PETSc's binary files, which are big-endian objects one after another.

A matrix is a header, the rows' lengths, the columns and the values. No object says what its values
are. Their size follows from where the file ends or its next object starts.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .._base.types import DType
from .._csr.checks import check_indices
from . import memory, petsc_values
from .choosing import Request, Unread, Variable, Variables

# Each object starts with the number of its class, which PETSc's headers call *_FILE_CLASSID.
CLASSES = range(1211213, 1211226)
VECTOR, MATRIX, INDEX_SET = 1211214, 1211216, 1211218
NAMES = {VECTOR: "Vec", MATRIX: "Mat"}
DENSE = -1  # A dense matrix has this in place of the number of entries.


def recognises(start: bytes) -> bool:
    return _index_type(start) is not None


def read(stream: IO[bytes], request: Request) -> Variables:
    """Return the first object that is wanted, as PETSc's own programs would load it.

    The objects are named Mat1, Vec1, Vec2 and so on, and a vector comes as a column. An object of
    another class may own the vectors after it, as a mesh owns its coordinates, so then all are
    returned.
    """
    data = memory.contents(stream)
    index = _index_type(data[:8])
    assert index is not None
    file = _File(data, index, request.petsc_dtype)
    found: Variables = {}
    counts: Counter[int] = Counter()
    while (kind := file.next_array()) is not None:
        counts[kind] += 1
        name, array = f"{NAMES[kind]}{counts[kind]}", file.array()
        # SBAIJ stores only the upper triangle.
        found[name] = Variable(array, unmarked_triangles=("upper",) * array.is_sparse)
        if request.name is not None:
            is_wanted = name == request.name
        elif request.length is None:
            is_wanted = kind == MATRIX
        else:
            is_wanted = request.fits(array) and not file.skipped_other_classes
        if is_wanted:
            return {name: found[name]}
    if not found:
        raise ValueError("this PETSc file has no matrix and no vector")
    return {"Vec1": found["Vec1"]} if request == Request() else found


def _index_type(start: bytes) -> DType | None:
    """Return the integer type in which `start` spells the number of a class, if it does."""
    for size in (4, 8):
        if len(start) >= size and int.from_bytes(start[:size]) in CLASSES:
            return np.dtype(f">i{size}")
    return None


class _File:
    """A position in the bytes of a file, which moves on as they are read."""

    def __init__(self, data: memory.Bytes, index: DType, dtype: str | None) -> None:
        self._data, self._index, self._dtype, self._offset = data, index, dtype, 0
        self._passed_values: list[NDArray[np.void]] = []
        self.skipped_other_classes = False

    def next_array(self) -> int | None:
        """Move to the next matrix or vector and return its class, or None at the end."""
        while self._offset < len(self._data):
            kind = int.from_bytes(self._data[self._offset : self._offset + self._index.itemsize])
            if kind in NAMES:
                return kind
            if kind == INDEX_SET:
                self._integers(int(self._integers(2)[1]))
            else:
                self._skip_other_class()
        return None

    def array(self) -> Unread:
        kind, rows = self._integers(2).tolist()
        columns, entries = self._integers(2).tolist() if kind == MATRIX else (1, DENSE)
        if min(rows, columns) < 0 or entries < DENSE:
            raise ValueError(
                f"the header has a negative size: {rows} x {columns}, {entries} entries"
            )
        memory.check_claim(rows, columns, rows * columns if entries == DENSE else entries)
        if entries == DENSE:
            raw = self._raw_values(rows * columns)
            return Unread((rows, columns), False, lambda: self._decode(raw).reshape(rows, columns))
        lengths, indices = self._integers(rows), self._integers(entries)
        if ((lengths < 0) | (lengths > entries)).any() or lengths.sum() != entries:
            raise ValueError(f"the rows' lengths do not add up to the header's {entries} entries")
        indptr = np.concatenate(([0], np.cumsum(lengths)))
        raw = self._raw_values(entries)

        def read() -> Any:
            a = scipy.sparse.csr_array((self._decode(raw), indices, indptr), (rows, columns))
            check_indices(a, a.indptr, a.indices)
            return a

        return Unread((rows, columns), True, read)

    def _skip_other_class(self) -> None:
        """Such an object does not give its size, so this looks for the next sound array."""
        self.skipped_other_classes = True
        marks = b"|".join(re.escape(kind.to_bytes(self._index.itemsize)) for kind in NAMES)
        for mark in re.compile(marks).finditer(self._data, self._offset):
            self._offset = mark.start()
            with contextlib.suppress(ValueError, MemoryError):
                self.array()
                self._offset = mark.start()
                return
        self._offset = len(self._data)

    def _integers(self, count: int) -> NDArray[Any]:
        end, size = self._offset + count * self._index.itemsize, len(self._data)
        if count < 0:
            raise ValueError(f"the header has a negative size: {count}")
        if end > size:
            raise ValueError(f"the file is cut short: it has {size:,} bytes, and needs {end:,}")
        return self._take(self._index, count).astype(self._index.newbyteorder("="))

    def _raw_values(self, count: int) -> NDArray[np.void]:
        for size in sorted({*petsc_values.SIZES.values()}):
            end = self._offset + count * size
            if end == len(self._data) or _index_type(self._data[end : end + 8]) is not None:
                self._passed_values.append(raw := self._take(np.dtype(f"V{size}"), count))
                return raw
        raise ValueError(
            f"the file is damaged or cut short: its last {len(self._data) - self._offset:,} bytes "
            f"are not {count:,} values of 4, 8 or 16 bytes"
        )

    def _decode(self, raw: NDArray[np.void]) -> NDArray[Any]:
        if self._dtype is None:
            alike = [each for each in self._passed_values if each.dtype == raw.dtype]
            return petsc_values.decode(raw, petsc_values.usual_type(alike))
        if (size := petsc_values.SIZES[self._dtype]) != raw.itemsize and len(raw):
            raise ValueError(
                f"its values have {raw.itemsize} bytes, and petsc_dtype={self._dtype!r} has {size}"
            )
        return petsc_values.decode(raw.view(f"V{size}"), self._dtype)

    def _take(self, dtype: DType, count: int) -> NDArray[Any]:
        numbers = np.frombuffer(self._data, dtype, count, self._offset)
        self._offset += numbers.nbytes
        return numbers
