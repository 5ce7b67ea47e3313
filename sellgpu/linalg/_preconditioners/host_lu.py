"""SuperLU's factorisation on the host, which is the last resort of `krylov`."""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from ..._base.types import DType
from ..._matrix import SELLMatrix
from .factorisation.input_matrix import InputMatrix
from .factorisation.matching import match_rows

MOST_BYTES = 1 << 30  # of the factors
LEAST_FILL = 10  # with room for less than this many times the entries of A, it is not worth trying
NUDGE = 2.0**-30  # of each row's largest entry, which is added to one in a singular matrix


def may_fit(A: SELLMatrix, dtype: DType) -> bool:
    return min(A.shape[0] ** 2, LEAST_FILL * A.nnz) <= _room(dtype)


def _room(dtype: DType) -> int:
    """Returns the most entries of the factors."""
    return MOST_BYTES // (np.result_type(dtype, np.float64).itemsize + 4)


def host_lu(A: SELLMatrix, dtype: DType) -> scipy.sparse.linalg.LinearOperator:
    """Returns the inverse for vectors of `dtype`. The back end of A must be active.

    Entries of the factors that do not fit the limit are dropped.
    """
    wide, n, room = np.result_type(dtype, np.float64), A.shape[0], _room(dtype)
    if not may_fit(A, dtype):
        raise MemoryError(f"the factors of A would not fit in {MOST_BYTES / 2**30:g} GiB")
    backend = (given := InputMatrix.of(A)).backend
    # SuperLU can crash if the pattern alone is singular. So each row gets an entry in a column of
    # its own, if only a zero. The diagonal would do, but would give shuffled rows dense factors.
    owners = backend.to_host(match_rows(given).rows)
    sizes = backend.to_host(given.row_maxima)[owners]
    sizes[sizes == 0] = sizes.max() or 1
    a = A.tocsr().astype(wide).tocoo()
    places = np.r_[a.row, owners], np.r_[a.col, np.arange(n, dtype=owners.dtype)]
    factorise = scipy.sparse.linalg.splu
    if n * n > room:
        limits = {"drop_tol": 0, "diag_pivot_thresh": 1, "fill_factor": room / (a.nnz + n)}
        factorise = partial(scipy.sparse.linalg.spilu, **limits)
    for nudge in (0, NUDGE):
        matrix = scipy.sparse.csc_array((np.r_[a.data, nudge * sizes], places), a.shape)
        try:
            solve = factorise(matrix).solve
        except RuntimeError:  # which is how SuperLU reports a zero pivot
            continue
        return scipy.sparse.linalg.LinearOperator(a.shape, solve, matmat=solve, dtype=wide)
    raise ValueError("A is singular")
