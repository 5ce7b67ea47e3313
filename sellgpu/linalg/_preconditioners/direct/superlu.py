"""LU factors on the host, by SciPy's SuperLU (Demmel et al., SIAM J. Matrix Anal. Appl., 1999)."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import splu

from ...._base.types import Array
from ..factorisation.input_matrix import InputMatrix
from ..factorisation.matching import match_rows
from .fill import longest_sparse_row, needs_matching
from .owner import OwnerThread

REGULARISATION = 2.0**-30  # of each row's largest entry; it is added to a singular matrix
STRONG, FEW = 0.1, 0.001  # A strong diagonal has few entries under 0.1 of their line's maximum.
# A diagonal pivot is taken down to this share of its column's maximum. The symmetric ordering
# assumes that nearly all are, and can have a hundred times the work if many are not.
STRONG_THRESHOLD, THRESHOLD = 1e-4, 0.1
MOST_SCANS = 500  # Dense rows may cost the ordering by minimum degree so many passes over A.


class Analysis(NamedTuple):
    """An order: entry (i, j) of the matrix that is factorised is A[rows[i], columns[j]]."""

    rows: Array
    columns: Array
    is_strong: bool  # whether it relies on pivots from that matrix's diagonal

    def suits(self, matching: Array, is_strong: bool) -> bool:
        return self.is_strong == is_strong and np.array_equal(matching[self.columns], self.rows)


class SuperLU:
    """The factors of a matrix whose rows are scaled, and matched to its columns if need be."""

    name = "SuperLU"

    def __init__(self, A: InputMatrix, old: Analysis | None = None) -> None:
        """It keeps an `old` order that still suits the values."""
        self._backend, to_host, (shape, indptr, indices, data) = A.backend, A.backend.to_host, A.csr
        indptr, indices, data = to_host(indptr).astype(np.int32), to_host(indices), to_host(data)
        a, sizes = scipy.sparse.csr_array((data, indices, indptr), shape), to_host(A.row_maxima)
        sizes = np.where(sizes > 0, sizes, sizes.max(initial=0) or 1)
        rows = columns = np.arange(shape[0], dtype=np.int32)
        if needs_matching(A.properties):
            rows = to_host(match_rows(A).rows)
        diagonal = abs((a if rows is columns else a[rows]).diagonal())

        scales, is_strong = _scale_rows(a, diagonal, rows, sizes, A.properties.may_be_definite)
        a.data = data * np.repeat(scales, np.diff(indptr))

        if old and old.suits(rows, is_strong):
            rows, columns, ordering = old.rows, old.columns, "NATURAL"
        else:
            ordering = "MMD_AT_PLUS_A" if is_strong and not _has_dense_lines(a) else "COLAMD"
        a = a.tocsc() if rows is columns else a[rows].tocsc()[:, columns]
        panel = 20 if a.nnz > 12 * shape[0] else 8  # Wide panels pay only for large supernodes.
        self._lu = _factorise(
            a, diagonal.all(), REGULARISATION * (sizes * scales)[rows],
            permc_spec=ordering, diag_pivot_thresh=STRONG_THRESHOLD if is_strong else THRESHOLD,
            relax=1, panel_size=panel, options={"SymmetricMode": is_strong},
        )  # fmt: skip
        self._analysis, self._scales = Analysis(rows, columns, is_strong), scales[rows, None]
        self.entries = int(self._lu.value.nnz)

    def refreshed(self, A: InputMatrix) -> SuperLU:
        (rows, columns, is_strong), order = self._analysis, np.argsort(self._lu.value.perm_c)
        return SuperLU(A, Analysis(rows[order], columns[order], is_strong))

    def solve(self, block: Array, transposed: bool) -> None:
        """Replaces the columns of a 2-D array of the back end by their solutions."""
        b, (rows, columns, _) = self._backend.to_host(block), self._analysis
        with np.errstate(all="ignore"):
            if transposed:
                b[rows] = self._scales * self._lu.value.solve(b.take(columns, 0), "T")
            else:
                b[columns] = self._lu.value.solve(self._scales * b.take(rows, 0))
        if b is not block:
            self._backend.assign(block, self._backend.asarray(b))


def _scale_rows(
    a: Any, diagonal: Array, rows: Array, row_maxima: Array, may_be_definite: bool
) -> tuple[Array, bool]:
    """Returns factors for the rows, and whether they make the diagonal of `a[rows]` strong.

    SuperLU compares the entries of a column, so the scales of the columns do not matter.
    """
    if may_be_definite and diagonal.all():
        return _inverse_powers(np.sqrt(diagonal)), True
    if np.sum(diagonal < STRONG * row_maxima[rows]) <= FEW * len(rows):
        return _inverse_powers(row_maxima), True
    np.maximum.at(column_maxima := np.zeros(len(rows)), a.indices, abs(a.data))
    if np.sum(diagonal < STRONG * column_maxima) <= FEW * len(rows):
        return np.ones(len(rows)), True
    return _inverse_powers(row_maxima), False


def _inverse_powers(sizes: Array) -> Array:
    """Returns powers of two near the reciprocals, so that scaling rounds nothing."""
    return np.ldexp(1.0, -np.frexp(sizes)[1].clip(-1000, 1000))


def _has_dense_lines(a: Any) -> bool:
    """Whether minimum degree would take quadratic time. COLAMD sets such lines aside."""
    lengths = np.maximum(np.diff(a.indptr), np.bincount(a.indices, minlength=a.shape[0]))
    dense = lengths[lengths > longest_sparse_row(a.shape[0])].astype(float)
    return bool(dense @ dense > MOST_SCANS * a.nnz)


def _factorise(a: Any, has_diagonal: bool, shifts: Array, **options: Any) -> OwnerThread[Any]:
    """Returns the factors of `a`, or if a pivot is zero those of `a + diag(shifts)`."""
    for addend in (None if has_diagonal else 0 * shifts, shifts):
        try:
            shifted = a if addend is None else _plus_diagonal(a, addend)
            return OwnerThread(partial(splu, shifted, **options))
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
    raise ValueError("A is singular")


def _plus_diagonal(a: Any, values: Array) -> Any:
    """The sum keeps zeros, since SuperLU can crash if the pattern alone is singular."""
    a, diagonal = a.tocoo(), np.arange(len(values), dtype=a.indices.dtype)
    places = np.r_[a.row, diagonal], np.r_[a.col, diagonal]
    return scipy.sparse.csc_array((np.r_[a.data, values], places), a.shape)
