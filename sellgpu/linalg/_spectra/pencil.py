"""The problem `A x = w M x`, as the operator OP whose extreme eigenvalues Lanczos finds.

| mode         | OP                           | inner product | its eigenvalue            |
| ------------ | ---------------------------- | ------------- | ------------------------- |
| no `sigma`   | inv(M) A                     | M             | w                         |
| "normal"     | inv(A - sigma M) M           | M             | 1 / (w - sigma)           |
| "buckling"   | inv(A - sigma M) A           | A             | w / (w - sigma)           |
| "cayley"     | inv(A - sigma M) (A + sigma M) | M           | (w + sigma) / (w - sigma) |

A and M are scaled by powers of two, and so is all else here.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.types import Array
from .._sweeps import shifted
from .decomposition import Side
from .inverse import Terms, inverse_of
from .operands import Operands, Product
from .probes import estimate_norm, examine
from .search import Checked

MOST_NOISE = 1e-7  # an asymmetry up to that of values in single precision limits the accuracy


class Pencil:
    def __init__(self, operands: Operands, sigma: float | None, mode: str, tol: float) -> None:
        self.space = space = operands.space(operands.shape[0])
        self.mode, self._tol = None if sigma is None else mode, tol
        self._A = A = operands.product("A")
        self._M = M = operands.product("M") if "M" in operands.operators else None
        self.inner = A if self.mode == "buckling" else M
        findings = [examine(a, space, tol, a is self.inner) for a in (A, M) if a]
        self.noise = min(max(found.asymmetry for found in findings), MOST_NOISE)
        self.probed_norm = findings[0].norm
        self.typical = findings[0].typical if sigma is None else math.inf
        self.value_unit = A.exponent - (M.exponent if M else 0)
        self.vector_unit = -self.inner.exponent // 2 if self.inner else 0
        self._sigma = shifted(sigma or 0, -self.value_unit)
        self._inverse: Product | None = None
        self.is_standard = sigma is None and M is None
        if not self.is_standard:
            self._norms = estimate_norm(A, space), estimate_norm(M, space) if M else 1.0
            name = "Minv" if sigma is None else "OPinv"
            if name in operands.operators:
                self._inverse = operands.product(name)
            else:
                terms: Terms = {"M": 1.0}
                if sigma is not None:
                    terms = {"A": 1.0, "M" if M else None: -sigma}
                self._inverse = inverse_of(name, operands, space, terms, tol)
            self._inverse.exponent = -(M if sigma is None and M else A).exponent
        self._work = space.panel(2)

    def apply(self, x: Array, image: Array, out: Array) -> None:
        """Queues `out = OP @ x`, where `image` is the inner product's matrix times x."""
        if self._inverse is None:
            return self._A(x, out)
        if self.mode is None:
            self._A(x, image := self.space.vector(self._work))
        self._inverse(image, out)
        if self.mode == "cayley":  # OP is 1 + 2 sigma inv(A - sigma M) M
            self.space.add(1, x, 2 * self._sigma, out, out)

    def check(self, side: Side, ritz_values: Array, norm: float) -> Checked:
        """Computes the Rayleigh quotients of the first vectors, and their residuals.

        In a standard problem `tol` is relative to the eigenvalue. In others the estimates have met
        it for OP, and it bounds the backward error of `A x = w M x`.
        """
        space, work, count = self.space, self._work, len(ritz_values)
        values, residuals, lengths = np.empty((3, count))
        Ax = space.vector(work, 0)
        for i in range(count):
            x = Mx = side.at(i)[0]
            self._A(x, Ax)
            if self._M:
                self._M(x, Mx := space.vector(work, 1))
                of_A, of_M = space.inner_products(side.vectors[i : i + 1], work)[0].real
                lengths[i] = space.norm(x)
            else:
                of_A = space.inner_products(side.vectors[i : i + 1], work[:1])[0, 0].real
                lengths[i] = space.norm(x)
                of_M = lengths[i] ** 2
            with np.errstate(all="ignore"):
                values[i] = of_A / of_M
            space.add(1, Ax, -values[i], Mx, Ax)
            residuals[i] = space.norm(Ax)
        if self.is_standard:
            return Checked(values, residuals, self._tol * abs(values), np.full(count, norm))
        scales = (self._norms[0] + (abs(values) + abs(self._sigma)) * self._norms[1]) * lengths
        return Checked(values, residuals, self._tol * scales, scales)
