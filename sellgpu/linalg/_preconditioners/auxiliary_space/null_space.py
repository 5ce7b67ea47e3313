"""The check that the gradient spans what the curl annihilates.

A @ G cannot simply be compared with zero: it holds the mass term, which may dominate, and the curl
at boundary vertices. So two counts are compared, that of the columns of G that A nearly
annihilates, and that of all its eigenvalues near zero. A large mass term makes both small.
"""

from __future__ import annotations

import numpy as np

from ...._operators.interface import LinearMap
from ...._operators.ranks import Ranks
from ...._operators.workspace import Workspace
from ..._sweeps import Sweeps
from ..multigrid.level_matrix import LevelMatrix
from ..smoother import Smoother, chebyshev_weights

# Its polynomial is 1 at 0, a half at 0.004, and at most 0.003 from 0.02 on.
FILTER = chebyshev_weights(0.02, 1, 24)
# Stretched elements give a mass matrix small eigenvalues too, but fewer than this share.
UNEXPLAINED, FEW = 0.05, 5


def check_null_space(A: LevelMatrix, product: LinearMap, annihilated: int, vertices: int) -> None:
    """`annihilated` is the number of the gradient's columns that A nearly annihilates."""
    if 2 * annihilated >= vertices:
        return
    edges, nullity = product.shape[0], _estimate_nullity(A, product)
    # An estimate above the size comes from negative eigenvalues, which the filter amplifies.
    if 2 * annihilated + UNEXPLAINED * edges + FEW < nullity <= edges:
        raise ValueError(
            f"the curl in A does not annihilate gradient: A has about {nullity:.0f} eigenvalues "
            f"near zero, but nearly annihilates only {annihilated} of the {vertices} columns; the "
            "rows of gradient must have the order, the directions and the scaling of A's unknowns"
        )


def _estimate_nullity(A: LevelMatrix, product: LinearMap) -> float:
    """Returns Hutchinson's estimate of the trace of p(D^-1 A), for the polynomial of `FILTER`."""
    backend, rows, dtype = A.backend, product.shape[0], np.dtype(np.float64)
    sweeps, workspace = Sweeps(backend, Ranks(), dtype), Workspace(backend, dtype)
    x, zeros = backend.copy(noise := sweeps.noise(rows, 1)), backend.xp.zeros(rows, dtype)
    smoother = Smoother(A.inverse_diagonal, FILTER)
    relax = smoother.prepare(workspace, product.prepare(workspace), workspace.vectors(rows))
    relax(backend.address(zeros), backend.address(x), False)
    return 3 * sweeps.dot(noise, x).real  # The noise has a variance of 1/3.
