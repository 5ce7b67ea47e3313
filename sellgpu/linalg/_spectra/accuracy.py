"""Whether a computed eigenvalue or singular value is accurate relative to itself.

A residual of `eps * norm(A)` says nothing of a value below that, and one penalty or one field in
other units puts most values there. So a value must also be *resolved*: its error bound is a small
share of the value itself, or is at the rounding level of the rows in which its vector lies. The
second case is that of a singular matrix's zeros, which have no relative accuracy.
"""

from __future__ import annotations

from typing import NamedTuple

from ..._base.types import Array

ROUNDING = 32  # times eps: the relative error of a product and a few orthogonalisations
NEARLY_NULL = 1e-2  # A vector is near a null vector if its residual is this share of its rows.
COARSEST = 1e-2  # the largest relative error bound that the rounding of a value's own rows excuses
MOST_NOISE = 1e-7  # An error up to that of single-precision entries counts as rounding.
UNRESOLVED = (
    "{} of the values cannot be told from the rounding errors of far larger rows, such as those "
    "of a penalty or of a field in other units. {}"
)


def least_accuracy(eps: float) -> float:
    """Returns the relative error bound that is enough, whatever the tolerance.

    The error of a Rayleigh quotient is about the square of that, so half of its digits are right.
    """
    return eps**0.25


def counted_as_rounding(error: float, eps: float) -> float:
    """Returns how much of a measured relative error of the products the checks excuse."""
    return min(error, max(MOST_NOISE, eps**0.75))


class CheckedPairs(NamedTuple):
    """The true residuals and error bounds of the pairs that are first in the basis."""

    values: Array  # in the terms of the user's problem
    residuals: Array
    tolerated: Array  # what `tol` allows
    scales: Array  # what rounding errors are relative to
    errors: Array  # bounds on those of the values
    is_resolved: Array


class ErrorBound(NamedTuple):
    """The error bound of a value, and two means of the rows' sizes, weighted by its vector."""

    error: float
    mean: float  # the arithmetic one, to which rounding errors are proportional
    typical: float  # the geometric one, which a few huge rows do not change

    def floor(self, rounding: float, eps: float) -> float:
        """Returns the error that counts as rounding, given the relative error of the products."""
        least, most = eps**0.75 * self.typical, max(eps**0.5, rounding) * self.typical
        return min(max(rounding * self.mean, least), most)

    def resolves(self, value: complex, tolerated: float, rounding: float, eps: float) -> bool:
        """Returns whether the error is at most what is `tolerated`, plus rounding."""
        if 0 < self.typical < eps**5.5:  # Beside the largest rows, these may have underflowed.
            return False
        floor = self.floor(rounding, eps)
        is_zero = abs(value) <= floor and self.error <= NEARLY_NULL * self.typical
        # A penalty that ties unknowns is in the vector's own rows, so no method can do better.
        is_attained = self.error <= min(rounding * self.mean, COARSEST * abs(value))
        return bool(is_zero or is_attained or self.error <= tolerated + floor)
