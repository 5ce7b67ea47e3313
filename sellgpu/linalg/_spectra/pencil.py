"""The problem `A x = w M x`, as the operator OP whose extreme eigenvalues Lanczos finds.

| mode         | OP                 | inner product | its eigenvalue t | `which` refers to |
| ------------ | ------------------ | ------------- | ---------------- | ----------------- |
| no `sigma`   | inv(M) A           | M             | w                | t                 |
| "normal"     | inv(A - sigma M) M | M             | 1 / (w - sigma)  | t                 |
| "buckling"   | the same           | A             | the same         | 1 + sigma t       |
| "cayley"     | the same           | M             | the same         | 1 + 2 sigma t     |

ARPACK iterates with the operators of the last column. They have the same Krylov spaces, but their
identity rounds away the digits of a small `sigma t`.

A and M are scaled by powers of two, and so is all else here.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.types import Array
from .._sweeps import shifted
from .accuracy import PencilBounds, least_accuracy
from .decomposition import Side
from .inverse import MATRICES, Terms, inverse_of, wanted_side
from .operands import Operands, Product, seeds_from
from .probes import estimate_norm, examine
from .scales import equilibrating_factors
from .search import SLACK, Checked
from .wanted import Wanted

SLOPES = {"buckling": 1, "cayley": 2}
SHIFT_STEP = 1e4  # times eps and a typical row; iterations can solve this far from an eigenvalue
LARGEST_GAIN = 24  # the power of two by which OP may lengthen noise, in single precision
NO_INVERSE = 1e-3  # a solve that leaves this share of its right-hand side is of another matrix


class Pencil:
    def __init__(self, operands: Operands) -> None:
        self._operands, settings = operands, operands.settings
        sigma, self._tol = settings["sigma"], settings["tol"]
        self.space = space = operands.space(operands.shape[0])
        self.mode = None if sigma is None else settings["mode"]
        self._A = A = operands.product("A")
        self._M = M = operands.product("M") if "M" in operands.operators else None
        self.inner = A if self.mode == "buckling" else M
        findings = {a: examine(a, space, self._tol, a is self.inner) for a in (A, M) if a}
        self.inner_scales = findings[self.inner].scales if self.inner else None
        self._scales = findings[A].scales, findings[M].scales if M else None
        self._bounds = PencilBounds(space, *self._scales)
        self.noise = max(found.noise for found in findings.values())
        self.probed_norm = findings[A].norm
        self._typical_value = findings[A].typical / (findings[M].typical if M else 1)
        self.value_unit = A.exponent - (M.exponent if M else 0)
        self.vector_unit = -self.inner.exponent // 2 if self.inner else 0
        self._sigma = shifted(sigma or 0, -self.value_unit)
        self._inverse_name = "Minv" if sigma is None else "OPinv"
        self._inverse: Product | None = None
        self.is_standard = sigma is None and M is None
        self._work, self._gain = space.panel(2), 1.0  # OP is divided by the gain
        if not self.is_standard:
            self._norms = estimate_norm(A, space), estimate_norm(M, space) if M else 1.0

    @property
    def wanted(self) -> Wanted:
        slope = SLOPES.get(self.mode or "", 0) * self._sigma * self._gain
        return Wanted(self._operands.settings["which"], slope)

    @property
    def typical(self) -> float:
        """The norm of most rows of OP, if that is known."""
        return math.inf if self.mode else self._typical_value / self._gain

    def invert(self) -> None:
        """Prepares the solves that OP needs."""
        if self.is_standard:
            return
        name, operands = self._inverse_name, self._operands
        if name in operands.operators:
            self._inverse = operands.product(name)
        else:
            terms: Terms = {"M": 1.0}
            if self.mode:
                terms = {"A": 1.0, "M" if self._M else None: -shifted(self._sigma, self.value_unit)}
            self._inverse = inverse_of(name, operands, self.space, terms, self._factors)
        self._inverse.exponent = -(self._M if self._M and not self.mode else self._A).exponent
        if self.space.eps > np.finfo(float).eps:
            self._choose_gain(self._inverse)

    def _choose_gain(self, inverse: Product) -> None:
        """Scales OP, whose norm is as large as the rows of the inverted matrix differ.

        A penalty is enough to take its square out of the range of single precision.
        """
        space, panel = self.space, self.space.panel(3)
        x, image, out = (space.vector(panel, i) for i in range(3))

        def exponent_of_norm(vector: Array) -> int:
            """That of the inner product. It normalises the vector, and leaves its image."""
            exponent = space.normalise(vector).exponent
            if not self.inner:
                space.backend.assign(image, vector)
                return exponent
            self.inner(vector, image)
            return exponent + math.frexp(abs(space.sweeps.dot(vector, image)))[1] // 2

        space.fill_with_noise(x, next(seeds_from(None)))
        if self.inner_scales:
            self.inner_scales.scale(x)
        space.normalise(x)
        before = exponent_of_norm(x)
        self.apply(x, image, out)
        excess = max(exponent_of_norm(out) - before - LARGEST_GAIN, 0)
        inverse.exponent, self._gain = inverse.exponent + excess, 2.0**excess

    def _factors(self) -> Array | None:
        """Returns those that equilibrate the matrix that is inverted."""
        of_A, of_M = self._scales
        diagonal = of_M.diagonal if of_M else 1
        if self.mode:
            diagonal = of_A.diagonal + abs(self._sigma) * diagonal
        return equilibrating_factors(diagonal, self.space)

    def move_shift(self) -> None:
        """Moves sigma off an eigenvalue, to the side from which that value is wanted."""
        typical = self._typical_value if math.isfinite(self._typical_value) else 1
        step = SHIFT_STEP * self.space.eps * max(typical, abs(self._sigma))
        self._sigma -= step * wanted_side(self._operands.settings)

    def apply(self, x: Array, image: Array, out: Array) -> None:
        """Queues `out = OP @ x`, where `image` is the inner product's matrix times x."""
        if self._inverse is None:
            return self._A(x, out)
        if self.mode is None:
            self._A(x, image := self.space.vector(self._work))
        elif self.mode == "buckling":
            image = self._times_M(x)
        self._inverse(image, out)

    def _times_M(self, x: Array) -> Array:
        if not self._M:
            return x
        self._M(x, Mx := self.space.vector(self._work, 1))
        return Mx

    def check(self, side: Side, ritz_values: Array, norm: float, rounding: float) -> Checked:
        """Computes the Rayleigh quotients of the first vectors, their residuals and error bounds.

        In a standard problem `tol` bounds the residual relative to the eigenvalue. In others the
        estimates have met it for OP, and it bounds the backward error of `A x = w M x`.
        """
        space, work, count = self.space, self._work, len(ritz_values)
        values, residuals, lengths, masses, errors, enough = np.empty((6, count))
        is_resolved, Ax = np.zeros(count, bool), space.vector(work, 0)
        for i in range(count):
            self._A(x := side.at(i)[0], Ax)
            Mx, lengths[i] = self._times_M(x), space.norm(x)
            forms = space.inner_products(side.vectors[i : i + 1], work[: 2 if self._M else 1])[0]
            mass = forms[1].real if self._M else lengths[i] ** 2
            with np.errstate(all="ignore"):
                values[i] = value = forms[0].real / mass
                space.add(1, Ax, -value, Mx, Ax)
                residuals[i], masses[i] = space.norm(Ax), abs(mass)
                errors[i] = residuals[i] * lengths[i] / masses[i]
            enough[i] = max(
                SLACK * self._tol * (abs(value) + abs(self._sigma)),
                least_accuracy(space.eps) * abs(value),
            )
            is_resolved[i] = errors[i] < enough[i]
            if not is_resolved[i] and math.isfinite(errors[i]):
                to_host = space.backend.to_host
                bound = self._bounds.of(value, to_host(x), to_host(Ax), masses[i])
                is_resolved[i] = bound.resolves(value, enough[i], rounding, space.eps)
                errors[i] = bound.error
        if self.is_standard:
            scales, tolerated = np.full(count, norm), self._tol * abs(values)
        else:
            scales = (self._norms[0] + (abs(values) + abs(self._sigma)) * self._norms[1]) * lengths
            tolerated = self._tol * scales
        if "OPinv" in self._operands.operators:
            # It may invert another matrix that has the same vectors, as when A is a placeholder.
            with np.errstate(all="ignore"):
                apart = abs(self._sigma + 1 / (self._gain * ritz_values) - values)
                is_resolved &= apart <= enough + rounding * scales * lengths / masses
        return Checked(values, residuals, tolerated, scales, errors, is_resolved)

    def check_given_inverse(self) -> None:
        """Raises if the user's inverse is plainly not that of the matrix."""
        name, space = self._inverse_name, self.space
        if name not in self._operands.operators or self._inverse is None:
            return
        panel = space.panel(3)
        b, x, rest = (space.vector(panel, i) for i in range(3))
        # A right-hand side in the range of the matrix keeps x small, even if that is singular.
        space.fill_with_noise(x, next(seeds_from(None)))
        if (factors := self._factors()) is not None:
            space.multiply(factors, x, x)
        self._times_inverted(x, b)
        self._inverse(b, x, self._gain)
        self._times_inverted(x, rest)
        space.add(1, rest, -1, b, rest)
        for vector in () if factors is None else (b, rest):
            space.multiply(factors, vector, vector)
        left, whole = space.norm(rest), space.norm(b)
        if not left < max(NO_INVERSE, self._tol) * whole / math.sqrt(space.dimension) * 10:
            raise ValueError(
                f"{name} is not the inverse of {MATRICES[name]}: a solve with it leaves a relative "
                f"residual of {left / whole if whole else 1:.1e}. A and M must be the matrices "
                f"that it inverts; if {name} holds some unknowns at 0, remove those from all three"
            )

    def _times_inverted(self, x: Array, out: Array) -> None:
        if self.mode:
            self._A(x, out)
            self.space.add(1, out, -self._sigma, self._times_M(x), out)
        else:
            self.space.backend.assign(out, self._times_M(x))
