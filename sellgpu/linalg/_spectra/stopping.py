"""When LOBPCG has converged. All values and residuals are those of the scaled pencil."""

from __future__ import annotations

import math

import numpy as np

from ..._base.types import Array
from .accuracy import ROUNDING
from .block_iteration import BlockIteration
from .pencil import PENALISED, Pencil

ATTAINABLE = 4  # times eps and the size of the rows: a residual that most problems reach
PROGRESS = 1e-3  # A value that improves by this share of itself is still converging.
LEAST_PAUSE, LEAST_STAGNATION = 10, 200  # iterations without progress; both grow with the run


class AbsoluteTolerance:
    """SciPy's rule, for a `tol` that the user gives: a bound on each residual."""

    def __init__(self, tol: float, k: int) -> None:
        self._tol = np.full(k, tol)

    def aims(self) -> Array:
        """Returns the residual norm at which each pair seems to have converged."""
        return self._tol

    def is_stalling(self, done: int, norms: Array) -> bool:
        """Records an iteration, and returns whether it is time to check true residuals."""
        return False

    def has_stagnated(self, done: int) -> bool:
        return False

    def accepts(self, norms: Array, is_stalling: bool, is_last: bool) -> Array:
        """Returns which pairs have converged, given their true residuals."""
        return norms <= self._tol


class RelativeTolerance:
    """The default rule, which is the same in any units: an error of `sqrt(eps)` times each value.

    Where rounding prevents that, it is the least bound that the pair's rows allow. The methods
    are those of `AbsoluteTolerance`.
    """

    def __init__(self, iteration: BlockIteration, pencil: Pencil) -> None:
        self._iteration, self._pencil, space = iteration, pencil, pencil.space
        self._attainable = max(ATTAINABLE * space.eps, pencil.noise)
        self._rounding = ROUNDING * space.eps + 8 * pencil.noise
        self._relative, k = math.sqrt(space.eps), len(iteration.values)
        # The errors that count as rounding; `accepts` corrects them.
        size = min(pencil.largest_value, PENALISED * pencil.typical_value)
        self._floors = np.full(k, self._attainable * size)
        self._best_values, self._best_norms = np.full((2, k), math.inf)
        self._progressed_at = self._checked_at = 0

    def aims(self) -> Array:
        iteration = self._iteration
        return (self._relative * abs(iteration.values) + self._floors) / iteration.error_factors

    def is_stalling(self, done: int, norms: Array) -> bool:
        values = -self._iteration.values if self._iteration.largest else self._iteration.values
        improves = values + PROGRESS * abs(values) < self._best_values
        halves = 2 * norms < self._best_norms
        self._best_values[improves], self._best_norms[halves] = values[improves], norms[halves]
        if (improves | halves).any():
            self._progressed_at = done
        if done - max(self._progressed_at, self._checked_at) < max(LEAST_PAUSE, done // 4):
            return False
        self._checked_at = done
        return True

    def has_stagnated(self, done: int) -> bool:
        return done - self._progressed_at > max(LEAST_STAGNATION, done // 2)

    def accepts(self, norms: Array, is_stalling: bool, is_last: bool) -> Array:
        """A stalling run is allowed more rounding. The last check also has a wider tolerance."""
        iteration, space, eps = self._iteration, self._pencil.space, self._pencil.space.eps
        errors = norms * iteration.error_factors
        tolerated = (eps ** (1 / 3) if is_last else self._relative) * abs(iteration.values)
        passes = errors < tolerated
        for i in np.flatnonzero(~passes).tolist():
            x, residual = map(space.backend.to_host, (iteration.X[i], iteration.residual(i)))
            bound = self._pencil.error_bound(value := iteration.values[i], x, residual)
            floor = min(self._attainable * bound.mean, bound.floor(self._rounding, eps))
            passes[i] = bound.resolves(value, tolerated[i], self._rounding, eps) and (
                is_stalling or is_last or bound.error <= tolerated[i] + 2 * floor
            )
            # A pair that has failed must not seem to have converged again at once.
            self._floors[i] = 2 * errors[i] if passes[i] else min(floor, errors[i] / 2)
        return passes
