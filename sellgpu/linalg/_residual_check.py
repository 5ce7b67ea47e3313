"""The one test of convergence: true residuals, in the plain norm and in the equilibrated ones."""

from __future__ import annotations

import math
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from ._equations import Equations
from ._equilibration import EQUAL, Weighting, equilibrate

AIM_SLACK = EQUAL  # A run aims within this of the tolerance, so that it seldom misses a bound.
REROUNDING = 0.7  # Not a power of two, so scaling x by it changes the rounding errors.
FLUKE = 100  # A residual this many times below its rounding error may be small only by chance.
NEAR_ROUNDING = 4  # A residual within this factor of its rounding error can hardly be lowered.
STABLE = 64  # A backward stable solver leaves a residual within this factor of its rounding error.
MOST_NOISE = 1024  # Observed noise counts as rounding error up to this multiple of the estimate.
SIGNIFICANT = 0.1  # x is meaningful only if rounding errors are under this fraction of norm(b).


class Residuals(NamedTuple):
    """An iterate's residual norms: a row for each weighting, a column for each right-hand side."""

    norms: Array
    rounding: Array  # the part of a norm that this precision's rounding errors can explain
    noise: Array  # the error of a norm, which is larger if a user's operator is inexact
    is_within_bounds: Array

    @property
    def plain(self) -> Array:
        return self.norms[0]

    @property
    def is_converged(self) -> Array:
        return self.is_within_bounds.all(axis=0)

    def where(self, columns: Array, others: Residuals) -> Residuals:
        """Returns these residuals in the flagged columns, and `others` in the rest."""
        if columns.all():
            return self
        return Residuals(*(np.where(columns, *pair) for pair in zip(self, others, strict=True)))


class ResidualCheck:
    """Computes true residuals, and compares them with the tolerance and with rounding errors.

    The tolerance is a ratio to the norm of b. Times a weighting's slack, it gives the *bound* that
    the weighted norm must meet, and the lower *aim* of a method's run.

    Every norm is in the units of the equations. For lsmr, it is that of the normal equations.
    """

    def __init__(
        self, equations: Equations, rtol: float, atol: float, to_rounding: bool = False
    ) -> None:
        """With `to_rounding`, a residual must also be as small as a direct solver leaves it."""
        self.rtol, self._to_rounding = rtol, to_rounding
        self.equations, self.epsilon = equations, float(np.finfo(equations.system.dtype).eps)
        self.equilibration = equilibrate(equations)
        weightings = self.equilibration.weightings
        self._weights = [weighting.weights for weighting in weightings]
        self.can_scale = len(weightings) > 1 and not equations.adjoint
        (of_b,) = self.norms(equations.b)
        # If A.H @ b is 0 here but was not when it was scaled, a part of A has underflowed.
        of_b[0, (of_b[0] == 0) & equations.b_has_image] = np.nan
        self._sizes_of_b = np.array(list(map(self._size_of_b, weightings, of_b)))
        with np.errstate(all="ignore"):
            absolute = np.ldexp(atol, -equations.norm_exponents)
            tolerance = np.maximum(np.where(of_b[0] == 0, 0, rtol * of_b[0]), absolute)
            tolerances = tolerance / of_b[0] * self._sizes_of_b
            # Skip a weighted test if the weighted norm of b is zero, or the tolerance not finite.
            tolerances[(self._sizes_of_b == 0) | ~np.isfinite(tolerances)] = np.inf
            tolerances[0], slacks = tolerance, np.array([[w.slack] for w in weightings])
            self._bounds, self.aims = (
                slacks * tolerances,
                np.minimum(slacks, AIM_SLACK) * tolerances,
            )
            # On a singular system x can grow until its residual is mostly rounding error, and small
            # only by luck. So that error must be near the aim, or leave half of the digits of b.
            self._most_rounding = np.maximum(
                FLUKE * self.aims, self.epsilon**0.5 * self._sizes_of_b
            )
        if to_rounding:
            self.aims = np.zeros_like(self.aims)
        self._ends_at_rounding = np.array([[w.ends_at_rounding] for w in weightings])
        self.at_zero = self._judged(of_b, self.epsilon * of_b, self.epsilon * of_b)

    def _judged(self, norms: Array, rounding: Array, noise: Array) -> Residuals:
        is_rounded = self._ends_at_rounding & (norms <= NEAR_ROUNDING * rounding)
        is_within = (norms <= self._bounds) & ~(rounding > self._most_rounding) | is_rounded
        if self._to_rounding:
            is_within &= norms <= STABLE * rounding
        return Residuals(norms, rounding, noise, is_within)

    def _size_of_b(self, weighting: Weighting, weighted_norms: Array) -> Array:
        """Returns the norms that a weighting's tolerance is relative to."""
        equations, sweeps, weights = self.equations, self.equations.sweeps, [weighting.weights]
        if weighting.damping is not None:
            damped = self._tested(sweeps.scaled_rows(weighting.damping, equations.b))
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

    @cached_property
    def boundary_loads(self) -> Array:
        """The norms of `A @ g` in each weighting, or zeros if A fixes no values g."""
        for weighting in self.equilibration.weightings:
            if weighting.penalty_inverses is not None:
                return self.norms(self._boundary_load(weighting.penalty_inverses))[0]
        return np.zeros_like(self.at_zero.norms)

    def measure(self, x: Array | None, is_start: bool = False) -> Residuals:
        """Returns the residuals of x, first rounded as the user will get it. None is zeros."""
        equations, at_zero = self.equations, self.at_zero
        is_familiar = equations.binding.gain is not None  # A is ours, and known to be finite.
        if x is None and is_familiar:
            return at_zero
        if x is None:  # Multiply by zeros anyway, to detect a NaN in A.
            (norms,) = self.norms(self.residual_of(equations.zeros()))
            return self._judged(norms, at_zero.rounding, at_zero.noise)
        equations.round_to_range(x)
        tested = self._tested(self.residual_of(x)), self._tested(self.rounding_error_of(x))
        found = equations.sweeps.weighted_norms([*product(tested, self._weights), (x, None)])
        k = equations.columns
        norms, rounding = np.array(list(map(float, found[:-k]))).reshape(2, -1, k)
        # A sparse product does not see the entries of x whose columns are empty.
        norms[:, [not math.isfinite(norm.fraction) for norm in found[-k:]]] = np.nan
        rounding += at_zero.rounding
        residuals = self._judged(norms, rounding, rounding)
        is_clear = residuals.is_converged | ~np.isfinite(residuals.plain)
        if is_start and is_familiar:  # Far above the rounding error, the noise decides nothing.
            is_clear |= (norms / (NEAR_ROUNDING * MOST_NOISE) > rounding).all(axis=0)
        if is_clear.all():
            return residuals
        noise = np.fmax(rounding, self._observed_noise(x))
        return self._judged(norms, np.minimum(noise, MOST_NOISE * rounding), noise)

    def without_trivial_columns(self, x: Array) -> Array | None:
        """Returns x with zeros in the columns where b is zero. None is all zeros."""
        if self.at_zero.plain.all():
            return x
        norms = self.equations.sweeps.norms(self.equations.b)
        return self.equations.mixed(np.array([norm.fraction == 0 for norm in norms]), None, x)

    def is_near_rounding(self, found: Residuals) -> Array:
        """Flags the columns that miss their bounds only in norms that are mostly rounding error."""
        is_near = found.norms <= NEAR_ROUNDING * found.rounding
        is_significant = found.rounding <= SIGNIFICANT * self._sizes_of_b
        if self.equations.adjoint:  # A heavy row's errors spread over all of the normal equations.
            is_near &= is_significant
        return (found.is_within_bounds | is_near).all(axis=0) & is_significant.any(axis=0)

    def residual_of(self, x: Array, factor: float = 1) -> Array:
        """Returns `b - factor * A @ x`."""
        equations = self.equations
        equations.A(x, r := equations.empty(len(equations.b)), -factor, equations.b)
        return r

    def rounding_error_of(self, x: Array) -> Array:
        """Returns `A @ dx`, where dx is a random change in the last digits of x."""
        equations, sweeps = self.equations, self.equations.sweeps
        change = sweeps.noise(len(x), seed=1)
        sweeps.bind(sweeps.sweeper(len(x), columns=1), "Multiply")(change, x, change)
        equations.A(change, image := equations.empty(len(equations.b)), self.epsilon)
        return image

    def _observed_noise(self, x: Array) -> Array:
        """Returns the difference between two ways of computing the residual."""
        equations, step = self.equations, self.equations.sweeps.step
        step("Scale", len(x), REROUNDING)(x, scaled := equations.empty())
        one, other = (
            self._tested(self.residual_of(*how)) for how in ((x, 1), (scaled, 1 / REROUNDING))
        )
        step("LinearSum", len(one), 1, -1)(one, other, one)
        return equations.sweeps.norm_table([one], self._weights)

    def norms(self, *vectors: Array) -> Array:
        """Returns the norms of vectors shaped like b, indexed by vector, weighting and column."""
        table = self.equations.sweeps.norm_table(list(map(self._tested, vectors)), self._weights)
        return table.reshape(len(vectors), len(self._weights), -1)

    def _tested(self, r: Array) -> Array:
        """Returns the residual itself, or for lsmr that of the normal equations."""
        if self.equations.adjoint:
            self.equations.adjoint(r, r := self.equations.empty())
        return r
