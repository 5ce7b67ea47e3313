"""The one test of convergence: true residuals, in the plain norm and in the equilibrated ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._base.types import Array
from ._equations import Equations
from ._equilibration import EQUAL, equilibrate
from ._scaling import Scaling

# For each kind of norm. A badly scaled system that is well preconditioned ends within these, so it
# keeps the iterate at which the plain norm stops it.
SLACK = np.array([1, 64, 16, 16])[:, None]
INEXACT_FACTOR = 0.7  # A product with it changes how x and all that follows is rounded.
LUCK = 100  # A residual this far below its own rounding error is either exact or a fluke.
NEAR_ROUNDING = 4  # times its rounding error, within which a residual can hardly be lowered
MOST_NOISE = 1024  # times the estimated rounding error; more is not the precision's fault
SIGNIFICANT = 0.1  # of b, which rounding errors must stay under if x is to mean anything


class Residuals(NamedTuple):
    """The norms of an iterate's residual, with a row for each kind and a column for each column.

    The first kind is the plain 2-norm. The others, if any, have the weights of `Equilibration`.
    """

    norms: Array
    rounding: Array  # the size of the error that rounding x and its product makes in them
    noise: Array  # as much, or the error that was observed if that is larger

    @property
    def plain(self) -> Array:
        return self.norms[0]

    def where(self, columns: Array, others: Residuals) -> Residuals:
        """Returns these in the flagged columns, and the `others` in the rest."""
        return Residuals(*(np.where(columns, *pair) for pair in zip(self, others, strict=True)))


class ResidualCheck:
    """Computes true residuals, and compares them with the tolerance and with rounding errors.

    The tolerance gives a ratio to the norm of b, which each equilibrated norm must meet within its
    `SLACK`. The `aims` of a run are lower, so that it seldom misses.

    Every norm is in the units of the equations. For lsmr,
    it is that of the normal equations.
    """

    def __init__(self, equations: Equations, rtol: float, atol: float) -> None:
        self.equations, self.epsilon = equations, float(np.finfo(equations.system.dtype).eps)
        self.equilibration = equilibrate(equations)
        self.can_scale = bool(self.equilibration.weights) and not equations.adjoint
        (of_b,) = self.norms(equations.b)
        # If b has an image and yet this is 0, a part of the operator has underflowed.
        of_b[0, (of_b[0] == 0) & equations.b_has_image] = np.nan
        self.at_zero = Residuals(of_b, self.epsilon * of_b, self.epsilon * of_b)
        self._references = references = of_b.copy()  # to which the aims are relative
        if (inverses := self.equilibration.penalty_inverses) is not None:
            # The right side of the condensed system also has what the penalised unknowns give it.
            equations.A(
                equations.sweeps.scaled_rows(inverses, equations.b), image := equations.empty()
            )
            references[-1] += self.norms(image)[0, -1]
        if (damping := self.equilibration.damping) is not None:
            references[1:] = self.norms(equations.sweeps.scaled_rows(damping, equations.b))[0, 1:]
        with np.errstate(all="ignore"):
            aim = np.maximum(
                np.where(of_b[0] == 0, 0, rtol * of_b[0]), np.ldexp(atol, -equations.norm_exponents)
            )
            ratios = aim / of_b[0] * references
            # Where b has no weight, only the plain norm can judge.
            ratios[(references == 0) | ~np.isfinite(ratios)] = np.inf
            ratios[0], slack = aim, SLACK[: len(ratios)]
            self._bounds, self.aims = slack * ratios, np.minimum(slack, EQUAL) * ratios

    def measure(self, x: Array | None) -> Residuals:
        """Returns the residuals of x, first rounded as the user will get it. None is zeros."""
        equations = self.equations
        if x is None:  # whose product shows a NaN in A
            return self.at_zero._replace(norms=self.norms(self.residual_of(equations.zeros()))[0])
        equations.round_to_range(x)
        norms, rounding = self.norms(self.residual_of(x), self.rounding_error_of(x))
        # A sparse product does not see the entries of x whose columns are empty.
        norms[:, ~np.isfinite([norm.fraction for norm in equations.sweeps.norms(x)])] = np.nan
        rounding += self.at_zero.rounding
        found = Residuals(norms, rounding, rounding)
        if (self.is_converged(found) | ~np.isfinite(found.plain)).all():
            return found
        noise = np.fmax(rounding, self._observed_noise(x))
        return Residuals(norms, np.minimum(noise, MOST_NOISE * rounding), noise)

    def without_trivial_columns(self, x: Array) -> Array | None:
        """Returns x with zeros in the columns where b is zero. None is all zeros."""
        if self.at_zero.plain.all():
            return x
        norms = self.equations.sweeps.norms(self.equations.b)
        return self.equations.mixed(np.array([norm.fraction == 0 for norm in norms]), None, x)

    def meets_aims(self, found: Residuals) -> Array:
        """Flags each norm that meets its aim, and not by a fluke.

        On a singular system x can grow until its residual is mostly rounding error, and small only
        by luck. So that error must be near the aim, or leave half of the digits of b.
        """
        half_the_digits = np.sqrt(self.epsilon) * self._references
        with np.errstate(over="ignore"):
            is_fluke = found.rounding > np.maximum(LUCK * self.aims, half_the_digits)
        return (found.norms <= self._bounds) & ~is_fluke

    def is_converged(self, found: Residuals) -> Array:
        return self.meets_aims(found).all(axis=0)

    def is_near_rounding(self, found: Residuals) -> Array:
        """Flags the columns that miss their aims only in norms that are mostly rounding error."""
        is_near = found.norms <= NEAR_ROUNDING * found.rounding
        is_significant = found.rounding <= SIGNIFICANT * self._references
        if self.equations.adjoint:  # A heavy row's errors spread over all of the normal equations.
            is_near &= is_significant
        return (self.meets_aims(found) | is_near).all(axis=0) & is_significant.any(axis=0)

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

    @staticmethod
    def kind_of(scaling: Scaling | None) -> int:
        """Returns the kind of norm that a method sees under that scaling."""
        return 0 if scaling is None else 1 if scaling.columns is None else 2

    def _observed_noise(self, x: Array) -> Array:
        """Returns the difference between two ways of computing the residual."""
        equations, step = self.equations, self.equations.sweeps.step
        step("Scale", len(x), INEXACT_FACTOR)(x, scaled := equations.empty())
        one, other = (
            self._tested(self.residual_of(*how)) for how in ((x, 1), (scaled, 1 / INEXACT_FACTOR))
        )
        step("LinearSum", len(one), 1, -1)(one, other, one)
        return equations.sweeps.norm_table([one], [None, *self.equilibration.weights])

    def norms(self, *vectors: Array) -> Array:
        """Returns the norms of each kind, for each of some vectors like b."""
        weights = [None, *self.equilibration.weights]
        table = self.equations.sweeps.norm_table(list(map(self._tested, vectors)), weights)
        return table.reshape(len(vectors), len(weights), -1)

    def _tested(self, r: Array) -> Array:
        """Returns the residual itself, or for lsmr that of the normal equations."""
        if self.equations.adjoint:
            self.equations.adjoint(r, r := self.equations.empty())
        return r
