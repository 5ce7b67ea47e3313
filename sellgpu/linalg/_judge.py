"""Judges the iterates of `krylov` by their true residuals."""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from .._primitives import LIGHT
from ._solve import Solve

INEXACT_FACTOR = 0.7  # a product with it changes how x and all that follows is rounded
NOISE_MARGIN = 2
LUCK = 100  # A residual this far below its own rounding error is either exact or a fluke.


class Judge:
    """Its numbers are arrays, with an element for each column.

    Every norm is in the units of the solve, which are the user's divided by `2 ** units`. For lsmr,
    it is that of the normal equations.
    """

    def __init__(self, solve: Solve, rtol: float, atol: float) -> None:
        self._solve = solve
        self.units = np.array([u.b + (u.A if solve.adjoint else 0) for u in solve.column_units])
        self.at_zero = self._norms(self._weighted(solve.b))
        # If b has an image and yet this is 0, a part of the operator has underflowed.
        self.at_zero[(self.at_zero == 0) & solve.b_has_image] = np.nan
        with np.errstate(all="ignore"):
            relative = np.where(self.at_zero == 0, 0, rtol * self.at_zero)
            self.aim = np.maximum(relative, np.ldexp(atol, -self.units))
        if (self.at_zero == 0).any():
            solve.reset_x(None, np.array([n.fraction == 0 for n in solve.sweeps.norms(solve.b)]))
        self.at_start = self.residuals()  # even at zero, since that shows a NaN in A

    def residuals(self) -> Array:
        """Returns the residuals of x as the user will get it."""
        solve = self._solve
        solve.round_x()
        # A sparse product does not see the entries of x whose columns are empty.
        is_finite = np.isfinite([norm.fraction for norm in solve.sweeps.norms(solve.x)])
        if not is_finite.any():
            return np.full(solve.columns, np.nan)
        return np.where(is_finite, self._norms(self._residual_of(solve.x)), np.nan)

    def accepts(self, residuals: Array, before: Array) -> Array:
        """Flags the active columns of x that may replace an iterate whose residuals were `before`.

        On a singular system x can grow until its residual is mostly rounding error, and small only
        by luck. So x must beat the start by more than that error, and meets the aim only if the
        error leaves half of the digits of b.
        """
        active, rounding = self._solve.active, self._rounding()
        half_the_digits = np.sqrt(np.finfo(self._solve.x.dtype).eps) * self.at_zero
        is_lucky = rounding > np.maximum(LUCK * self.aim, half_the_digits)
        meets_aim = residuals <= self.aim
        accepted = active & meets_aim & ~is_lucky
        if (better := active & ~meets_aim & (residuals <= before)).any():
            noise = np.fmax(self._noise(), rounding)
            accepted |= better & (residuals + NOISE_MARGIN * noise <= self.at_start)
        return accepted

    def is_out_of_reach(self, residuals: Array) -> Array:
        """Flags the columns whose residuals are mostly rounding error, and yet miss the aim."""
        noise = self._noise()
        return (residuals <= 2 * NOISE_MARGIN * noise) & (self.aim < noise)

    def _rounding(self) -> Array:
        """Estimates `eps * norm(abs(A) @ abs(x))`, with random factors that stop cancellation."""
        solve, limits = self._solve, np.finfo(self._solve.x.dtype)
        parts = (stirred := solve.empty()).view(limits.dtype)
        solve.backend.run("fill_with_noise", (limits.dtype,), len(parts), 1, 0, parts, grain=LIGHT)
        multiply = solve.sweeps.bind(solve.sweeps.sweeper(len(stirred), columns=1), "Multiply")
        multiply(stirred, solve.x, stirred)
        solve.A(stirred, image := solve.empty(len(solve.b)), float(limits.eps))
        return self._norms(self._weighted(image))

    def _noise(self) -> Array:
        """Estimates a residual's rounding error, by computing it in two ways."""
        solve, step = self._solve, self._solve.sweeps.step
        step("Scale", len(solve.x), INEXACT_FACTOR)(solve.x, scaled := solve.empty())
        one, other = self._residual_of(solve.x), self._residual_of(scaled, 1 / INEXACT_FACTOR)
        step("LinearSum", len(one), 1, -1)(one, other, one)
        return self._norms(one)

    def _norms(self, x: Array) -> Array:
        return np.array([float(norm) for norm in self._solve.sweeps.norms(x)])

    def _residual_of(self, x: Array, factor: float = 1) -> Array:
        solve = self._solve
        solve.A(x, r := solve.empty(len(solve.b)), -factor, solve.b)
        return self._weighted(r)

    def _weighted(self, r: Array) -> Array:
        if self._solve.adjoint:
            self._solve.adjoint(r, r := self._solve.empty())
        return r
