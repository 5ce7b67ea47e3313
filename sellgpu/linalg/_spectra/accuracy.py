"""Whether a computed eigenvalue or singular value is accurate relative to itself.

A residual of `eps * norm(A)` says nothing of a value below that, and one penalty or one field in
other units puts most values there. So a value must also be *resolved*: its error bound is a small
share of the value itself, or is at the rounding level of the rows in which its vector lies. The
second case is that of a singular matrix's zeros, which have no relative accuracy.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from .scales import Scales, geometric_mean
from .space import Space

ROUNDING = 32  # times eps: the relative error of a product and a few orthogonalisations
NEARLY_NULL = 1e-2  # a residual of this share of its rows shows that a vector is near a null vector


def least_accuracy(eps: float) -> float:
    """Returns the relative error bound that is enough, whatever the tolerance.

    The error of a Rayleigh quotient is about the square of that, so half of its digits are right.
    """
    return eps**0.25


class LocalBound(NamedTuple):
    """The error bound of a value, and the size of the rows in which its vector lies."""

    error: float
    mean: float  # to which rounding errors are proportional
    typical: float  # the geometric mean, which a few huge rows do not change

    def floor(self, rounding: float, eps: float) -> float:
        """Returns the error that counts as rounding, given the relative error of the products."""
        least, most = eps**0.75 * self.typical, max(eps**0.5, rounding) * self.typical
        return min(max(rounding * self.mean, least), most)

    def resolves(self, value: float, tolerated: float, rounding: float, eps: float) -> bool:
        """Returns whether the error is at most what is `tolerated`, plus rounding."""
        if 0 < self.typical < eps**5.5:  # beside the largest rows, these may have underflowed
            return False
        floor = self.floor(rounding, eps)
        is_zero = abs(value) <= floor and self.error <= NEARLY_NULL * self.typical
        return bool(is_zero or self.error <= tolerated + floor)


class PencilBounds:
    """Error bounds for the pairs of `A x = w M x` that do not depend on the units of the rows.

    With D the diagonal that equilibrates `|A| + |w| |M|`, the error of w is at most about
    `norm(r / sqrt(D)) * norm(x * sqrt(D)) / (x.H @ M @ x)` (Barlow and Demmel, "Computing accurate
    eigensystems of scaled diagonally dominant matrices", 1990).
    """

    def __init__(self, space: Space, of_A: Scales, of_M: Scales | None) -> None:
        self._space, self._of_A, self._of_M = space, of_A, of_M

    @cached_property
    def _diagonals(self) -> tuple[Array, Array]:
        """Those of A and M. An empty row of A counts as a typical one."""
        a = self._of_A.diagonal
        m = self._of_M.diagonal if self._of_M else np.ones(len(a))
        typical = geometric_mean(_ratio(a, m), np.ones(len(a)), self._space)
        return np.where(a > 0, a, typical * m), m

    def of(self, value: float, x: Array, residual: Array, mass: float) -> LocalBound:
        """Takes vectors on the host, and `mass = abs(x.H @ M @ x)`."""
        (a, m), space = self._diagonals, self._space
        d = a + abs(value) * m
        x_squares, r_squares = (abs(vector).astype(float) ** 2 for vector in (x, residual))
        sums = np.array(
            [d @ x_squares, _ratio(r_squares, d).sum(), x_squares.sum(), r_squares.sum(),
             m @ x_squares]
        )  # fmt: skip
        space.ranks.add_up(sums)
        scaled_x, scaled_r, plain_x, plain_r, weight = sums.tolist()
        error = math.sqrt(min(scaled_x * scaled_r, plain_x * plain_r))
        typical = geometric_mean(_ratio(d, m), m * x_squares, space) * weight
        return LocalBound(error / mass, scaled_x / mass, typical / mass)


def _ratio(a: Array, b: Array) -> Array:
    return np.divide(a, b, out=np.zeros(len(a)), where=b > 0)


def unresolved(count: int, advice: str) -> str:
    return (
        f"{count} of the values cannot be told from the rounding errors of far larger rows, such "
        f"as those of a penalty or of a field in other units. {advice}"
    )
