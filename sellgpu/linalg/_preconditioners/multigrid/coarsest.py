"""The dense inverse on the coarsest level."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from ...._base.blas import few_threads


def invert(a: NDArray[Any], magnitudes: NDArray[Any], floor: float) -> NDArray[Any]:
    """Returns a pseudo-inverse that leaves out what is rounding error of the finest level.

    `magnitudes` sum the sizes of the finest level's terms in each row of `a`, most of which cancel.
    Their rounding leaves a singular matrix an eigenvalue of up to `floor * magnitudes`, which may
    be far above the rounding error of the entries of `a`.
    """
    scale = 1 / np.sqrt(np.where(magnitudes > 0, magnitudes, np.inf))
    scaled = scale[:, None] * a * scale
    factorise, estimate, solve = scipy.linalg.get_lapack_funcs(("getrf", "gecon", "getri"), (a,))
    with few_threads(len(a)):
        factors, pivots, zero_pivot = factorise(scaled)
        if not zero_pivot and estimate(factors, 1.0)[0] > 100 * floor:
            inverse = solve(factors, pivots, lwork=64 * len(a))[0]
        elif abs(scaled - scaled.conj().T).max() <= floor:
            values, vectors = np.linalg.eigh(scaled)
            vectors, values = vectors[:, abs(values) > floor], values[abs(values) > floor]
            inverse = vectors / values @ vectors.conj().T
        else:
            inverse = scipy.linalg.pinv(scaled, atol=floor, rtol=0)
    return scale[:, None] * inverse * scale
