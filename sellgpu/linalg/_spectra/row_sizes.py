"""The sizes of an operator's rows, by Ruiz's equilibration with norms estimated from products.

Since no entry is read, this serves matrices, lazy products, users' operators and MPI ranks alike
(Bradley and Murray, "Matrix-free approximate equilibration", 2011).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..._base.types import Array
from .._products import BoundOperator
from .._vector_space import VectorSpace, seeds_from

PROBES = 8  # products in one iteration; about one row in 1e7 then seems ten times too small
EVEN = 64  # Rows whose sizes lie within this ratio need no scaling.
MOST_ITERATIONS = 12  # Each halves the logarithm of that ratio.


class RowSizes:
    """The equilibration of a Hermitian operator A, computed when it is first needed.

    All ranks must use it together.
    """

    def __init__(self, A: BoundOperator, space: VectorSpace) -> None:
        self._A, self._space = A, space

    @cached_property
    def diagonal(self) -> Array:
        """The d, on the host, for which `A / sqrt(outer(d, d))` has rows of about unit norm.

        It is 0 for an empty row, and close to A's diagonal if A is definite.
        """
        return equilibrate([self._A], [self._space])[0]

    @cached_property
    def factors(self) -> Array | None:
        return equilibrating_factors(self.diagonal, self._space)

    def scale(self, x: Array) -> None:
        """Multiplies x by the factors. Noise then has an equal share of A's norm in each row."""
        if self.factors is not None:
            self._space.multiply(self.factors, x, x)


def equilibrate(operators: Sequence[BoundOperator], spaces: Sequence[VectorSpace]) -> list[Array]:
    """Returns `RowSizes.diagonal` for one operator, or its two parts for `[[0, A.H], [A, 0]]`.

    Each of two operators maps its own space to the other.
    """
    diagonals, last = [np.ones(space.length) for space in spaces], math.inf
    for _ in range(MOST_ITERATIONS):
        factors, spread = [*map(_inverse_root, diagonals)], 0.0
        for source, operator in enumerate(operators):
            target = len(operators) - 1 - source
            norms = row_norms(operator, spaces[source], spaces[target], factors[source])
            diagonals[target] *= (sizes := factors[target] * norms)
            spread = max(spread, log_spread(sizes, spaces[target]))
        # What an iteration does not reduce is the error of the estimates, or due to the pattern.
        if not math.log(EVEN) < spread < 0.75 * last:
            break
        last = spread
    return diagonals


def equilibrating_factors(diagonal: Array, space: VectorSpace) -> Array | None:
    """Returns `1 / sqrt(diagonal)` on the back end, or None if the rows need no scaling."""
    if log_spread(diagonal, space) <= math.log(EVEN):
        return None
    return space.backend.asarray(_inverse_root(diagonal).astype(space.dtype))


def row_norms(A: BoundOperator, source: VectorSpace, target: VectorSpace, factors: Array) -> Array:
    """Estimates the 2-norms of the rows of `A @ diag(factors)`, on the host."""
    backend, seeds = source.backend, seeds_from(1)
    x, image, norms = source.zeros(), target.zeros(), backend.xp.zeros(target.length, np.float64)
    # With half of A's exponent in x, and none in the image, no row overflows or underflows.
    half = 2.0 ** (-A.exponent // 2)
    weights = backend.asarray((half * factors).astype(source.dtype))
    for _ in range(PROBES):
        source.fill_with_noise(x, next(seeds))
        source.multiply(weights, x, x)
        A(x, image, 2.0**A.exponent)
        # The noise has a mean square of a third.
        target.sweeps.run(
            "add_to_row_norms", len(norms), 1, (3 / PROBES) ** 0.5, image, None, None, norms
        )
    return backend.to_host(norms) * half


def _inverse_root(diagonal: Array) -> Array:
    return np.where(diagonal > 0, diagonal, 1) ** -0.5


def log_spread(sizes: Array, space: VectorSpace) -> float:
    """Returns the logarithm of the largest size over the least that is not 0, on all ranks."""
    ends = sizes.min(initial=math.inf, where=sizes > 0), sizes.max(initial=0)
    least, most = zip(*space.ranks.gather(ends), strict=True)
    return math.log(max(most)) - math.log(min(least)) if max(most) else 0


def geometric_mean(sizes: Array, weights: Array, space: VectorSpace) -> float:
    """Returns the weighted mean over all ranks of the sizes that are not 0, or 0 if all are."""
    weights = weights[counts := sizes > 0]
    space.ranks.add_up(sums := np.array([weights @ np.log(sizes[counts]), weights.sum()]))
    return math.exp(sums[0] / sums[1]) if sums[1] else 0
