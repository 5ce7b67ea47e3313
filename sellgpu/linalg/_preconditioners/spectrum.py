"""The largest eigenvalue of a Hermitian matrix that is scaled by a diagonal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import scipy.linalg

from ... import _primitives as primitives
from ..._base.types import Array
from ..._operators.interface import ZERO, LinearMap
from ..._operators.products import linear_map_of
from ..._operators.ranks import Ranks
from ..._operators.workspace import Workspace
from ..._steps.sweep import Stage
from .._share import Share
from .._sweeps import Sweeps

# For any positive definite matrix of up to 10^9 rows, fewer than one random start in 10^7 leaves
# the estimate too low by more than this margin (Kuczynski and Wozniakowski, SIAM J. Matrix Anal.
# Appl. 13, 1992, theorem 4.2).
LANCZOS_STEPS, LANCZOS_MARGIN = 40, 1.15


def largest_eigenvalue(share: Share, inverse_diagonal: Array, row_sums: Array) -> float:
    """The lesser of Gershgorin's bound and Lanczos's estimate with a margin.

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
    """Yields the spectral radius as each step of Lanczos's method sees it, which is from below."""
    backend, dtype, n = A.backend, A.dtype, len(inverse_diagonal)
    scale, v, scaled, w = (backend.xp.empty(n, dtype) for _ in range(4))
    before, dot = backend.xp.zeros(n, dtype), backend.xp.empty(2, np.float64)
    backend.run("start_lanczos", (dtype,), n, first_row, inverse_diagonal, scale, v)
    sweeps, workspace = Sweeps(backend, ranks, dtype), Workspace(backend, dtype)
    multiply, product = sweeps.step("Multiply", n), A.prepare(workspace)
    take_dot = sweeps.bind(
        sweeps.sweeper(n), "Dot", stage=Stage.LEAVE_SUMS, exchanged=backend.address(dot)
    )
    # To spare a pass, v is not normalised: its norm is the last of `norms`.
    diagonal, norms = list[float](), [float(sweeps.norm(v))]
    while 1e-12 < norms[-1] < np.inf:
        multiply(scale, v, scaled)
        product(backend.address(scaled), None, backend.address(w), complex(1 / norms[-1]), ZERO)
        multiply(scale, w, w)
        take_dot(v, w)
        ranks.add_up(total := backend.to_host(dot[:1]).copy())
        diagonal.append(total.item() / norms[-1])
        if not np.isfinite(total):
            return
        yield abs(scipy.linalg.eigvalsh_tridiagonal(diagonal, norms[1:])).max()
        sweeps.step("LinearSum", n, 1, -diagonal[-1] / norms[-1])(w, v, w)
        sweeps.step("LinearSum", n, 1, -norms[-1] / norms[max(-2, -len(norms))])(w, before, before)
        before, v = v, before
        norms.append(float(sweeps.norm(v)))
