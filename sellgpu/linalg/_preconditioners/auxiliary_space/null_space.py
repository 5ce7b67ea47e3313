"""The check that the gradient spans what the curl annihilates.

A @ G cannot simply be compared with zero: it holds the mass term, which may dominate, and the curl
at boundary vertices. So two counts are compared, that of the columns of G that A nearly
annihilates, and that of all its eigenvalues near zero. A large mass term makes both small.
"""

from __future__ import annotations

import numpy as np

from .... import _primitives as primitives
from ...._operators.interface import LinearMap
from ...._operators.ranks import Ranks
from ..._sweeps import Sweeps
from ..multigrid.level_matrix import LevelMatrix
from ..smoother import Smoother, chebyshev_weights
from .edges import Edges

# The polynomial of these steps is 1 at 0, a half at 0.012, and at most 0.002 from 0.06 on.
FILTER = chebyshev_weights(0.06, 1, 14)
# The small eigenvalues that any matrix may have besides: a fraction of its rows, and a few more.
ALLOWED_FRACTION, ALLOWED_COUNT = 0.04, 8
# Stretched elements have more, for fields along their long sides. Their rows are *balanced*: the
# product with a constant field cancels to under `BALANCED`. Each such row raises the allowance.
BALANCED, PER_BALANCED_ROW = 0.1, 0.2


def check_null_space(A: LevelMatrix, product: LinearMap, edges: Edges, annihilated: int) -> None:
    """`annihilated` is the number of the gradient's columns that A nearly annihilates."""
    if 2 * annihilated >= edges.vertices:
        return
    backend, rows = A.backend, product.shape[0]
    arguments = (A.csr, edges.records, BALANCED, balanced := backend.xp.zeros(1, np.int64))
    backend.run("count_balanced_rows", (), rows, *arguments, grain=primitives.FOLDING)
    allowed = (
        ALLOWED_FRACTION * rows
        + ALLOWED_COUNT
        + PER_BALANCED_ROW * primitives.last(backend, balanced)
    )
    # An estimate above the row count comes from negative eigenvalues, which the filter amplifies.
    if 2 * annihilated + allowed < (nullity := _estimate_nullity(A, product)) <= rows:
        raise ValueError(
            f"the curl in A does not annihilate gradient: A has about {nullity:.0f} eigenvalues "
            f"near zero, but nearly annihilates only {annihilated} of the {edges.vertices} "
            "columns; the rows of gradient must have the order, the directions and the scaling of "
            "the unknowns of A"
        )


def _estimate_nullity(A: LevelMatrix, product: LinearMap) -> float:
    """Returns Hutchinson's estimate of the trace of p(D^-1 A), for the polynomial of `FILTER`."""
    backend, rows, dtype = A.backend, product.shape[0], np.dtype(np.float64)
    noise = (sweeps := Sweeps(backend, Ranks(), dtype)).noise(rows, 1)
    x = Smoother(A.inverse_diagonal, FILTER).relaxed(product, backend.copy(noise))
    return 3 * sweeps.dot(noise, x).real  # The noise has a variance of 1/3.
