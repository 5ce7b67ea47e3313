"""Spectral transformations: the operator OP, whose extreme eigenvalues give the wanted ones.

| mode         | OP                 | inner product | its eigenvalue t | `which` refers to |
| ------------ | ------------------ | ------------- | ---------------- | ----------------- |
| no `sigma`   | inv(M) A           | M             | w                | t                 |
| "normal"     | inv(A - sigma M) M | M             | 1 / (w - sigma)  | t                 |
| "buckling"   | the same           | A             | the same         | 1 + sigma t       |
| "cayley"     | the same           | M             | the same         | 1 + 2 sigma t     |

ARPACK iterates with the operators of the last column. They have the same Krylov spaces, but their
identity rounds away the digits of a small `sigma t`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._base.types import Array
from .._products import BoundOperator
from .._sweeps import shifted
from .accuracy import CheckedPairs, least_accuracy
from .decomposition import Basis
from .estimates import estimate_norm
from .inner_system import InnerSystem, wanted_side
from .inverse import inverse_of
from .operands import Operands
from .pencil import Pencil, ratio
from .restarts import SLACK
from .selection import Selection

ADVICE = {  # for values that are not resolved, by whether there is a shift
    False: "Pass a sigma near them, such as 0 for the smallest",
    True: "Move sigma nearer to them, or eliminate the unknowns that a penalty ties together",
}
SLOPES = {"buckling": 1, "cayley": 2}
SHIFT_STEP = 1e4  # times eps and a typical row; iterations can solve this far from an eigenvalue
LARGEST_EXPONENT = 20  # of the norm that the row sizes may give OP in single precision


def shift_step(pencil: Pencil, settings: Mapping[str, Any], ulps: float = SHIFT_STEP) -> float:
    """Returns a step that takes a shift off an eigenvalue, to the side that finds that value."""
    typical = pencil.typical_value if 0 < pencil.typical_value < math.inf else 1
    size = max(typical, shifted(abs(settings["sigma"]), -pencil.value_exponent))
    return -wanted_side(settings) * ulps * pencil.space.eps * size


def limit_norm(inverse: BoundOperator, pencil: Pencil, sigma: complex | None) -> float:
    """Scales an inverse down if the square of OP's norm might overflow, and returns the divisor.

    In single precision, a penalty is enough for that.
    """
    if pencil.space.eps == np.finfo(float).eps:
        return 1.0
    a, m = pencil.diagonals
    sizes = ratio(a, m) if sigma is None else ratio(m, a + abs(sigma) * m)
    exponent = math.frexp(max(pencil.space.ranks.gather(sizes.max(initial=0))))[1]
    inverse.exponent += (excess := max(exponent - LARGEST_EXPONENT, 0))
    return 2.0**excess


class SpectralTransformation:
    """Applies OP for `eigsh`, and checks its Ritz pairs against `A x = w M x`."""

    def __init__(self, operands: Operands, pencil: Pencil, step: float = 0) -> None:
        """The shift lies `step` beyond the user's, in the units of the pencil."""
        self._operands, self._pencil, settings = operands, pencil, operands.settings
        self._space = space = pencil.space
        self.mode = None if settings["sigma"] is None else settings["mode"]
        self._sigma = shifted(settings["sigma"] or 0, -pencil.value_exponent) + step
        self.inner_system = InnerSystem(operands, pencil, self._sigma if self.mode else None)
        self._work, self._inverse, self._divisor = space.panel(2), None, 1.0  # of OP
        if self.mode or pencil.M:
            self._norms = [estimate_norm(a, space) if a else 1 for a in (pencil.A, pencil.M)]
            self._inverse = inverse_of(self.inner_system, bool(self.mode) and not step)
            self._divisor = limit_norm(self._inverse, pencil, self._sigma if self.mode else None)
        slope = SLOPES.get(self.mode or "", 0) * self._sigma * self._divisor
        self.selection = Selection(settings["which"], slope)
        self.median_row = math.inf if self.mode else pencil.typical_value / self._divisor

    def apply(self, x: Array, image: Array, out: Array) -> None:
        """Queues `out = OP @ x`, where `image` is the inner product's matrix times x."""
        if self._inverse is None:
            return self._pencil.A(x, out)
        if self.mode is None:
            self._pencil.A(x, image := self._space.vector(self._work))
        elif self.mode == "buckling":
            image = self._times_M(x)
        self._inverse(image, out)

    def _times_M(self, x: Array) -> Array:
        if not self._pencil.M:
            return x
        self._pencil.M(x, Mx := self._space.vector(self._work, 1))
        return Mx

    def check(self, basis: Basis, ritz_values: Array, norm: float, rounding: float) -> CheckedPairs:
        """Computes the Rayleigh quotients of the first vectors, their residuals and error bounds.

        In a standard problem `tol` bounds the residual relative to the eigenvalue. In others the
        estimates have met it for OP, and it bounds the backward error of `A x = w M x`.
        """
        pencil, space, work, count = self._pencil, self._space, self._work, len(ritz_values)
        tol, sigma = self._operands.settings["tol"], abs(self._sigma)
        values, residuals, lengths, masses, errors, enough = np.empty((6, count))
        is_resolved, Ax = np.zeros(count, bool), space.vector(work, 0)
        for i in range(count):
            pencil.A(x := basis.at(i)[0], Ax)
            Mx, lengths[i] = self._times_M(x), space.norm(x)
            forms = space.inner_products(basis.vectors[i : i + 1], work[: 2 if pencil.M else 1])[0]
            mass = forms[1].real if pencil.M else lengths[i] ** 2
            with np.errstate(all="ignore"):
                values[i] = value = forms[0].real / mass
                space.add(1, Ax, -value, Mx, Ax)
                residuals[i], masses[i] = space.norm(Ax), abs(mass)
                errors[i] = residuals[i] * lengths[i] / masses[i]
            least = least_accuracy(space.eps) * abs(value)
            enough[i] = max(SLACK * tol * (abs(value) + sigma), least)
            is_resolved[i] = errors[i] < enough[i]
            if not is_resolved[i] and math.isfinite(errors[i]):
                to_host = space.backend.to_host
                bound = pencil.error_bound(value, to_host(x), to_host(Ax), masses[i])
                is_resolved[i] = bound.resolves(value, enough[i], rounding, space.eps)
                errors[i] = bound.error
        if self._inverse is None:
            scales, tolerated = np.full(count, norm), tol * abs(values)
        else:
            scales = (self._norms[0] + (abs(values) + sigma) * self._norms[1]) * lengths
            tolerated = tol * scales
        if "OPinv" in self._operands.operators:
            # It may invert another matrix that has the same vectors, as when A is a placeholder.
            with np.errstate(all="ignore"):
                apart = abs(self._sigma + 1 / (self._divisor * ritz_values) - values)
                is_resolved &= apart <= enough + rounding * scales * lengths / masses
        return CheckedPairs(values, residuals, tolerated, scales, errors, is_resolved)
