"""The largest eigenvalue of a Hermitian matrix that is scaled by a diagonal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.linalg

from ... import _primitives as primitives
from ..._base.types import Array
from ..._operators.interface import ONE, ZERO, LinearMap
from ..._operators.products import linear_map_of
from ..._operators.ranks import Ranks
from ..._operators.workspace import Workspace
from .._share import Share
from .._tridiagonal import lanczos_steps
from .._vector_space import VectorSpace

# For any positive definite matrix of up to 10^9 rows, fewer than one random start in 10^7 leaves
# the estimate too low by more than this margin (Kuczynski and Wozniakowski, SIAM J. Matrix Anal.
# Appl. 13, 1992, theorem 4.2).
LANCZOS_STEPS, LANCZOS_MARGIN = 40, 1.15


def largest_eigenvalue(share: Share, inverse_diagonal: Array, row_sums: Array) -> float:
    """Returns the lesser of Gershgorin's bound and Lanczos's estimate with a margin.

    The arrays are those of the matrix's back end, which must be active.
    """
    A, dtype = linear_map_of(share.operator), inverse_diagonal.dtype
    kernel = ("bound_spectrum", (dtype,), len(row_sums), inverse_diagonal, row_sums)
    # The kernel takes the maximum over the rows, and returns the bits of that double.
    bits = primitives.find(A.backend, *kernel, grain=primitives.FOLDING) or 0
    gershgorin = max(share.ranks.gather(max(float(np.int64(bits).view(np.float64)), 1.0)))
    estimates, bound = ritz_values(A, inverse_diagonal, share.ranks, share.first_row), 1.0
    for estimate in itertools.islice(estimates, LANCZOS_STEPS):
        if (bound := max(1.0, LANCZOS_MARGIN * estimate)) >= gershgorin:
            return gershgorin
    return bound


def ritz_values(
    A: LinearMap, inverse_diagonal: Array, ranks: Ranks, first_row: int = 0
) -> Iterator[float]:
    """Yields the largest Ritz value of the scaled A, after each Lanczos step."""
    backend, xp, n = A.backend, A.backend.xp, len(inverse_diagonal)
    space, workspace = VectorSpace(backend, ranks, A.dtype, n), Workspace(backend, A.dtype)
    panel, product = space.panel(3), A.prepare(workspace)
    scale, scaled, start = xp.empty(n, A.dtype), xp.empty(n, A.dtype), space.vector(panel)
    backend.run("start_lanczos", (A.dtype,), n, first_row, inverse_diagonal, scale, start)

    def scaled_product(x: Array, out: Array) -> None:
        space.multiply(scale, x, scaled)
        product(backend.address(scaled), None, backend.address(out), ONE, ZERO)
        space.multiply(scale, out, out)

    alphas, betas = [], []
    for step in lanczos_steps(scaled_product, space, panel):
        # Magnitudes give the same for a definite matrix, and for its complex multiples too.
        alphas.append(abs(step.diagonal))
        betas.append(step.lower)
        yield scipy.linalg.eigvalsh_tridiagonal(alphas, betas[1:]).max()
