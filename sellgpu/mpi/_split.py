"""Reads a rank's entries, and splits them by the owner of their column, with no messages.

No array is as long as a global dimension, which may be past 2^31.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._base.arrays import is_sparse
from .._base.types import Array
from .._csr.checks import check_indices, check_triplets
from .._operators.algebra import Explicit


def triplets(name: str, a: Any) -> Any:
    """Any sparse matrix as SciPy's COO, with its indices checked and its duplicates kept."""
    if isinstance(a, Explicit):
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


class Split(NamedTuple):
    """A rank's entries, by the owner of their column. A *ghost* is another rank's column."""

    own: Any  # the entries in the rank's own columns, counted from the first
    incoming: Any  # the others, with a row for each of `border` and a column for each ghost
    border: Array  # the rows that have such an entry, which few do
    ghosts: Array  # the global columns, sorted

    @classmethod
    def of(cls, a: Any, columns: range) -> Split:
        inside = (a.col >= columns.start) & (a.col < columns.stop)
        index = scipy.sparse.get_index_dtype(maxval=max(a.shape[0], len(columns)))
        places = (
            a.row[inside].astype(index, copy=False),
            (a.col[inside].astype(np.int64, copy=False) - columns.start).astype(index, copy=False),
        )
        own = (a.data[inside], places)
        outside = np.flatnonzero(~inside)
        ghosts, compact = np.unique(a.col[outside], return_inverse=True)
        border, rows = np.unique(a.row[outside], return_inverse=True)
        incoming = (a.data[outside], (rows, compact))
        return cls(
            scipy.sparse.coo_array(own, (a.shape[0], len(columns))),
            scipy.sparse.coo_array(incoming, (len(border), len(ghosts))),
            border,
            ghosts.astype(np.int64),
        )
