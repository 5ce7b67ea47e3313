"""Scalar factors with an exponent of any size, so that their products keep their value."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import DType

# No vector survives more steps than this, so a factor that needs more acts as 0 or infinity.
MOST_STEPS = 6


class Factor(NamedTuple):
    """The number `mantissa * 2 ** exponent`."""

    mantissa: complex
    exponent: int

    @classmethod
    def of(cls, number: complex, exponent: int = 0) -> Factor:
        """`number * 2 ** exponent`, with a mantissa near 1."""
        number = complex(number)
        largest = max(abs(number.real), abs(number.imag))
        if not 0 < largest < math.inf:
            return cls(number, 0)
        shift = math.frexp(largest)[1]
        return cls(_ldexp(number, -shift), exponent + shift)

    def times(self, other: Factor) -> Factor:
        a, b = self.mantissa, other.mantissa
        # A complex product would make NaN of the imaginary part of a real infinity.
        product = a * b if a.imag or b.imag else a.real * b.real
        return Factor.of(product, self.exponent + other.exponent)

    def plus(self, other: Factor) -> Factor:
        exponent = max((f.exponent for f in (self, other) if f.mantissa), default=0)
        return Factor.of(sum(f.shifted(-exponent).value for f in (self, other)), exponent)

    def reciprocal(self) -> Factor:
        return Factor.of(1 / self.mantissa if self.mantissa else math.inf, -self.exponent)

    def shifted(self, exponent: int) -> Factor:
        """This times `2 ** exponent`."""
        return Factor.of(self.mantissa, self.exponent + exponent)

    @property
    def value(self) -> complex:
        return _ldexp(self.mantissa, self.exponent)

    @property
    def log2(self) -> float:
        """The base-2 logarithm of its magnitude."""
        return self.exponent + math.log2(abs(self.mantissa)) if self.mantissa else -math.inf

    def in_steps(self, dtype: DType) -> list[complex]:
        """Numbers whose product this is, each with at most half the exponent that `dtype` holds.

        A kernel can then take any one of them times a caller's factor of the same kind.
        """
        most = largest_exponent(dtype) // 2
        exponent = max(-MOST_STEPS * most, min(self.exponent, MOST_STEPS * most))
        steps = []
        while abs(exponent) > most:
            step = most if exponent > 0 else -most
            steps.append(complex(2.0**step))
            exponent -= step
        return [*steps, _ldexp(self.mantissa, exponent)]


def largest_exponent(dtype: DType) -> int:
    """Every factor with an exponent up to this, of either sign, is a normal number of `dtype`."""
    return -np.finfo(dtype).minexp - 2


def _ldexp(number: complex, exponent: int) -> complex:
    return complex(math.ldexp(number.real, exponent), math.ldexp(number.imag, exponent))


UNIT = Factor.of(1)
