"""What a factorisation would cost, by a deterministic model that ignores `threads`."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ...._base import memory
from ...._matrix import SELLMatrix, stored_of
from ..properties import properties_of
from . import cudss
from .fill import Fill, estimate_fill, needs_matching

FULL_GPU = 132  # multiprocessors of the H200, to which the times on a GPU are fitted
MOST_ENTRIES_OF_A, MOST_ENTRIES_OF_LU = 2**31 // 30, 2**31  # which SuperLU's int32 can index

host_bytes = cache(memory.limit)


class Costs(NamedTuple):
    """The times of a direct solver, in products with the matrix on its back end."""

    set_up: float  # the analysis and the first factorisation
    refresh: float  # each later factorisation
    solve: float  # for one right-hand side
    fits: bool  # in memory
    product_seconds: float  # the unit


def direct_costs(A: SELLMatrix, on_host: bool = False) -> Costs:
    """Returns the costs of `direct(A, on_host)`. The first call synchronises with the device."""
    on_host = on_host or not cudss.is_usable_on(stored_of(A).backend)
    if not (least := least_direct_costs(A, on_host)).fits:
        return least
    fill = estimate_fill(A)
    properties = properties_of(A)
    if on_host and not (properties.has_pivots or needs_matching(properties)):
        fill = fill._replace(entries=1.5 * fill.entries)  # Pivots off the diagonal cause more fill.
    return _costs(A, fill, on_host)


def least_direct_costs(A: SELLMatrix, on_host: bool = False) -> Costs:
    """Returns a lower bound, the costs with no fill, which needs no symbolic analysis."""
    return _costs(A, Fill.least(A), on_host)


def surely_fits(A: SELLMatrix) -> bool:
    """Whether even dense factors would fit on the host."""
    return _costs(A, Fill(A.shape[0] ** 2, 0), on_host=True).fits


def _costs(A: SELLMatrix, fill: Fill, on_host: bool) -> Costs:
    backend, n, (entries, flops) = stored_of(A).backend, A.shape[0], fill
    itemsize = np.result_type(A.dtype, np.float64).itemsize
    factor_bytes, flops = entries * itemsize, flops * (itemsize / 8) ** 2
    product_bytes = A.nnz * (A.dtype.itemsize + 2) + 2 * n * A.dtype.itemsize
    slowdown = FULL_GPU / backend.limits.multiprocessors
    if backend.device is None:
        product = 2e-6 + product_bytes / 20e9
    else:
        product = 5e-6 + slowdown * product_bytes / 3e12

    if not on_host and cudss.is_installed_for(backend):
        analysis = 15e-3 + 2e-6 * n + 0.1e-6 * A.nnz
        factorisation = 0.6e-3 + slowdown * (factor_bytes / 40e9 + flops / 40e12)
        solve = 0.3e-3 + slowdown * (2e-9 * n + factor_bytes / 500e9)
        fits = factor_bytes < cudss.device_bytes(backend)[1]
    else:
        analysis = 0.3e-6 * n + 20e-9 * A.nnz
        factorisation = 1e-3 + 0.3e-6 * n + 50e-9 * A.nnz + factor_bytes / 0.4e9 + flops / 10e9
        solve = 30e-6 + 20e-9 * n + factor_bytes / 5e9
        if backend.device is not None:
            solve += 50e-6 + 2 * n * itemsize / 10e9  # for the way to the host and back
        # SuperLU copies its arrays as they grow, and the estimate may be too low by a factor of 2.
        fits = 3 * (factor_bytes + 4 * entries) < host_bytes()
        fits = fits and A.nnz + n < MOST_ENTRIES_OF_A and entries < MOST_ENTRIES_OF_LU
    times = analysis + factorisation, factorisation, solve
    return Costs(times[0] / product, times[1] / product, times[2] / product, fits, product)
