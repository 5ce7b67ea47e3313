"""Assembles (row, column, value) triplets into a CSR matrix (`_kernels/csr/terms.cuh`)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.protocol import BoundKernel
from .._base.types import Array, DType, real_type
from .arrays import Csr

NARROW_LIMIT = 2**31  # for 32-bit terms, whose top bit is a sign


def index_type(*counts: int) -> DType:
    """Return the type of `Terms` for that many values, entries and slots."""
    return np.dtype(np.uint32 if max(counts) < NARROW_LIMIT else np.uint64)


class Terms(NamedTuple):
    """An assembly map, which lists the input values that are summed into each entry.

    Entry e sums the values at `terms[starts[e]:starts[e + 1]]`, and is stored at `slots[e]`.
    With no `starts` each entry has one term, and with no `slots` entry e is stored at e. The arrays
    share an `index_type`.
    """

    terms: Array
    starts: Array | None = None
    slots: Array | None = None

    @property
    def entries(self) -> int:
        return len(self.terms) if self.starts is None else len(self.starts) - 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self if array is not None)

    def flip_signs(self, backend: Backend, row_flips: Array, column_flips: Array) -> None:
        """Negate each term whose row or column, but not both, has its flag set.

        The flags have the shapes of the indices that `sort_triplets` made the terms from.
        """
        backend.run(
            "sign_terms", (self.terms.dtype,), len(self.terms),
            row_flips.shape[1], column_flips.shape[1], row_flips, column_flips, self.terms,
        )  # fmt: skip

    def into_slots(self, backend: Backend, slots: Array, capacity: int) -> Terms:
        """Return terms that put entry e at `slots[e]`, sorted by slot so that stores coalesce."""
        dtype = np.result_type(self.terms.dtype, index_type(capacity))
        terms = self.terms
        if dtype != terms.dtype:
            terms = (terms >> 31).astype(dtype) << 63 | terms & 0x7FFFFFFF
        order = primitives.sort_order(backend, slots, capacity)
        slots = backend.copy(primitives.gather(backend, slots, order), dtype)
        if self.starts is None:
            return Terms(primitives.gather(backend, terms, order), None, slots)
        old_starts = backend.asarray(self.starts, dtype)
        starts = backend.xp.zeros(len(order) + 1, np.int64)
        backend.run("count_reordered_terms", (dtype,), len(order), order, old_starts, starts[1:])
        backend.accumulate(starts)
        result = Terms(backend.xp.empty(len(terms), dtype), backend.copy(starts, dtype), slots)
        backend.run(
            "reorder_terms", (dtype,), len(order),
            order, old_starts, terms, result.starts, result.terms,
        )  # fmt: skip
        return result

    def sum(self, backend: Backend, given: Array) -> Array:
        """Return the entries that the input values `given` sum to."""
        target = backend.xp.empty(self.entries, given.dtype)
        self.bind_sum(backend, given, target)()
        return target

    def bind_sum(
        self,
        backend: Backend,
        given: Array,
        target: Array,
        conjugate: bool = False,
        add: bool = False,
    ) -> BoundKernel:
        """Return the kernel that stores the entries in their slots of `target`, or adds them."""
        is_complex = given.dtype.kind == "c"
        return backend.bind_arrays(
            "sum_terms",
            (real_type(target.dtype), real_type(given.dtype), self.terms.dtype),
            self.entries << is_complex,
            *(is_complex, conjugate, add),
            *(self.slots, self.starts, self.terms),
            *(array.view(real_type(array.dtype)) for array in (given, target)),
        )


def assemble(
    backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, data: Array
) -> Csr:
    """Sort valid triplets and sum their duplicates, in a fixed order."""
    if backend.limits.is_cpu:  # There, SciPy's counting sort is the fastest.
        a = scipy.sparse.coo_array((data, (rows, columns)), shape).tocsr()
        return Csr(shape, a.indptr.astype(np.int64), a.indices.astype(np.int32, copy=False), a.data)
    pattern, terms = sort_triplets(backend, shape, rows[:, None], columns[:, None])
    return pattern._replace(data=terms.sum(backend, data))


def sort_triplets(
    backend: Backend, shape: tuple[int, int], rows: Array, columns: Array
) -> tuple[Csr, Terms]:
    """Return the pattern, with no data, and each entry's triplets in their given order.

    `rows` is (blocks, p) and `columns` is (blocks, q), and each block has p by q triplets. One with
    a negative index is dropped.
    """
    (blocks, p), q, index = rows.shape, columns.shape[1], np.result_type(rows.dtype, columns.dtype)
    keys, dtype = backend.xp.empty(blocks * p * q, np.int64), index_type(blocks * p * q)
    backend.run(
        "make_keys", (index,), len(keys),
        p, q, backend.asarray(rows, index), backend.asarray(columns, index), *shape, keys,
    )  # fmt: skip
    order = primitives.sort_order(backend, keys, shape[0] * shape[1] + 1)
    keys = primitives.gather(backend, keys, order)
    starts = primitives.run_starts(backend, keys)
    keys = primitives.gather(backend, keys, starts[:-1])
    indptr = primitives.count_below(backend, keys, shape[0] + 1, shape[1])
    entries = primitives.last(backend, indptr)  # which leaves out the run of dropped triplets
    indices, starts = backend.xp.empty(entries, np.int32), starts[: entries + 1]
    backend.run("columns_of_keys", (), entries, keys, shape[1], indices)
    terms = backend.copy(order[: primitives.last(backend, starts)], dtype)
    has_sums = len(terms) > entries
    pattern = Csr(shape, indptr, indices, None)
    return pattern, Terms(terms, backend.copy(starts, dtype) if has_sums else None)
