"""The largest eigenvalue of a Hermitian matrix that is scaled by a diagonal."""

from __future__ import annotations

import itertools
import math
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
from .._vector_space import VectorSpace

# For any positive definite matrix of up to 10^9 rows, fewer than one random start in 10^7 leaves
# the estimate too low by more than this margin (Kuczynski and Wozniakowski, SIAM J. Matrix Anal.
# Appl. 13, 1992, theorem 4.2).
LANCZOS_STEPS, LANCZOS_MARGIN = 40, 1.15
STEPS_PER_WAIT = 6
BREAKDOWN = 100  # times eps and the estimate: a smaller off-diagonal entry is rounding error


def largest_eigenvalue(share: Share, inverse_diagonal: Array, row_sums: Array) -> float:
    """Returns the lesser of Gershgorin's bound and Lanczos's estimate with a margin.

    The arrays are those of the matrix's back end, which must be active.
    """
    A, dtype = linear_map_of(share.operator), inverse_diagonal.dtype
    kernel = ("bound_spectrum", (dtype,), len(row_sums), inverse_diagonal, row_sums)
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
    """Yields the largest Ritz value of the scaled A, after each Lanczos step.

    The steps are those of the eigensolvers, but only the last two vectors are kept.
    """
    backend, xp, n = A.backend, A.backend.xp, len(inverse_diagonal)
    space, workspace = VectorSpace(backend, ranks, A.dtype, n), Workspace(backend, A.dtype)
    panel, product = space.panel(3), A.prepare(workspace)
    *last_two, w = (space.vector(panel, i) for i in range(3))
    scale, scaled = xp.empty(n, A.dtype), xp.empty(n, A.dtype)
    backend.run("start_lanczos", (A.dtype,), n, first_row, inverse_diagonal, scale, last_two[0])
    grams, weights = (
        xp.empty((STEPS_PER_WAIT, 9), space.wide),
        xp.empty((STEPS_PER_WAIT, 3), A.dtype),
    )
    alphas, betas, divisor, estimate = list[float](), list[float](), np.inf, 0.0
    for first in itertools.count(0, STEPS_PER_WAIT):
        places = [step % 2 for step in range(first, first + STEPS_PER_WAIT)]
        for i, v in enumerate(places):
            # w = S A S v; the next vector is its orthogonal part, and replaces the one before v.
            space.multiply(scale, last_two[v], scaled)
            product(backend.address(scaled), None, backend.address(w), ONE, ZERO)
            space.multiply(scale, w, w)
            space.gram_schmidt(panel, panel, grams[i], weights[i], panel[1 - v : 2 - v])
        # Magnitudes give the same for a definite matrix, and for its complex multiples too.
        found = abs(backend.to_host(grams)).reshape(-1, 3, 3), abs(backend.to_host(weights))
        for v, gram, (*_, weight_of_w) in zip(places, *found, strict=True):
            betas.append((norm := math.sqrt(gram[v, v])) / divisor)
            is_invariant = alphas and betas[-1] <= BREAKDOWN * space.eps * estimate
            if is_invariant or not (norm and np.isfinite(gram).all()):
                return
            alphas.append(gram[v, 2] / gram[v, v])
            divisor = norm * weight_of_w
            yield (estimate := scipy.linalg.eigvalsh_tridiagonal(alphas, betas[1:]).max())
