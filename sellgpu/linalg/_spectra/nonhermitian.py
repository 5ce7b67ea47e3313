"""The operator OP of `eigs`, whose extreme eigenvalues t give the wanted ones.

| problem                 | OP                         | t                                       |
| ----------------------- | -------------------------- | --------------------------------------- |
| no `sigma`              | inv(M) A                   | w                                       |
| `sigma`                 | inv(A - sigma M) M         | f(sigma) = 1 / (w - sigma)              |
| real A, complex `sigma` | the real part of that      | (f(sigma) + f(conj(sigma))) / 2         |
| the same, `OPpart="i"`  | the imaginary part of that | (f(sigma) - f(conj(sigma))) / 2i        |

The last two keep the basis real (Parlett and Saad, "Complex shift and invert strategies for real
matrices", 1987). The inner product is always the plain one, so M need not be Hermitian or definite.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from ..._base.types import Array, DType
from .._vector_space import Panel
from .accuracy import COARSEST, ROUNDING, CheckedPairs, least_accuracy
from .decomposition import Basis
from .estimates import estimate_norm
from .inner_system import InnerSystem, scaled_shift
from .inverse import inverse_of
from .operands import Operands
from .pencil import Pencil
from .restarts import SLACK
from .selection import PlaneSelection
from .transformation import ADVICE, limit_norm, shift_step

SINGULAR_ADVICE = ". Or M is singular, and there are no more finite eigenvalues"
OPPART_ADVICE = ". Or this OPpart maps two eigenvalues to one: pass the other, or make A complex"
UNITS = np.array([1, 1j])  # of the real and the imaginary part


class ShiftTooNear(ArithmeticError):
    """The shift is too near to an eigenvalue. The argument is a step that takes it far enough."""


class GeneralTransformation:
    """Applies OP for `eigs`, and checks its Ritz pairs against `A x = w M x`."""

    def __init__(self, operands: Operands, pencil: Pencil, step: float = 0) -> None:
        """The shift lies `step` beyond the user's, in the units of the pencil."""
        self._operands, self._pencil, settings = operands, pencil, operands.settings
        self._space = space = pencil.space
        self.inverts, self._is_real = settings["sigma"] is not None, space.dtype.kind == "f"
        self.sigma = scaled_shift(settings["sigma"] or 0, -pencil.value_exponent) + step
        self.uses_OPpart = bool(self._is_real and self.sigma.imag)
        self._inverse, self.divisor = None, 1.0  # of OP
        self._work = space.panel(1) if pencil.M else None
        shift = self.sigma if self.inverts else None
        self.inner_system = inner = InnerSystem(operands, pencil, shift)
        self._complex_work = None if inner.space is space else inner.space.panel(2)
        if self.inverts or pencil.M:
            self._inverse = inverse_of(inner, may_move_shift=self.inverts and not step)
            self.divisor = limit_norm(self._inverse, pencil, shift)
        offset = 0 if self.uses_OPpart else step
        if offset and settings["which"][1] == "R":  # A value on the shift counts for that side.
            offset -= shift_step(pencil, settings, ROUNDING)
        self.selection = PlaneSelection(settings["which"], self._is_real, offset * self.divisor)
        self.advice = ADVICE[self.inverts] + SINGULAR_ADVICE * bool(self.inverts and pencil.M)
        self.advice += OPPART_ADVICE * self.uses_OPpart
        self.median_row = math.inf if self.inverts else pencil.typical_value / self.divisor

    def apply(self, x: Array, image: Array, out: Array) -> None:
        """Queues `out = OP @ x`."""
        if self._inverse is None:
            return self._pencil.A(x, out)
        if first := self._pencil.M if self.inverts else self._pencil.A:
            first(x, x := self._space.vector(self._work))
        if self._complex_work is None:
            return self._inverse(x, out)
        b, solution = (self.inner_system.space.vector(self._complex_work, i) for i in range(2))
        assign, is_imaginary = self._space.backend.assign, self._operands.settings["OPpart"] == "i"
        assign(b, x)
        self._inverse(b, solution)
        assign(out, solution.imag if is_imaginary else solution.real)

    def check(
        self, basis: Basis, ritz_values: Array, weights: Array, norm: float, rounding: float
    ) -> CheckedPairs:
        """Computes the eigenvalues that belong to Ritz pairs, their residuals and error bounds.

        `tol` means what it does in `SpectralTransformation.check`.
        """
        tol, sigma, count = self._operands.settings["tol"], abs(self.sigma), len(ritz_values)
        pair = Residual(self._pencil)
        rows: list[tuple[Any, ...]] = []
        for t, column in zip(ritz_values, weights.T, strict=True):
            if self._is_real and t.imag < 0:  # It is the conjugate of the one before.
                rows.append((rows[-1][0].conjugate(), *rows[-1][1:]))
                continue
            pair.multiply(basis.vectors, column)
            with np.errstate(all="ignore"):
                residual, length, error = pair.subtract(w := pair.quotient())
                least = least_accuracy(self._space.eps) * abs(w)
                enough = max(SLACK * tol * (abs(w) + sigma), least)
                is_resolved = error < enough or pair.resolves(w, enough, rounding)
                is_resolved = is_resolved and self._maps_to(t, w, rounding)
            rows.append((w, residual, length, error, is_resolved))
        values, residuals, lengths, errors, resolved = np.array(rows, complex).reshape(-1, 5).T
        residuals, lengths, errors = residuals.real, lengths.real, errors.real
        if self._inverse is None:
            scales, tolerated = np.full(count, max(norm, self._pencil.norm_of_A)), tol * abs(values)
        else:
            scales = (self._norms[0] + (abs(values) + sigma) * self._norms[1]) * lengths
            tolerated = tol * scales
        if self.uses_OPpart:  # The errors of the solves mix each vector with its conjugate.
            scales *= 1 + np.minimum(self._mixing(ritz_values), self._space.eps**-0.5)
        return CheckedPairs(values, residuals, tolerated, scales, errors, resolved != 0)

    def _maps_to(self, t: complex, w: complex, rounding: float) -> bool:
        """Whether t is OP's eigenvalue for w. A given inverse may be that of another matrix."""
        if "OPinv" not in self._operands.operators:
            return True
        sigma, settings = self.sigma, self._operands.settings
        found, expected = 1 / (self.divisor * t), w - sigma
        if self.uses_OPpart:
            below = sigma.imag if settings["OPpart"] == "i" else w - sigma.real
            expected *= (w - sigma.conjugate()) / below
        most = max(COARSEST, SLACK * settings["tol"]) * (abs(found) + abs(sigma))
        return abs(found - expected) <= most + rounding * self._pencil.largest_value

    def _mixing(self, ritz_values: Array) -> Array:
        """Returns about how much nearer the shift is to each eigenvalue than to its conjugate."""
        return abs(self.sigma.imag * self.divisor * ritz_values)

    def check_shift(self, ritz_values: Array, wanted: Array) -> None:
        """Raises if errors of `eps * max(|t|)` leave a wanted t with too few digits.

        Unless OP is normal, it amplifies even vectors that are orthogonal to a locked one by that
        one's value. So locking is no remedy, and the shift must move.
        """
        eps, sizes = self._space.eps, abs(ritz_values)
        largest, least = sizes.max(), max(abs(wanted).min(), eps * sizes.max())
        if eps * largest > max(self._operands.settings["tol"], eps ** (2 / 3)) * least:
            step = min(eps ** (1 / 6) / (self.divisor * least), self._pencil.largest_value or 1)
        elif self.uses_OPpart and self._mixing(largest) > eps**-0.5:
            step = eps ** (1 / 3) * abs(self.sigma.imag)
        else:
            return
        # It moves away from most of the other eigenvalues.
        raise ShiftTooNear(-step if ritz_values[sizes < largest / 2].real.sum() > 0 else step)

    @cached_property
    def _norms(self) -> tuple[float, float]:
        pencil, space = self._pencil, self._space
        of_M = estimate_norm(pencil.M, space) if pencil.M else 1
        return max(estimate_norm(pencil.A, space), pencil.norm_of_A), of_M


class Residual:
    """Computes `A x - w M x` for one pair at a time.

    For a real pencil, it keeps a complex vector as its real and its imaginary part.
    """

    def __init__(self, pencil: Pencil) -> None:
        self._pencil, self._space = pencil, pencil.space
        parts = 2 if pencil.space.dtype.kind == "f" else 1
        self._room = [pencil.space.panel(parts) for _ in range(3 if pencil.M else 2)]

    def multiply(self, vectors: Panel, weights: Array) -> None:
        """Takes x as that combination of the vectors, and computes `A x` and `M x`."""
        space, parts = self._space, split(weights, self._space.dtype)
        self._Ax, self._x, *rest = (panel[: parts.shape[1]] for panel in self._room)
        self._Mx, self._units = (rest or [self._x])[0], UNITS[: parts.shape[1]]
        space.recombine(vectors[: len(parts)], parts, self._x)
        for i in range(len(self._x)):
            self._pencil.A(x := space.vector(self._x, i), space.vector(self._Ax, i))
            if self._pencil.M:
                self._pencil.M(x, space.vector(self._Mx, i))

    def quotient(self) -> complex:
        """Returns the w that makes the residual least."""
        Mx, units = self._Mx, self._units
        above, below = (
            units.conj() @ self._space.inner_products(Mx, y) @ units for y in (self._Ax, Mx)
        )
        return above / below.real

    def subtract(self, w: complex) -> tuple[float, float, float]:
        """Turns `A x` into the residual. Returns its norm, that of x, and a bound on w's error."""
        is_complex = self._space.dtype.kind == "c"
        W = np.array([[w]] if is_complex else [[w.real, w.imag], [-w.imag, w.real]])
        self._space.recombine(self._Mx, -W[: len(self._x), : len(self._x)], self._Ax, adds=True)
        residual, length = self._norm(self._Ax), self._norm(self._x)
        return (
            residual,
            length,
            np.divide(residual, self._norm(self._Mx) if self._pencil.M else length),
        )

    def resolves(self, w: complex, enough: float, rounding: float) -> bool:
        """Whether w is accurate by the sizes of the rows in which x lies; see `accuracy.py`."""
        to_host, space = self._space.backend.to_host, self._space
        x, Mx, r = (
            self._units @ to_host(y)[:, : space.length] for y in (self._x, self._Mx, self._Ax)
        )
        return self._pencil.resolves(w, x, Mx, r, enough, rounding)

    def _norm(self, parts: Panel) -> float:
        return math.hypot(
            *(self._space.norm(self._space.vector(parts, i)) for i in range(len(parts)))
        )


def split(weights: Array, dtype: DType) -> Array:
    """Returns the weights of a vector as a column or, if a real basis needs that, as two."""
    if dtype.kind == "c":
        return weights[:, None]
    return np.column_stack([weights.real, weights.imag][: 1 + weights.imag.any()])
