"""The sizes of an operator's rows, estimated from products with random vectors.

Since no entry is read, this serves matrices, lazy products, users' operators and ranks alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ..._base.types import Array
from .._sweeps import Sweeps
from .operands import Product, seeds_from
from .space import Space

PROBES = 8  # products in one sweep; about one row in 1e7 then seems ten times too small
EVEN = 64  # rows whose sizes lie within this ratio need no scaling
MOST_SWEEPS = 12  # each halves the logarithm of that ratio


class Scales:
    """The equilibration of a Hermitian operator A, computed when it is first needed.

    All ranks must use it together.
    """

    def __init__(self, product: Product, space: Space) -> None:
        self._product, self._space = product, space

    @cached_property
    def diagonal(self) -> Array:
        """The d, on the host, for which `A / sqrt(outer(d, d))` has rows of about unit norm.

        It is 0 for an empty row, and close to A's diagonal if A is definite.
        """
        return equilibrate([self._product], [self._space])[0]

    @cached_property
    def factors(self) -> Array | None:
        """The factors that equilibrate the operator, on the back end; None if it needs none."""
        return equilibrating_factors(self.diagonal, self._space)

    def scale(self, x: Array) -> None:
        """Gives noise the units of the unknowns, so that it favours no field in the norm of A."""
        if self.factors is not None:
            self._space.multiply(self.factors, x, x)


def equilibrate(products: Sequence[Product], spaces: Sequence[Space]) -> list[Array]:
    """Returns `Scales.diagonal` for one product, or its two parts for `[[0, A.H], [A, 0]]`.

    Each product maps its space to the other. This is Ruiz's iteration with estimated norms
    (Bradley and Murray, "Matrix-free approximate equilibration", 2011).
    """
    diagonals, last = [np.ones(space.length) for space in spaces], math.inf
    for _ in range(MOST_SWEEPS):
        factors, spread = [*map(inverse_root, diagonals)], 0.0
        for source, product in enumerate(products):
            target = len(products) - 1 - source
            norms = _row_norms(product, spaces[source], spaces[target], factors[source])
            diagonals[target] *= (sizes := factors[target] * norms)
            spread = max(spread, log_spread(sizes, spaces[target]))
        # What a sweep does not reduce is the noise of the estimates, or due to the pattern.
        if not math.log(EVEN) < spread < 0.75 * last:
            break
        last = spread
    return diagonals


def equilibrating_factors(diagonal: Array, space: Space) -> Array | None:
    """Returns `1 / sqrt(diagonal)` on the back end, or None if the diagonal is even."""
    if log_spread(diagonal, space) <= math.log(EVEN):
        return None
    return space.backend.asarray(inverse_root(diagonal).astype(space.dtype))


def add_noise(
    x: Array, share: float, space: Space, seeds: Iterator[int], scales: Scales | None = None
) -> None:
    """Adds a random vector that is `share` times as long as `x`, in the norm of `scales`."""
    space.normalise(x)
    noise = space.vector(space.panel(1))
    if scales and scales.factors is not None:
        space.sweeps.step("Divide", len(x))(x, scales.factors, noise)
        length = space.norm(noise)
    else:
        length = space.norm(x)
    # Real noise has a part along every complex vector too, and keeps a real problem real.
    real = space.backend.xp.empty(len(x), np.finfo(space.dtype).dtype)
    space.fill_with_noise(real, next(seeds))
    space.backend.assign(noise, real)
    weight = share * (length or 1) / space.norm(noise)
    if scales:
        scales.scale(noise)
    space.add(1, x, weight, noise, x)


def share_of_noise(tol: float, space: Space) -> float:
    """Returns how much noise a start needs, so that it lacks no eigenvector.

    Each eigenvector gets a component of about `10 * sqrt(tol)`. If that one is wanted, it keeps
    the residual of another above `tol`, unless their values agree to `sqrt(tol) / 10`.
    """
    return min(10 * math.sqrt(space.dimension * max(tol, space.eps)), 1)


def _row_norms(product: Product, source: Space, target: Space, factors: Array) -> Array:
    """Returns about the 2-norms of the rows of `product @ diag(factors)`, on the host."""
    backend, real, seeds = source.backend, np.finfo(source.dtype).dtype, seeds_from(1)
    x, image = (space.vector(space.panel(1)) for space in (source, target))
    sizes, total = (backend.xp.zeros(target.length, real) for _ in range(2))
    add = Sweeps(backend, target.ranks, real).step("LinearSum", target.length, 1, 2 / PROBES)
    # With half of the unit in x, and none in the image, neither end of the rows' range is lost.
    half = 2.0 ** (-product.exponent // 2)
    weights = backend.asarray((half * factors).astype(source.dtype))
    for _ in range(PROBES):
        source.fill_with_noise(x, next(seeds))
        source.multiply(weights, x, x)
        product(x, image, 2.0**product.exponent)
        target.sweeps.step("Abs", target.length)(image, sizes)
        add(total, sizes, total)
    return backend.to_host(total).astype(float) * half


def inverse_root(diagonal: Array) -> Array:
    """Returns `1 / sqrt(diagonal)`, with 1 for an empty row."""
    return np.where(diagonal > 0, diagonal, 1) ** -0.5


def log_spread(sizes: Array, space: Space) -> float:
    """Returns the logarithm of the largest size over the least that is not 0, on all ranks."""
    ends = sizes.min(initial=math.inf, where=sizes > 0), sizes.max(initial=0)
    least, most = zip(*space.ranks.gather(ends), strict=True)
    return math.log(max(most)) - math.log(min(least)) if max(most) else 0


def geometric_mean(sizes: Array, weights: Array, space: Space) -> float:
    """Returns the weighted mean over all ranks of the sizes that are not 0, or 0 if all are."""
    weights = weights[counts := sizes > 0]
    space.ranks.add_up(sums := np.array([weights @ np.log(sizes[counts]), weights.sum()]))
    return math.exp(sums[0] / sums[1]) if sums[1] else 0
