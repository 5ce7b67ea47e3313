"""Plain Sliced ELLPACK arrays, as other libraries take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.indexing import running_starts
from .._base.types import Array

PADDING = -1


def to_sliced(a: Any, height: int) -> tuple[Array, Array, Array]:
    """Returns the offsets, columns and values of a canonical SciPy CSR matrix."""
    rows, lengths = np.arange(a.shape[0]), np.diff(a.indptr)
    widths = np.maximum.reduceat(lengths, rows[::height]).astype(np.int64)
    offsets = running_starts(widths * height)
    index = np.int32 if offsets[-1] < 2**31 else np.int64
    columns, values = np.full(offsets[-1], PADDING, index), np.zeros(offsets[-1], a.dtype)
    # Entry j of a row lies j * height past the row's first slot.
    first_slots = offsets[rows // height] + rows % height
    slots = np.repeat(first_slots - a.indptr[:-1].astype(np.int64) * height, lengths)
    slots += np.arange(a.nnz) * height
    columns[slots], values[slots] = a.indices, a.data
    return offsets.astype(index), columns, values
