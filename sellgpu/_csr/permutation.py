"""Permutes a square CSR matrix symmetrically, and sorts the entries within rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import ENTRIES, Csr, Unsorted, count_items, on_rows

LONGEST_COUNTED = 384  # as in csr/permutation.cuh


@dataclass(frozen=True, eq=False)
class Order:
    """A permutation and its inverse, as int32, so that applying either one is a gather."""

    rows: Array  # the old number of each new row
    places: Array  # the new number of each old row

    @classmethod
    def of(cls, backend: Backend, rows: Array) -> Order:
        rows, numbers = backend.asarray(rows, np.int32), primitives.arange(backend, len(rows), "i4")
        places = backend.xp.empty(len(rows), np.int32)
        return cls(rows, primitives.scatter(backend, places, rows, numbers))

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.places.nbytes


def permute(backend: Backend, csr: Csr, places: Array) -> Csr:
    """Return the matrix in which row and column `i` have become `places[i]`.

    Values are only moved, so they may be of any type.
    """
    columns = primitives.gather(backend, places, csr.indices)
    return sort_rows(backend, Unsorted.of(csr)._replace(indices=columns), places)


def sort_rows(backend: Backend, csr: Unsorted, places: Array | None = None) -> Csr:
    """Return the canonical CSR form. With `places`, row `i` becomes row `places[i]`.

    This waits only if `csr.longest` allows for long rows.
    """
    xp, rows, nnz, size = backend.xp, csr.shape[0], csr.entries, (csr.data.itemsize,)

    def starts(places: Array | None, shortest: int) -> Array:
        indptr = xp.zeros(rows + 1, np.int64)
        backend.run(
            "measure_permuted", (), rows, csr.begins, csr.ends, places, shortest, indptr[1:]
        )
        backend.accumulate(indptr)
        return indptr

    long_entries = 0
    if csr.longest > LONGEST_COUNTED:
        long_entries = primitives.last(backend, long_indptr := starts(None, LONGEST_COUNTED + 1))
    if long_entries:
        keys = xp.empty(long_entries, np.int64)
        long_rows = count_items(backend, long_entries), rows, long_indptr
        arguments = csr.begins, csr.indices, csr.shape[1], keys
        backend.run("key_long_rows", (), *long_rows, *arguments, grain=ENTRIES)
        order = primitives.sort_order(backend, keys, rows * csr.shape[1])
        del keys, arguments

    indptr = (
        starts(places, 0) if places is not None or csr.sorted_indptr is None else csr.sorted_indptr
    )
    result = Csr(csr.shape, indptr, xp.empty(nnz, np.int32), xp.empty(nnz, csr.data.dtype))
    on_rows(backend, "sort_short_rows", size, csr, places, result, per_lane=2.5)
    if long_entries:
        backend.run("move_long_rows", size, *long_rows, order, csr, places, result, grain=ENTRIES)
    return result
