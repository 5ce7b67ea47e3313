"""Random perturbations of starting vectors, which might be orthogonal to a wanted eigenvector."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..._base.types import Array
from .._vector_space import VectorSpace


def operator_seeds(seeds: Iterator[int], norm: float) -> Iterator[int]:
    """Mixes the bits of an operator's estimated norm into the seeds.

    If a user deflates what one call has found, the same start would miss all further copies.
    """
    bits = int(math.ldexp(math.frexp(norm)[0], 53))
    return (seed ^ bits for seed in seeds)


def share_of_noise(tol: float, space: VectorSpace) -> float:
    """Returns how much noise a start needs, so that it lacks no eigenvector.

    Each eigenvector gets a component of about `10 * sqrt(tol)`. If that one is wanted, it keeps
    the residual of another above `tol`, unless their values agree to `sqrt(tol) / 10`.
    """
    return min(10 * math.sqrt(space.dimension * max(tol, space.eps)), 1)


def add_noise(x: Array, share: float, space: VectorSpace, seed: int, factors: Array | None) -> None:
    """Adds a random vector that is `share` times as long as x, when both are divided by factors."""
    space.normalise(x)
    noise = space.zeros()
    if factors is not None:
        space.sweeps.step("Divide", len(x))(x, factors, noise)
    length = space.norm(x if factors is None else noise)
    # Real noise has a part along every complex vector too, and keeps a real problem real.
    space.fill_with_noise(real := space.backend.xp.empty(len(x), np.finfo(x.dtype).dtype), seed)
    space.backend.assign(noise, real)
    weight = share * (length or 1) / space.norm(noise)
    if factors is not None:
        space.multiply(factors, noise, noise)
    space.add(1, x, weight, noise, x)
