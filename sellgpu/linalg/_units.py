"""Scales a system by powers of two, so that its units cannot make a solver overflow or underflow.

Such scaling is exact. It is folded into the factor that every product has, so it adds nothing to
an iteration unless an operator alone uses up half of the exponent's range.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import Array, DType
from ._products import Apply
from ._sweeps import Norm, Sweeps


class Units(NamedTuple):
    """The powers of two by which b, A and M are divided."""

    b: int = 0
    A: int = 0
    M: int = 0

    @property
    def x(self) -> int:
        return self.b - self.A


def safe_exponent(dtype: DType) -> int:
    """If b, A and M are within this power of two of 1, no solver needs them scaled.

    A vector's size is a product of up to three of them. Its square is taken in double precision.
    """
    return 30 if np.finfo(dtype).bits == 32 else 120


def _half_range(dtype: DType) -> int:
    return int(np.finfo(dtype).maxexp) // 2


def scaled(apply: Apply, exponent: int, sweeps: Sweeps, like: Array) -> Apply:
    """`apply` divided by `2 ** exponent`, for vectors of the length and type of `like`."""
    if exponent == 0:
        return apply
    if abs(exponent) <= _half_range(like.dtype):
        factor = 2.0**-exponent
        return lambda x, out, alpha=1, y=None: apply(x, out, alpha * factor, y)
    # A row's sum would be out of range before the factor reached it, so x takes half of that first.
    first, room = exponent // 2, sweeps.shift(like, 0)
    scale, factor = sweeps.step("Scale", len(like), 2.0**-first), 2.0 ** (first - exponent)

    def in_two_steps(x: Array, out: Array, alpha: float = 1, y: Array | None = None) -> None:
        scale(x, room)
        apply(room, out, alpha * factor, y)

    return in_two_steps


class Probe(NamedTuple):
    """A vector that measures an operator's size, with its columns' norms.

    It is stored divided by a power of two, so its norms may be beyond the range of its dtype.
    """

    stored: Array
    stored_exponents: list[int]
    norms: list[Norm]

    @classmethod
    def of(cls, x: Array, sweeps: Sweeps) -> Probe:
        norms = sweeps.norms(x)
        return cls(x, [norm.exponent for norm in norms], norms)

    @property
    def exponents(self) -> list[int | None]:
        """Each column's norm as a power of two, or None if it is zero or not finite."""
        return [norm.exponent if norm.is_regular else None for norm in self.norms]

    def times(self, apply: Apply, out: Array, sweeps: Sweeps) -> Probe:
        """Its product with an operator, even if that is far out of the range of the dtype."""
        half = _half_range(out.dtype)

        def at_sizes(sizes: list[int]) -> list[Norm]:
            shifts = [size - now for size, now in zip(sizes, self.stored_exponents, strict=True)]
            apply(sweeps.shift(self.stored, shifts), out)
            return sweeps.norms(out)

        def better_size(found: Norm) -> int:
            if found.is_regular and found.exponent > -half:
                return 0
            return half if found.fraction < 1 else -half  # against underflow, or overflow

        found = at_sizes([0] * len(self.norms))
        if any(sizes := list(map(better_size, found))):
            found = at_sizes(sizes)
        norms = [
            Norm(after.fraction, before.exponent - size + after.exponent)
            for before, size, after in zip(self.norms, sizes, found, strict=True)
        ]
        return Probe(out, [norm.exponent for norm in found], norms)


def gain(before: Probe, after: Probe) -> int | None:
    """The largest power of two by which a product has changed a column's norm, if any has one."""
    pairs = zip(before.exponents, after.exponents, strict=True)
    gains = [new - old for old, new in pairs if old is not None and new is not None]
    return max(gains, default=None)


def exponent_of(number: float) -> int | None:
    return math.frexp(number)[1] if 0 < abs(number) < math.inf else None
