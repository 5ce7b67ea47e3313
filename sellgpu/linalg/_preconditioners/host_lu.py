"""LU factorisation on the host: the last resort of `krylov`, and the shift-invert of `eigsh`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, spilu, splu

from ..._base.types import Array, DType
from ..._matrix import SELLMatrix
from .factorisation.input_matrix import InputMatrix
from .factorisation.matching import match_rows

MOST_BYTES = 1 << 30  # of the factors
LEAST_FILL = 10  # with room for less than this many times the entries of A, it is not worth trying
REGULARISATION = 2.0**-30  # of each row's largest entry; it is added to a singular matrix


def may_fit(A: SELLMatrix, dtype: DType) -> bool:
    """Whether the factors have a fair chance to fit in `MOST_BYTES`."""
    return min(A.shape[0] ** 2, LEAST_FILL * A.nnz) <= _room(dtype)


def _room(dtype: DType) -> int:
    """Returns the most entries of the factors."""
    return MOST_BYTES // (np.result_type(dtype, np.float64).itemsize + 4)


def host_lu(A: SELLMatrix, dtype: DType) -> LinearOperator:
    """Returns the inverse for vectors of `dtype`. The back end of A must be active.

    Entries of the factors that do not fit the limit are dropped.
    """
    if not may_fit(A, dtype):
        raise MemoryError(f"the factors of A would not fit in {MOST_BYTES / 2**30:g} GiB")
    backend = (given := InputMatrix.of(A)).backend
    # The diagonal would do as the transversal, but would give shuffled rows dense factors.
    rows = backend.to_host(match_rows(given).rows)
    sizes = backend.to_host(given.row_maxima)[rows]
    sizes[sizes == 0] = sizes.max() or 1
    a = A.tocsr().astype(np.result_type(dtype, np.float64))
    if not (solve := factorise(a, rows, (0, REGULARISATION * sizes), _room(dtype))):
        raise ValueError("A is singular")
    return LinearOperator(a.shape, solve, matmat=solve, dtype=a.dtype)


def factorise(
    a: Any, rows: Array, addends: Iterable[Any], most_entries: float = np.inf
) -> Callable[[Array], Array] | None:
    """Returns a solver for a dense or SciPy matrix, or None if it stays singular.

    The entries `(rows[j], j)` are a transversal: one in each row and column. Each of the `addends`
    is added to them in turn, until no pivot is zero. SuperLU can crash if the pattern alone is
    singular, so they are stored even where they are zero.
    """
    n, lu = len(rows), splu
    for addend in addends:
        added = scipy.sparse.coo_array(
            (np.full(n, addend, a.dtype), (rows, np.arange(n, dtype=rows.dtype))), a.shape
        )
        if isinstance(a, np.ndarray):
            *factors, zero_pivot = scipy.linalg.get_lapack_funcs("getrf", (a,))(a + added)
            if not zero_pivot:
                return partial(scipy.linalg.lu_solve, factors, check_finite=False)
            continue
        if n * n > most_entries:
            fill = most_entries / (a.nnz + n)
            lu = partial(spilu, drop_tol=0, diag_pivot_thresh=1, fill_factor=fill)
        a = a.tocoo()  # A sum of sparse matrices would drop the zeros.
        places = np.r_[a.row, added.row], np.r_[a.col, added.col]
        with suppress(RuntimeError):  # which is how SuperLU reports a zero pivot
            return lu(scipy.sparse.csc_array((np.r_[a.data, added.data], places), a.shape)).solve
    return None
