"""The eigenproblem `A x = w M x`, as `eigs`, `eigsh` and `lobpcg` all see it."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ..._base.types import Array
from .._products import BoundOperator
from .._vector_space import VectorSpace
from .accuracy import MOST_NOISE, ErrorBound, counted_as_rounding
from .estimates import (
    Estimates,
    choose_exponent,
    examine,
    may_cancel,
    median_row,
    product_error,
    sample_rows,
)
from .operands import Operands
from .row_sizes import RowSizes, equilibrating_factors, geometric_mean

PENALISED = 1e3  # times a typical row; a larger row counts as one with a penalty


class Pencil:
    """The operators A and M, checked and scaled by powers of two, with estimates of their sizes.

    M may be None, for the identity. All values and vectors are those of the scaled operators; times
    two to the `value_exponent` and the `vector_exponent`, they are the user's.
    """

    def __init__(
        self,
        operands: Operands,
        mass: str,
        inner: str | None,
        tol: float = 0,
        is_hermitian: bool = True,
    ) -> None:
        """Takes the names of M and of the matrix of the inner product, which must be definite."""
        self.space = space = operands.space(operands.shape[0])
        self.A = A = operands.bind("A")
        self.M = M = operands.bind(mass) if mass in operands.operators else None
        of_A = examine(A, space, tol, inner == "A") if is_hermitian else _measure(A, space)
        of_M = M and (examine(M, space, tol, inner == mass) if is_hermitian else _measure(M, space))
        if of_M and not of_M.norm:
            raise ValueError(f"{mass} must not be zero, since no eigenvalue is then finite")
        self.is_hermitian = is_hermitian
        self.rows_of_A, self.rows_of_M = of_A.rows, of_M.rows if of_M else None
        self.inner, self.rows_of_inner = (A, of_A.rows) if inner == "A" else (M, self.rows_of_M)
        self.value_exponent = A.exponent - (M.exponent if M else 0)
        self.vector_exponent = -self.inner.exponent // 2 if self.inner else 0
        self.norm_of_A, self._A_is_uneven = of_A.norm, of_A.is_uneven
        self.largest_value = of_A.norm / (of_M.norm if of_M else 1)  # roughly, as is the next
        self.typical_value = of_A.median_row / (of_M.median_row if of_M else 1)
        self.noise = min(max(of_A.asymmetry, of_M.asymmetry if of_M else 0), MOST_NOISE)
        # In a Hermitian operator, the errors of the products have shown as asymmetry.
        if not is_hermitian and of_A.norm and may_cancel(operands.operators["A"]):
            self.noise = counted_as_rounding(product_error(A, space, space) / of_A.norm, space.eps)

    @cached_property
    def diagonals(self) -> tuple[Array, Array]:
        """The row sizes of A and of M. An empty row of A counts as a typical one."""
        a = self.rows_of_A.diagonal
        m = self.rows_of_M.diagonal if self.rows_of_M else np.ones(len(a))
        typical = geometric_mean(ratio(a, m), np.ones(len(a)), self.space)
        return np.where(a > 0, a, typical * m), m

    def noise_factors(self, value: float) -> Array | None:
        """Returns the scaling of noise that favours no field, and does not swamp that value."""
        if self._A_is_uneven:
            a, m = self.diagonals
            return equilibrating_factors(a + abs(value) * m, self.space)
        return self.rows_of_M.factors if self.rows_of_M else None

    def damping(self, value: float) -> Array | None:
        """Returns factors that take penalised rows out of a vector, if they cause its value."""
        if not self._A_is_uneven or value <= (most := PENALISED * self.typical_value):
            return None
        a, m = self.diagonals
        factors = np.where(a > most * m, ratio(most * m, a), 1)
        return self.space.backend.asarray(factors.astype(self.space.dtype))

    def error_bound(self, value: complex, x: Array, residual: Array, mass: float = 1) -> ErrorBound:
        """Bounds the error of a value in any units of the rows. `mass` is `abs(x.H @ M @ x)`.

        With D the diagonal that equilibrates `|A| + |w| |M|`, the error is at most about
        `norm(r / sqrt(D)) * norm(x * sqrt(D)) / mass` (Barlow and Demmel, "Computing accurate
        eigensystems of scaled diagonally dominant matrices", 1990). The vectors are on the host.
        """
        (a, m), space = self.diagonals, self.space
        d = a + abs(value) * m
        x2, r2 = (abs(vector).astype(float) ** 2 for vector in (x, residual))
        sums = np.array([d @ x2, ratio(r2, d).sum(), x2.sum(), r2.sum(), m @ x2])
        space.ranks.add_up(sums)
        scaled_x, scaled_r, plain_x, plain_r, weight = sums.tolist()
        error = math.sqrt(min(scaled_x * scaled_r, plain_x * plain_r))
        typical = geometric_mean(ratio(d, m), m * x2, space) * weight
        return ErrorBound(error / mass, scaled_x / mass, typical / mass)

    def resolves(
        self, value: complex, x: Array, Mx: Array, residual: Array, enough: float, rounding: float
    ) -> bool:
        """Whether a value of any pencil is resolved, given vectors on the host."""
        m = self.diagonals[1]
        sums = np.array([m @ abs(x) ** 2, ratio(abs(Mx) ** 2, m).sum()])
        self.space.ranks.add_up(sums)
        # This mass is that of `error_bound` if M is diagonal. It is 0 for an infinite eigenvalue.
        if not (np.isfinite(value) and (mass := math.sqrt(sums.prod())) > rounding * sums[0]):
            return False
        bound = self.error_bound(value, x, residual, mass)
        return bound.resolves(value, enough, rounding, self.space.eps)


def _measure(A: BoundOperator, space: VectorSpace) -> Estimates:
    """Chooses the exponent of an operator that need not be Hermitian, and estimates its sizes."""
    choose_exponent(A, x := space.random_vector(), image := space.zeros(), space)
    A(x, image)
    median = median_row(sample_rows(image, space))
    return Estimates(space.norm(image) / space.norm(x), 0, median, RowSizes(A, space), False)


def ratio(a: Array, b: Array) -> Array:
    """Returns `a / b`, with 0 where b is 0."""
    return np.divide(a, b, out=np.zeros(len(a)), where=b > 0)
