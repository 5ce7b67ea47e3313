"""SuperLU's factorisation on the host, which is the last resort of `krylov`."""

from __future__ import annotations

from functools import partial

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from ..._base.types import DType
from ..._matrix import SELLMatrix

MOST_BYTES = 1 << 30  # of the factors
LEAST_FILL = 10  # with room for less than this many times the entries of A, it is not worth trying
NUDGE = 2.0**-30  # of each row's largest entry, which is added to a singular matrix's diagonal


def host_lu(A: SELLMatrix, dtype: DType) -> scipy.sparse.linalg.LinearOperator:
    """Returns the inverse for vectors of `dtype`. Entries that do not fit the limit are dropped."""
    wide, n = np.result_type(dtype, np.float64), A.shape[0]
    room = MOST_BYTES // (wide.itemsize + 4)
    if n * n > room and LEAST_FILL * A.nnz > room:
        raise MemoryError(f"the factors of A would not fit in {MOST_BYTES / 2**30:g} GiB")
    a = A.tocsr().astype(wide)
    if not np.isfinite(a.data).all():
        raise ValueError("A is not finite")
    factorise = scipy.sparse.linalg.splu
    if n * n > room:
        limits = {"drop_tol": 0, "diag_pivot_thresh": 1, "fill_factor": room / (a.nnz + n)}
        factorise = partial(scipy.sparse.linalg.spilu, **limits)
    sizes = abs(a).max(axis=1).toarray()
    sizes[sizes == 0] = sizes.max() or 1
    # The diagonal is stored even where it is 0, since SuperLU can crash on a singular pattern.
    a = a.tocoo()
    places = tuple(np.concatenate((index, np.arange(n, dtype=index.dtype))) for index in a.coords)
    for nudge in (0, NUDGE):
        matrix = scipy.sparse.csc_array((np.concatenate((a.data, nudge * sizes)), places), a.shape)
        try:
            solve = factorise(matrix).solve
        except RuntimeError:  # which is how SuperLU reports a zero pivot
            continue
        return scipy.sparse.linalg.LinearOperator(a.shape, solve, matmat=solve, dtype=wide)
    raise ValueError("A is singular")
