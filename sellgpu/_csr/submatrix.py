"""Takes rows and columns of a CSR matrix (`_kernels/csr/submatrix.cuh`)."""

from __future__ import annotations

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import ENTRIES, Csr, Unsorted, count_items
from .permutation import sort_rows


def submatrix(backend: Backend, a: Csr, rows: Array, columns: Array) -> Csr:
    """Return `a[np.ix_(rows, columns)]`. Values are only moved, so they may be of any type.

    The indices are integer arrays within the shape, in any order and with repeats. This waits.
    """
    located = locate_submatrix(backend, a, rows, columns)
    return located._replace(data=primitives.gather(backend, a.data, located.data))


def locate_submatrix(backend: Backend, a: Csr, rows: Array, columns: Array) -> Csr:
    """As `submatrix`, for a pattern. Each entry's value is its int64 position in `a`."""
    xp, shape = backend.xp, (len(rows), len(columns))
    rows, columns = backend.asarray(rows, np.int32), backend.asarray(columns, np.int32)

    # Invert `columns`: list the new columns that each old one becomes.
    new_columns = primitives.sort_order(backend, columns, a.shape[1])
    old_columns = primitives.gather(backend, columns, new_columns)
    column_starts = primitives.count_below(backend, old_columns, a.shape[1] + 1)

    # The candidates are the entries of a[rows, :].
    row_starts = xp.zeros(len(rows) + 1, np.int64)
    backend.run("measure_taken_rows", (), len(rows), rows, a, row_starts[1:])
    backend.accumulate(row_starts)
    candidates = primitives.last(backend, row_starts)
    walk = (count_items(backend, candidates), len(rows), rows, row_starts, a, column_starts)

    # Each candidate is copied as often as its column is listed.
    copy_starts = xp.zeros(candidates + 1, np.int64)
    backend.run("count_taken_entries", (), *walk, copy_starts[1:], grain=ENTRIES)
    backend.accumulate(copy_starts)
    entries = primitives.last(backend, copy_starts)
    indptr = primitives.gather(backend, copy_starts, row_starts)
    result = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, np.int64))
    backend.run("list_taken_entries", (), *walk, new_columns, copy_starts, result, grain=ENTRIES)
    del copy_starts

    if primitives.find(backend, "find_descent", (), len(columns), columns) is None:
        return result
    return sort_rows(backend, Unsorted.of(result))
