"""Scalars with an unbounded exponent, so that their products neither overflow nor underflow."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._base.types import DType

# A weight that splits into more parts than this takes every vector to 0 or to infinity.
MAX_PARTS = 6


class Weight(NamedTuple):
    """A scalar in an expression: the number `mantissa * 2 ** exponent`."""

    mantissa: complex
    exponent: int

    @classmethod
    def of(cls, number: complex, exponent: int = 0) -> Weight:
        """`number * 2 ** exponent`, with a mantissa near 1."""
        number = complex(number)
        largest = max(abs(number.real), abs(number.imag))
        if not 0 < largest < math.inf:
            return cls(number, 0)
        shift = math.frexp(largest)[1]
        return cls(_ldexp(number, -shift), exponent + shift)

    def times(self, other: Weight) -> Weight:
        a, b = self.mantissa, other.mantissa
        # A complex product would make NaN of the imaginary part of a real infinity.
        product = a * b if a.imag or b.imag else a.real * b.real
        return Weight.of(product, self.exponent + other.exponent)

    def plus(self, other: Weight) -> Weight:
        exponent = max((f.exponent for f in (self, other) if f.mantissa), default=0)
        return Weight.of(sum(f.shifted(-exponent).value for f in (self, other)), exponent)

    def reciprocal(self) -> Weight:
        return Weight.of(1 / self.mantissa if self.mantissa else math.inf, -self.exponent)

    def shifted(self, exponent: int) -> Weight:
        """This times `2 ** exponent`."""
        return Weight.of(self.mantissa, self.exponent + exponent)

    @property
    def value(self) -> complex:
        return _ldexp(self.mantissa, self.exponent)

    @property
    def log2(self) -> float:
        """The base-2 logarithm of its magnitude."""
        return self.exponent + math.log2(abs(self.mantissa)) if self.mantissa else -math.inf

    def split(self, dtype: DType) -> list[complex]:
        """Returns numbers with this product, each within half of the exponent range of `dtype`.

        A kernel can then take any one of them times another number of that range.
        """
        limit = largest_exponent(dtype) // 2
        exponent = max(-MAX_PARTS * limit, min(self.exponent, MAX_PARTS * limit))
        parts = []
        while abs(exponent) > limit:
            shift = limit if exponent > 0 else -limit
            parts.append(complex(2.0**shift))
            exponent -= shift
        return [*parts, _ldexp(self.mantissa, exponent)]


def largest_exponent(dtype: DType) -> int:
    """Every weight whose exponent is at most this in magnitude is a normal number of `dtype`."""
    return -np.finfo(dtype).minexp - 2


def _ldexp(number: complex, exponent: int) -> complex:
    return complex(math.ldexp(number.real, exponent), math.ldexp(number.imag, exponent))


UNIT = Weight.of(1)
