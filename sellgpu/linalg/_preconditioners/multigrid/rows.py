"""A rank's rows of a matrix in the set-up, and how rows travel between ranks.

Products and adjoints are local. Before one, a rank may fetch the rows of its ghosts, and afterwards
it may send those to their owners to be added. In one process, neither does anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.indexing import running_starts
from ...._base.types import Array
from ...._csr.arrays import Csr, Unsorted
from ...._csr.blocks import fill_blocks, multiply_blocks
from ...._csr.dense import read_dense
from ...._csr.permutation import sort_rows
from ...._csr.products import TooManyEntries, multiply_unsorted
from ...._csr.reading import read_csr, to_scipy
from ...._csr.sums import add
from ...._csr.transposes import conjugate, measured_transpose
from ...._csr.values import in_double
from ...._operators.algebra import Algebra
from ...._operators.products import linear_map_of
from ...._operators.ranks import Ranks
from .numbering import Numbering, append, take

IMBALANCE = 4  # A rank may have this many times its share of a product's entries.


class Rows(NamedTuple):
    """A rank's rows of a matrix in double precision, and the numbering of their columns."""

    csr: Any  # a `Csr`, or an `Unsorted` from `matmul`
    columns: Numbering
    longest: int | None = None  # a bound on the length of a row, if one is known

    @classmethod
    def whole(cls, backend: Backend, csr: Csr) -> Rows:
        return cls(csr, Numbering.of(backend, Ranks(), csr.shape[1]))

    @classmethod
    def read(cls, operator: Algebra, ranks: Ranks, block_size: int = 1) -> Rows:
        """Decodes an operator. With a `block_size`, zeros fill its blocks."""
        block, outside = ranks.split(operator)
        backend = linear_map_of(block).backend
        own = in_double(backend, linear_map_of(block).entries())
        if outside is None:
            return cls.whole(backend, own)
        # The ghosts are whole nodes, whichever of their unknowns have entries here.
        size, own = block_size, fill_blocks(backend, own, block_size)
        nodes, places = np.unique(outside.col.astype(np.int64) // size, return_inverse=True)
        columns = Numbering.of(backend, ranks, own.shape[1])
        columns = columns.nodes(size).with_ghosts(nodes).unknowns(size)
        coordinates = outside.row, columns.own + places * size + outside.col % size
        right = scipy.sparse.csr_array((outside.data, coordinates), (own.shape[0], columns.known))
        if size > 1 and right.nnz:
            right = right.tobsr((size, size)).tocsr()
        return cls._added(own, right, columns)

    @classmethod
    def _added(cls, a: Csr, b: Any, columns: Numbering) -> Rows:
        """`b` is SciPy's, and may have more columns."""
        b = read_csr(columns.backend, b, a.data.dtype)
        return cls(add(columns.backend, a._replace(shape=b.shape), 1, b), columns)

    def stored(self, store: Callable[[Csr, int | None], Algebra]) -> Algebra:
        """Returns the operator. `store` makes one of each of a rank's blocks, and its `longest`."""
        csr, columns, _ = self
        if columns.is_whole:
            return store(csr, self.longest)
        backend, xp, rows, dtype = columns.backend, columns.backend.xp, csr.shape[0], csr.data.dtype
        shapes = (rows, columns.own), csr.shape
        parts = [Csr(shape, xp.zeros(rows + 1, np.int64), None, None) for shape in shapes]
        splitting = ("split_off_ghosts", (dtype,), rows, csr, columns.own)
        backend.run(*splitting, True, *parts, grain=ROW_WALKS)
        for i, (shape, indptr, *_) in enumerate(parts):
            backend.accumulate(indptr)
            entries = primitives.last(backend, indptr)
            parts[i] = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        backend.run(*splitting, False, *parts, grain=ROW_WALKS)
        right = to_scipy(backend, parts.pop()).tocoo()
        triplets = right.data, (right.row, columns.to_global(right.col))
        outside = scipy.sparse.coo_array(triplets, (rows, columns.total))
        with columns.ranks.all_or_none():
            own = store(parts.pop(), self.longest)
        return columns.ranks.join(own, outside, lambda a: store(read_csr(backend, a, None), None))

    def count_entries(self) -> int:
        """Returns the entries of all ranks."""
        mine = len(self.csr.indices) if isinstance(self.csr, Csr) else self.csr.entries
        return sum(self.columns.ranks.gather(mine))

    def within_entries(self, entries: float) -> Rows:
        """Returns itself if it has at most that many, or raises `TooManyEntries` on all ranks."""
        if (count := self.count_entries()) > entries:
            raise TooManyEntries(f"the product has {count} entries")
        return self

    def adjoint(self) -> Rows:
        """Returns the rank's columns of the adjoint, with a row for each index of `columns`."""
        backend, ranks = self.columns.backend, self.columns.ranks
        csr = conjugate(backend, self.csr) if self.csr.data.dtype.kind == "c" else self.csr
        csr, longest = measured_transpose(backend, csr)
        return Rows(csr, Numbering.of(backend, ranks, self.csr.shape[0]), longest)

    def matmul(
        self, b: Rows, block_sizes: tuple[int, int, int] | None = None, most: float = math.inf
    ) -> Rows:
        """Returns the product, which is `Unsorted` unless `block_sizes` are given.

        `b` has a row for each index of `columns`. If one rank's product would have far more than
        its share of `most` entries, all raise `TooManyEntries`.
        """
        a, backend, ranks = self.csr, self.columns.backend, self.columns.ranks
        entries, product = ranks.gather(len(a.indices) + 1), None
        most *= min(IMBALANCE * max(entries) / sum(entries), 1)
        with ranks.all_or_none(), suppress(TooManyEntries):
            product = (
                multiply_blocks(backend, a, b.csr, block_sizes, most)
                if block_sizes
                else multiply_unsorted(backend, a, _unsorted(b.csr), most)
            )
        if any(ranks.gather(product is None)):
            raise TooManyEntries(f"the product has over {most} entries")
        return Rows(product, b.columns)

    def sorted(self) -> Rows:
        return Rows(sort_rows(self.columns.backend, _unsorted(self.csr)), self.columns)

    def summed_at_owners(self, rows: Numbering) -> Rows:
        """Takes a row for each index of `rows`, and adds those of the ghosts to their owners'."""
        if rows.is_whole:
            return self
        backend, (_, indptr, *arrays) = rows.backend, self.csr
        bounds = backend.to_host(indptr[rows.own :])
        indices, data = (backend.to_host(array[int(bounds[0]) :]) for array in arrays)
        route = rows.with_ghosts(np.repeat(rows.ghosts, np.diff(bounds)))
        columns, indices = self.columns.including(route.to_owners(self.columns.to_global(indices)))
        shape, triplets = (rows.own, columns.known), (route.to_owners(data), (route.asked, indices))
        arrived = scipy.sparse.csr_array(triplets, shape)
        del route, triplets, indices
        own = Csr(shape, indptr[: rows.own + 1], *(array[: int(bounds[0])] for array in arrays))
        return Rows._added(own, arrived, columns)

    def with_ghost_rows(self, rows: Numbering, keep_new_columns: bool = True) -> Rows:
        """Appends the row of each ghost in `rows`. Its new columns may be dropped."""
        if rows.is_whole:
            return self
        backend, a, b = rows.backend, self.csr, rows.from_owners(self._on_host(rows.asked))
        columns, indices = self.columns.including(b.indices.astype(np.int64, copy=False))
        b = scipy.sparse.csr_array((b.data, indices, b.indptr), (b.shape[0], columns.known))
        if not keep_new_columns:
            columns, b = self.columns, b[:, : self.columns.known]
        b.sort_indices()
        tails = len(a.indices) + b.indptr[1:].astype(np.int64), b.indices, b.data
        arrays = (append(backend, *pair) for pair in zip(a[1:], tails, strict=True))
        return Rows(Csr((rows.known, columns.known), *arrays), columns)

    def _on_host(self, rows: Array) -> Any:
        """Returns some rows as a CSR array, with global columns."""
        (_, indptr, indices, data), backend = self.csr, self.columns.backend
        begins, ends = (take(backend, indptr, rows + end) for end in (0, 1))
        starts = running_starts(ends - begins)
        positions = np.repeat(begins - starts[:-1], ends - begins) + np.arange(starts[-1])
        indices = self.columns.to_global(take(backend, indices, positions))
        arrays = take(backend, data, positions), indices, starts
        return scipy.sparse.csr_array(arrays, (len(rows), self.columns.total))

    def to_dense(self) -> Array:
        """Returns the whole of a small matrix, on each rank's host."""
        csr, columns, _ = self
        mine = np.zeros((csr.shape[0], columns.total), csr.data.dtype)
        indices = columns.to_global(np.arange(columns.known))
        mine[:, indices] = to_scipy(columns.backend, csr).toarray()
        return np.vstack(columns.ranks.gather(mine))

    @classmethod
    def from_dense(cls, a: Array, like: Numbering) -> Rows:
        """Takes the rank's rows of a whole square matrix, which is spread `like` that."""
        columns = like.including(np.arange(like.total))[0]
        mine = a[like.first :][: like.own, columns.to_global(np.arange(columns.known))]
        return cls(read_dense(like.backend, "a", mine, None, True), columns, columns.known)


def _unsorted(csr: Csr | Unsorted) -> Unsorted:
    return Unsorted.of(csr) if isinstance(csr, Csr) else csr
