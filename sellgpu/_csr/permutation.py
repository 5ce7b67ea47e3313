"""Permutes a square CSR matrix symmetrically, and sorts the entries within rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import ENTRIES, Csr, Unsorted, count_items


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
    """Return the canonical CSR form. With `places`, row `i` becomes row `places[i]`."""
    xp, rows, nnz, columns = backend.xp, csr.shape[0], csr.entries, csr.indices
    indptr, long_indptr = xp.zeros(rows + 1, np.int64), xp.zeros(rows + 1, np.int64)
    lengths = indptr[1:], long_indptr[1:]
    backend.run("measure_permuted", (), rows, csr.sorted_indptr, places, *lengths)
    backend.accumulate(indptr)
    backend.accumulate(long_indptr)

    keys = xp.empty(primitives.last(backend, long_indptr), np.int64)
    backend.run(
        "key_long_rows", (), count_items(backend, len(keys)),
        rows, long_indptr, csr.begins, columns, csr.shape[1], keys, grain=ENTRIES,
    )  # fmt: skip
    long_order = primitives.sort_order(backend, keys, rows * csr.shape[1])
    del keys

    result = Csr(csr.shape, indptr, xp.empty(nnz, np.int32), xp.empty(nnz, csr.data.dtype))
    backend.run(
        "permute_entries", (csr.data.itemsize,), count_items(backend, nnz), rows,
        csr.sorted_indptr, csr.begins, columns, csr.data, places, long_indptr, long_order, result,
        grain=ENTRIES,
    )  # fmt: skip
    return result
