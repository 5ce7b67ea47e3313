"""The one test of convergence: true residuals, in the plain norm and in the equilibrated ones."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .._base.types import Array
from ._equations import Equations
from ._equilibration import equilibrate
from ._gauge import Gauge, Reading, tested
from ._sweeps import shifted
from ._tolerance import NEAR_ROUNDING, STABLE, Residuals, Tolerance, Weighting

REROUNDING = 0.7  # Not a power of two, so scaling x by it changes the rounding errors.
MOST_NOISE = 1024  # Observed noise counts as rounding error up to this multiple of the estimate.


class ResidualCheck:
    """Computes true residuals, and has each column's `Tolerance` judge them.

    Every norm is in the units of the equations. For lsmr, it is that of the normal equations.
    """

    def __init__(
        self, equations: Equations, rtol: float, atol: float, replaces_direct: bool = False
    ) -> None:
        """It measures b and the x of the equations, which is the `start`, after a single wait.

        If the solve `replaces_direct` and A has very weak couplings, x must be backward stable.
        They may hide errors that are not constant in any region, as in a mixed method.
        """
        self.equations, self.rtol = equations, rtol
        self.equilibration = equilibrate(equations)
        weightings, binding = self.equilibration.weightings, equations.binding
        self.can_scale = len(weightings) > 1 and not equations.adjoint
        if binding.gauge is None or binding.gauge.weightings is not weightings:
            binding.gauge = None  # first, so that its memory is free
            binding.gauge = Gauge(equations, weightings)
        self.gauge, self.epsilon = binding.gauge, equations.epsilon
        insulation = self.equilibration.insulation if replaces_direct else None
        is_weak = insulation is not None and insulation.has_very_weak_couplings(equations)
        self._most_backward_error = STABLE if is_weak else math.inf

        self.start = None if equations.x_is_zero else equations.x
        # Unless A is known to be finite, even zeros are multiplied, to detect a NaN in it.
        x = equations.x if binding.gain is None else self.start
        self.first_readings = readings = self._read(x, self.start is None)
        self._set_tolerances(readings, rtol, atol)
        if x is None:
            self.at_start = self.at_zero
            return
        if self.start is not None and not all(zero.plain for zero in self.at_zero):
            is_trivial = [norm.fraction == 0 for norm in equations.sweeps.norms(equations.b)]
            equations.clear_x(is_trivial)
            self.start, readings = None if all(is_trivial) else x, self._read(x)
        self.at_start = self._judged(self.start, readings, is_start=True)

    def _set_tolerances(self, readings: list[Reading], rtol: float, atol: float) -> None:
        equations, weightings, eps = self.equations, self.gauge.weightings, self.epsilon
        self.tolerances: list[Tolerance] = []
        self.at_zero: list[Residuals] = []
        for j, sizes in enumerate(self._sizes_of_b(readings)):
            of_b = list(readings[j].b)
            # If A.H @ b is 0 here but was not when it was scaled, a part of A has underflowed.
            if of_b[0] == 0 and equations.b_has_image[j]:
                of_b[0] = math.nan
            limit = max(of_b[0] and rtol * of_b[0], shifted(atol, -equations.norm_exponents[j]))
            ratio = limit / of_b[0] if of_b[0] else math.inf
            rules = limit, ratio, eps, self._most_backward_error, bool(equations.adjoint)
            self.tolerances.append(tolerance := Tolerance(weightings, sizes, *rules))
            rounding = [eps * norm for norm in of_b]
            self.at_zero.append(tolerance.judge(of_b, rounding, rounding))

    def measure(self, x: Array) -> list[Residuals]:
        """Returns each column's residuals, once x is rounded as the user will get it."""
        return self._judged(x, self._read(x))

    def _read(self, x: Array | None, is_zero: bool = False) -> list[Reading]:
        if x is not None:
            self.equations.round_to_range(x)
        return self.gauge.read(self.equations, x, is_zero)

    def _judged(
        self, x: Array | None, readings: list[Reading], is_start: bool = False
    ) -> list[Residuals]:
        found: list[Residuals] = []
        is_clear = True
        is_start &= self.equations.binding.gain is not None  # so A is ours, and has little noise
        for (_, norms, of_x, sizes), tolerance, zero in zip(
            readings, self.tolerances, self.at_zero, strict=True
        ):
            # A sparse product does not see the entries of x whose columns are empty.
            if not (math.isfinite(sizes[0]) or x is None or self._is_finite(x, len(found))):
                norms = [math.nan] * len(norms)
            rounding = [one + other for one, other in zip(of_x, zero.rounding, strict=True)]
            found.append(new := tolerance.judge(norms, rounding, rounding))
            if not new.is_converged and math.isfinite(new.plain):
                # Far above the rounding error, the noise of a start decides nothing.
                most = NEAR_ROUNDING * MOST_NOISE
                is_clear &= is_start and all(map(lambda n, e: n / most > e, norms, rounding))
        if x is None:
            return found
        return self._with_hidden_errors(x, found if is_clear else self._with_noise(x, found))

    def _with_hidden_errors(self, x: Array, found: list[Residuals]) -> list[Residuals]:
        """Withdraws the success of the columns that are wrong in a nearly insulated region."""
        if not (insulation := self.equilibration.insulation):
            return found
        equations, ratios = self.equations, [tolerance.ratio for tolerance in self.tolerances]
        passed = [j for j, own in enumerate(found) if own.is_converged or own.is_near_rounding]
        if doubtful := [j for j in passed if insulation.may_hide_errors(equations, ratios[j])]:
            errors = insulation.hidden_errors(equations, x, self.gauge.residual, ratios)
            for j in doubtful:
                if error := errors[j]:
                    found[j] = found[j].with_hidden_error(*error)
        return found

    def _with_noise(self, x: Array, found: list[Residuals]) -> list[Residuals]:
        """Judges the residuals again, by the rounding errors that can be observed."""
        for j, observed in enumerate(self._observed_noise(x).T):
            norms, estimate = found[j].norms, np.array(found[j].rounding)
            noise = np.fmax(estimate, observed)
            with np.errstate(over="ignore"):
                explained = np.minimum(noise, MOST_NOISE * estimate)
            found[j] = self.tolerances[j].judge(norms, explained.tolist(), noise.tolist())
        return found

    def _is_finite(self, x: Array, column: int) -> bool:
        """Tells infinite entries from a norm that has merely overflowed."""
        return math.isfinite(self.equations.sweeps.norms(x)[column].fraction)

    def _sizes_of_b(self, readings: list[Reading]) -> list[Sequence[float]]:
        """Returns the norms that each column's tolerances are relative to."""
        sizes = [reading.b for reading in readings]
        if len(weightings := self.equilibration.weightings) == 1:
            return sizes
        return np.array(list(map(self._size_of_b, weightings, np.array(sizes).T))).T.tolist()

    def _size_of_b(self, weighting: Weighting, weighted_norms: Array) -> Array:
        equations, sweeps, weights = self.equations, self.equations.sweeps, [weighting.weights]
        if weighting.damping is not None:
            damped = tested(equations, sweeps.scaled_rows(weighting.damping, equations.b))
            return sweeps.norm_table([damped], weights)[0]
        if weighting.penalty_inverses is not None:
            load = self._boundary_load(weighting.penalty_inverses)
            return weighted_norms + sweeps.norm_table([load], weights)[0]
        return weighted_norms

    def _boundary_load(self, penalty_inverses: Array) -> Array:
        """Returns `A @ g`, where g has the values that penalties or rows of the identity fix."""
        equations = self.equations
        g = equations.sweeps.scaled_rows(penalty_inverses, equations.b)
        equations.A(g, load := equations.empty())
        return load

    def boundary_loads(self) -> Array:
        """Returns the `norms` of `A @ g`, or 0 if A fixes no values g."""
        for weighting in self.equilibration.weightings:
            if weighting.penalty_inverses is not None:
                return self.norms(self._boundary_load(weighting.penalty_inverses))[0]
        return 0.0

    def residual_of(self, x: Array, factor: float = 1) -> Array:
        """Returns `b - factor * A @ x`."""
        equations = self.equations
        equations.A(x, r := equations.empty(len(equations.b)), -factor, equations.b)
        return r

    def _observed_noise(self, x: Array) -> Array:
        """Returns the `norms` of the difference between two ways of computing the residual."""
        equations, step = self.equations, self.equations.sweeps.step
        step("Scale", len(x), REROUNDING)(x, scaled := equations.empty())
        other = tested(equations, self.residual_of(scaled, 1 / REROUNDING))
        step("LinearSum", len(x), 1, -1)(tested(equations, self.gauge.residual), other, other)
        return equations.sweeps.norm_table([other], self._weights)

    def norms(self, *vectors: Array) -> Array:
        """Returns the norms of vectors shaped like b, indexed by vector, weighting and column."""
        equations, weights = self.equations, self._weights
        table = equations.sweeps.norm_table([tested(equations, v) for v in vectors], weights)
        return table.reshape(len(vectors), len(weights), -1)

    @property
    def _weights(self) -> list[Array | None]:
        return [weighting.weights for weighting in self.equilibration.weightings]
