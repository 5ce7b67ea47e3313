"""An upper estimate of the spectrum of a diagonally scaled matrix."""

from __future__ import annotations

import numpy as np

from ... import _primitives as primitives
from ..._base.types import Array
from ..._operators.interface import ZERO
from ..._operators.products import linear_map_of
from ..._operators.workspace import Workspace
from .._share import Share
from .._sweeps import Sweeps

POWER_STEPS, POWER_MARGIN = 20, 1.15


def largest_eigenvalue(share: Share, inverse_diagonal: Array, row_sums: Array) -> float:
    """The lesser of Gershgorin's bound and a power estimate with a margin.

    The arrays are those of the matrix's back end, which must be active.
    """
    backend, dtype = linear_map_of(share.operator).backend, inverse_diagonal.dtype
    kernel = ("bound_spectrum", (dtype,), len(row_sums), inverse_diagonal, row_sums)
    bits = primitives.find(backend, *kernel, grain=primitives.FOLDING) or 0
    gershgorin = max(share.ranks.gather(max(float(np.int64(bits).view(np.float64)), 1.0)))
    return min(gershgorin, max(1.0, POWER_MARGIN * _power_estimate(share, inverse_diagonal)))


def _power_estimate(share: Share, inverse_diagonal: Array) -> float:
    """The spectral radius of the diagonally scaled matrix, from below."""
    A, n, estimate = linear_map_of(share.operator), len(inverse_diagonal), 0.0
    backend, dtype = A.backend, A.dtype
    scale, x, y = (backend.xp.empty(n, dtype) for _ in range(3))
    backend.run("start_power_method", (dtype,), n, share.first_row, inverse_diagonal, scale, x)
    sweeps, workspace = Sweeps(backend, share.ranks, dtype), Workspace(backend, dtype)
    multiply, product = sweeps.step("Multiply", n), A.prepare(workspace)
    for _ in range(POWER_STEPS):
        if (size := float(sweeps.norm(x))) == 0:
            break
        multiply(scale, x, x)
        product(backend.address(x), 0, backend.address(y), complex(1 / size), ZERO)
        multiply(scale, y, x)
        estimate = size
    return estimate
