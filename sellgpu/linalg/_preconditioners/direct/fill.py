"""Estimates the size of a matrix's factors from its pattern. `csrc/cpu/fill.hpp` has the method."""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

import numpy as np
import scipy.sparse

from .... import _cpu
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._matrix import SELLMatrix, csr_of, stored_of
from ...._sell.stored import Stored
from ..factorisation.pattern import LONG_ROW
from ..properties import Properties, properties_of


class Fill(NamedTuple):
    """The size of LU factors, with pivots from the diagonal in an order of minimum degree."""

    entries: float  # of L and U together
    flops: float  # of the factorisation, in the matrix's own kind of numbers

    @classmethod
    def least(cls, A: SELLMatrix) -> Fill:
        """Returns that of factors with no fill, without reading the pattern."""
        return cls(A.nnz, A.nnz**2 / (2 * max(A.shape[0], 1)))


_known: weakref.WeakKeyDictionary[Stored, Fill] = weakref.WeakKeyDictionary()


def estimate_fill(A: SELLMatrix, csr: Csr | None = None) -> Fill:
    """Returns the estimate, which A keeps also when its values change. Finding it waits.

    A caller that has decoded A already passes its `csr`.
    """
    if (stored := stored_of(A)) not in _known:
        with (backend := stored.backend).activate():
            entries = csr or csr_of(A)
            properties = properties_of(A, lambda: entries)
            pattern = backend.to_host(entries.indptr), backend.to_host(entries.indices)
        _known[stored] = Fill(*map(max, _estimate(*pattern, properties), Fill.least(A)))
    return _known[stored]


def needs_matching(properties: Properties) -> bool:
    """Whether the rows may be out of order, so that the diagonal is no place to look for pivots."""
    return not (properties.has_symmetric_pattern or properties.has_pivots)


def longest_sparse_row(rows: int) -> int:
    return int(LONG_ROW * math.sqrt(rows))


def _estimate(indptr: Array, indices: Array, properties: Properties) -> Fill:
    n, copies = len(indptr) - 1, 1
    if not properties.has_symmetric_pattern:
        a = scipy.sparse.csr_array((np.ones(len(indices), bool), indices, indptr), (n, n))
        if needs_matching(properties):
            # This graph is the same for any order of the rows. It has each unknown twice.
            a, copies = scipy.sparse.block_array([[None, a], [a.T, None]], format="csr"), 2
        else:
            a = a + a.T
        indptr, indices = a.indptr, a.indices
    below, squares = _cpu.estimate_fill(indptr, indices, longest_sparse_row(n))
    return Fill(n + 2 * below / copies, 2 * squares / copies**2)
