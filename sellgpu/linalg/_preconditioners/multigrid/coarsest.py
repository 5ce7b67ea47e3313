"""The dense inverse on the coarsest level."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from .... import _primitives as primitives
from ...._backends.limits import LANES
from ...._backends.protocol import Grain
from ...._base.blas import few_threads
from ...._base.types import Array
from ...._csr.arrays import Csr
from .rows import Rows

LARGEST_IN_BLOCK = 200  # unknowns, which one block of a GPU inverts sooner than the host could
MARGIN = 100  # A matrix is regular if its least singular value is so many times its rounding error.


def invert(matrix: Rows, magnitudes: Array, floor: float) -> Rows:
    """Returns a pseudo-inverse that leaves out what is rounding error of the finest level.

    `magnitudes` sum the sizes of the finest level's terms in each row, most of which cancel. Their
    rounding leaves a singular matrix an eigenvalue of up to `floor * magnitudes`, which may be far
    above the rounding error of its entries.
    """
    columns, ranks = matrix.columns, matrix.columns.ranks
    is_small = columns.is_whole and columns.total <= LARGEST_IN_BLOCK
    if is_small and (inverse := _regular_inverse(matrix, magnitudes, floor)):
        return inverse
    dense = matrix.to_dense()
    magnitudes = np.concatenate(ranks.gather(columns.backend.to_host(magnitudes)))
    with ranks.all_or_none():
        if columns.own:
            dense = _invert_on_host(dense, magnitudes, floor)
    return Rows.from_dense(dense, columns)


def _regular_inverse(matrix: Rows, magnitudes: Array, floor: float) -> Rows | None:
    """Inverts it on its back end, and waits. None is for a matrix that may be singular."""
    backend, n, dtype = matrix.columns.backend, matrix.columns.total, matrix.csr.data.dtype
    xp, threads = backend.xp, 1 if backend.limits.is_cpu else LANES * min(n, LANES)
    inverse = Csr((n, n), xp.empty(n + 1, "i8"), xp.empty(n * n, "i4"), xp.empty(n * n, dtype))
    scratch, bits = (xp.zeros((n + 1) * n, dtype), xp.empty(2 * n, "i4")), xp.empty(1, "i8")
    arguments = n, matrix.csr, magnitudes, *scratch, inverse, bits
    backend.run("invert_dense", (dtype,), threads, *arguments, grain=Grain(per_block=threads))
    is_regular = primitives.last(backend, bits.view("f8")) < 1 / (MARGIN * floor)
    return Rows(inverse, matrix.columns, n) if is_regular else None


def _invert_on_host(a: NDArray[Any], magnitudes: NDArray[Any], floor: float) -> NDArray[Any]:
    scale = 1 / np.sqrt(np.where(magnitudes > 0, magnitudes, np.inf))
    scaled = scale[:, None] * a * scale
    factorise, estimate, solve = scipy.linalg.get_lapack_funcs(("getrf", "gecon", "getri"), (a,))
    with few_threads(len(a)):
        factors, pivots, zero_pivot = factorise(scaled)
        if not zero_pivot and estimate(factors, 1.0)[0] > MARGIN * floor:
            inverse = solve(factors, pivots, lwork=64 * len(a))[0]
        elif abs(scaled - scaled.conj().T).max() <= floor:
            values, vectors = np.linalg.eigh(scaled)
            vectors, values = vectors[:, abs(values) > floor], values[abs(values) > floor]
            inverse = vectors / values @ vectors.conj().T
        else:
            inverse = scipy.linalg.pinv(scaled, atol=floor, rtol=0)
    return scale[:, None] * inverse * scale
