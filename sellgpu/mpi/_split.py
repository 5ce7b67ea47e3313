"""Partitions rows and columns among the ranks, and splits a rank's entries, with no messages.

No array is as long as a global dimension, which may be past 2^31.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._base.arrays import is_sparse
from .._base.indexing import running_starts
from .._base.types import Array, DType
from .._csr.checks import check_indices, check_triplets
from .._matrix import SELLMatrix


def triplets(name: str, a: Any) -> Any:
    """Any sparse matrix as SciPy's COO, with its indices checked and its duplicates kept."""
    if isinstance(a, SELLMatrix):
        a = a.tocsr()
    if not is_sparse(a) or a.ndim != 2:
        raise TypeError(f"{name} must be a sparse matrix of 2 dimensions, not {type(a).__name__}")
    if not scipy.sparse.issparse(a):
        a = a.get()
    if a.format in ("csr", "csc", "bsr"):
        check_indices(a, a.indptr, a.indices)
    a = a.tocoo(copy=False)
    check_triplets(a.row, a.col, len(a.data), a.shape)
    return a


def even_starts(total: int, ranks: int) -> Array:
    return running_starts([total // ranks + (rank < total % ranks) for rank in range(ranks)])


def column_starts(given: Sequence[int | None], row_starts: Array, columns: int) -> Array:
    """From every rank's `local_columns`."""
    counts = [count for count in given if count is not None]
    if not counts:
        return row_starts if row_starts[-1] == columns else even_starts(columns, len(given))
    if len(counts) < len(given):
        raise ValueError("local_columns must be given on every rank or on none")
    if sum(counts) != columns:
        raise ValueError(f"local_columns add up to {sum(counts)}, but there are {columns} columns")
    return running_starts(counts)


def balanced_blocks(a: Any, ranks: int) -> list[Any]:
    """Blocks of rows of a COO array, with about as many entries in each."""
    indptr = np.bincount(a.row + 1, minlength=a.shape[0] + 1).cumsum()
    starts = even_starts(a.shape[0], ranks)
    if a.nnz:  # a row goes to the rank in whose share its middle lies
        middles = (indptr[:-1] + indptr[1:]) / 2
        starts[1:-1] = np.searchsorted(middles, np.arange(1, ranks) * (a.nnz / ranks))
    order = np.argsort(a.row, kind="stable")
    blocks = []
    for first, end in pairwise(starts):
        mine = order[indptr[first] : indptr[end]]
        entries = (a.data[mine], a.col[mine], indptr[first : end + 1] - indptr[first])
        blocks.append(scipy.sparse.csr_array(entries, (end - first, a.shape[1])))
    return blocks


class Split(NamedTuple):
    """A rank's entries, by the owner of their column. A *ghost* is another rank's column."""

    own: Any  # the entries in the rank's own columns, counted from the first
    incoming: Any  # the others, with a column for each ghost
    ghosts: Array  # their global columns, sorted

    @classmethod
    def of(cls, a: Any, columns: range) -> Split:
        inside = (a.col >= columns.start) & (a.col < columns.stop)
        own = (a.data[inside], (a.row[inside], a.col[inside].astype(np.int64) - columns.start))
        outside = np.flatnonzero(~inside)
        ghosts, compact = np.unique(a.col[outside], return_inverse=True)
        incoming = (a.data[outside], (a.row[outside], compact))
        return cls(
            scipy.sparse.coo_array(own, (a.shape[0], len(columns))),
            scipy.sparse.coo_array(incoming, (a.shape[0], len(ghosts))),
            ghosts.astype(np.int64),
        )


def selection(indices: Array, length: int, dtype: DType) -> Any:
    """The matrix that takes these elements from a vector."""
    count = len(indices)
    return scipy.sparse.coo_array(
        (np.ones(count, dtype), (np.arange(count), indices)), (count, length)
    )
