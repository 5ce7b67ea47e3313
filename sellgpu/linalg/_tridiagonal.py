"""The Lanczos process with no basis, whose tridiagonal matrix shows the ends of a spectrum."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from ._vector_space import Panel, VectorSpace

STEPS_PER_WAIT = 6
BREAKDOWN = 100  # times eps and the norm: a smaller off-diagonal entry is rounding error


class LanczosStep(NamedTuple):
    """The entries that step j adds to `V.H @ A @ V`. The first step has only its diagonal one."""

    diagonal: complex
    lower: float  # at (j, j - 1)
    upper: complex  # at (j - 1, j); the same, if A is Hermitian


def lanczos_steps(
    product: Callable[[Array, Array], None], space: VectorSpace, panel: Panel
) -> Iterator[LanczosStep]:
    """Yields steps until the space is invariant. Of the three vectors, the first is the start.

    The steps are those of the eigensolvers, but only the last two vectors are kept.
    """
    backend = space.backend
    *last_two, w = (space.vector(panel, i) for i in range(3))
    grams = backend.xp.empty((STEPS_PER_WAIT, 9), space.wide)
    weights = backend.xp.empty((STEPS_PER_WAIT, 3), space.dtype)
    divisor, last_norm, size = math.inf, math.inf, 0.0
    for first in itertools.count(0, STEPS_PER_WAIT):
        places = [step % 2 for step in range(first, first + STEPS_PER_WAIT)]
        for i, v in enumerate(places):
            # w = A v; the next vector is its orthogonal part, and replaces the one before v.
            product(last_two[v], w)
            space.gram_schmidt(panel, panel, grams[i], weights[i], panel[1 - v : 2 - v])
        found = backend.to_host(grams).reshape(-1, 3, 3), abs(backend.to_host(weights))
        for v, gram, (*_, weight_of_w) in zip(places, *found, strict=True):
            lower = (norm := math.sqrt(abs(gram[v, v]))) / divisor
            is_invariant = divisor < math.inf and lower <= BREAKDOWN * space.eps * size
            if is_invariant or not (norm and np.isfinite(gram).all()):
                return
            yield LanczosStep(gram[v, 2] / norm**2, lower, gram[1 - v, 2] / norm / last_norm)
            divisor, last_norm = norm * float(weight_of_w), norm
            size = max(size, math.sqrt(abs(gram[2, 2])) / norm)
