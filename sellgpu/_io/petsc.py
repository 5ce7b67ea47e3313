"""PETSc's binary files: a header, the rows' lengths, the columns and the values, big-endian.

They do not say what their values are. Those of 4 bytes are taken as float32, of 8 as float64 and of
16 as complex128, by where the file ends or its next object starts.
"""

from __future__ import annotations

from typing import IO, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from . import memory

MATRIX, VECTOR = 1211216, 1211214
OBJECTS = (MATRIX, VECTOR, 1211218, 1211219, 1211221)  # with index sets, bags and grids
DENSE = -1  # in place of the number of entries
VALUE_TYPES = tuple(map(np.dtype, (">f4", ">f8", ">c16")))


def recognises(start: bytes) -> bool:
    return _index_type(start, (MATRIX, VECTOR)) is not None


def read(stream: IO[bytes]) -> Any:
    """The first object in the file; a vector comes as a column."""
    start = stream.read(32)
    index = _index_type(start, (MATRIX, VECTOR))
    assert index is not None
    kind, rows = _take(start, 0, index, 2).tolist()
    columns, entries = _take(start, 2, index, 2).tolist() if kind == MATRIX else (1, DENSE)
    if min(rows, columns) < 0 or entries < DENSE:
        raise ValueError(f"the header has a negative size: {rows} x {columns}, {entries} entries")
    header = 4 if kind == MATRIX else 2
    memory.check_claim(rows, columns, rows * columns if entries == DENSE else entries)

    data = memory.contents(stream)
    if entries == DENSE:
        return _values(data, header * index.itemsize, rows * columns).reshape(rows, columns)
    lengths = _take(data, header, index, rows)
    indices = _take(data, header + rows, index, entries)
    if ((lengths < 0) | (lengths > entries)).any() or lengths.sum() != entries:
        raise ValueError(f"the rows' lengths do not add up to the header's {entries} entries")
    indptr = np.concatenate(([0], np.cumsum(lengths)))
    values = _values(data, (header + rows + entries) * index.itemsize, entries)
    return scipy.sparse.csr_array((values, indices, indptr), (rows, columns))


def _index_type(start: bytes, kinds: tuple[int, ...]) -> np.dtype[Any] | None:
    """The integer type in which `start` spells the mark of one of these kinds of object."""
    for size in (4, 8):
        if start.startswith(tuple(kind.to_bytes(size) for kind in kinds)):
            return np.dtype(f">i{size}")
    return None


def _take(data: memory.Bytes, first: int, index: np.dtype[Any], count: int) -> NDArray[Any]:
    if (end := (first + count) * index.itemsize) > len(data):
        raise ValueError(f"the file is cut short: it has {len(data):,} bytes, and needs {end:,}")
    return _native(data, first * index.itemsize, index, count)


def _values(data: memory.Bytes, offset: int, count: int) -> NDArray[Any]:
    for dtype in VALUE_TYPES:
        end = offset + count * dtype.itemsize
        if end == len(data) or _index_type(data[end : end + 8], OBJECTS) is not None:
            return _native(data, offset, dtype, count)
    raise ValueError(
        f"the file is damaged or cut short: its last {len(data) - offset:,} bytes are not "
        f"{count:,} values of 4, 8 or 16 bytes"
    )


def _native(data: memory.Bytes, offset: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    return np.frombuffer(data, dtype, count, offset).astype(dtype.newbyteorder("="))
