"""Iterative refinement: runs a method on the residual, until the check decides each outcome.

    repeat:  r = b - A x;  solve A d = r as far as the check demands;  x += d if that is better

A run is on the equilibrated system if an equilibrated norm asks for it. If a run on either system
gains nothing, the other gets one try.
"""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from .._base.types import Array
from ._conditioning import is_determined
from ._correction import Correction, Method
from ._residual_check import SIGNIFICANT, ResidualCheck, Residuals
from ._scaling import Scaling
from ._solve import Solve
from ._state import States, Status

Outcome = Literal[
    "converged", "rounding limit", "iteration limit", "stagnated", "breakdown", "not finite"
]
SOLVED = ("converged", "rounding limit")
FAILURES: dict[int, Outcome] = {Status.BREAKDOWN: "breakdown", Status.NOT_FINITE: "not finite"}

# With weights that differ by more, a method needs them or a preconditioner from the start.
EXTREME = 2.0**24
PROGRESS = 0.9  # A run has made progress if it has left less than this of some norm.
MARGIN = 4  # by which each further run aims lower, since the method's estimate has proved hopeful
BELOW_ROUNDING = 16  # No run aims lower than the rounding error divided by this.
NOISE_MARGIN = 2
LEAST_POLISH = 20  # iterations that a run may take on a residual that is mostly rounding error


class Refinement:
    """Improves the x of a solve. Its arrays and lists have an element for each column."""

    def __init__(self, solve: Solve, check: ResidualCheck, method: Method, limits: Array) -> None:
        """`limits` bound all runs together."""
        self._solve, self._check, self._method, self._limits = solve, check, method, limits
        if (check.at_zero.plain == 0).any():
            solve.reset_x(None, np.array([n.fraction == 0 for n in solve.sweeps.norms(solve.b)]))
        self.residuals = check.measure_zero() if solve.x_is_zero else check.measure(solve.x)
        self.estimates: list[list[float]] = [[] for _ in limits]  # for each iteration that counts
        self.states: States = None  # with which the last run ended
        self._at_start = self._least = self.residuals.norms
        self._runs, self._spent = 0, np.zeros(solve.columns, int)
        self._statuses = np.full(solve.columns, Status.CONVERGED)
        self._fruitless = np.zeros(solve.columns, int)  # the last runs that made no progress
        self._can_scale = bool(check.equilibration.weights) and not solve.adjoint
        self._helpful_scaling: Scaling | None = None  # that of the last run that made progress

    def follow(self, states: States) -> None:
        """Counts a run that has made the present x."""
        self.states, self._runs = states, self._runs + 1
        self._spent += states[self._method.counter]

    def run(self) -> list[Outcome]:
        while None in (outcomes := self._outcomes()):
            self._correct(np.array([outcome is None for outcome in outcomes]))
        if (claimed := np.array([outcome == "rounding limit" for outcome in outcomes])).any():
            scaling = self._helpful_scaling
            limits = np.where(claimed, np.maximum(self._limits, 1), 0)
            is_true = is_determined(self._check, self.residuals, self._method, scaling, limits)
            for j in np.flatnonzero(claimed & ~is_true):
                outcomes[j] = "stagnated"
        return [outcome for outcome in outcomes if outcome]

    def _outcomes(self) -> list[Outcome | None]:
        """None stands for a column that is due another run."""
        check, found = self._check, self.residuals
        is_finite = np.isfinite(found.plain) & np.isfinite(check.at_zero.plain)
        is_converged, is_near = check.is_converged(found), check.is_near_rounding(found)
        # Another run could not meet an aim that is far below a residual of pure rounding error.
        is_hopeless = (found.norms <= found.rounding) & (MARGIN * check.aims < found.norms)
        is_final = (is_hopeless | check.meets_aims(found)).all(axis=0) & (self._runs > 0)

        def outcome(j: int) -> Outcome | None:
            status, is_spent = self._statuses[j], self._spent[j] >= self._limits[j]
            if not is_finite[j]:
                return "not finite"
            if is_converged[j]:
                return "converged"
            if is_near[j] and (
                is_final[j] or is_spent or self._fruitless[j] or status == Status.RUNNING
            ):
                return "rounding limit"
            if is_spent and status != Status.NOT_FINITE:
                return "iteration limit"
            if status == Status.RUNNING:  # so the run was given up
                return "stagnated"
            if self._fruitless[j] <= self._can_scale and not is_spent:
                return None
            return FAILURES.get(status, "stagnated")

        return [outcome(j) for j in range(self._solve.columns)]

    def _correct(self, active: Array) -> None:
        """Makes one run, and takes its iterate in the columns where that is better."""
        solve, check, least = self._solve, self._check, self._least
        scaling = self._scaling(active)
        start, before = self._start(active, scaling)
        correction = Correction.to(start, before, check, scaling)
        correction.solve.watch, correction.solve.gives_up = solve.watch, solve.gives_up

        limits = np.where(active, self._limits - self._spent, 0)
        # On a singular system, rounding errors are outside the range, and a run might never end.
        polish = np.minimum(limits, np.maximum(self._spent, LEAST_POLISH))
        limits = np.where(check.is_near_rounding(before), polish, limits)
        aims = check.aims / MARGIN ** min(self._runs, 32)
        targets = np.maximum(aims, before.rounding / BELOW_ROUNDING)
        states = correction.run(self._method, limits, targets)

        estimates, found = correction.estimates(), check.measure(x := correction.iterate())
        for j in active.nonzero()[0]:
            self.estimates[j] += estimates[j].tolist()
        ended = np.where(np.isfinite(found.plain), states["status"], Status.NOT_FINITE)
        self._statuses = np.where(active, ended, self._statuses)
        # A slight gain may be that of an x that grows along the null space of a singular system.
        is_cut_short = np.isin(states["status"], (Status.RUNNING, Status.ITERATION_LIMIT))
        is_taken = self._take(
            x, found, active, np.where(is_cut_short | (self._runs == 0), 1, PROGRESS)
        )
        if (astray := active & ~is_taken).any():
            self._go_back(correction, targets, astray)
        has_progressed = (self._least < PROGRESS * least).any(axis=0)
        self._fruitless[active] = np.where(has_progressed, 0, self._fruitless + 1)[active]
        if has_progressed.any():
            self._helpful_scaling = scaling
        self.follow(states)

    def _scaling(self, active: Array) -> Scaling | None:
        """Returns that of the next run, or None for the plain system."""
        solve, equilibration = self._solve, self._check.equilibration
        is_wanted = equilibration.spread > EXTREME and solve.M is None
        is_wanted |= self._runs > 0 and not self._check.meets_aims(self.residuals)[1:, active].all()
        if not self._can_scale or is_wanted == self._fruitless[active].any():
            return None
        return Scaling.choose(solve, equilibration, self._method.needs_symmetry)

    def _start(self, active: Array, scaling: Scaling | None) -> tuple[Array | None, Residuals]:
        """Returns a copy of x and its residuals, with zeros where an earlier run left it worse."""
        solve, check = self._solve, self._check
        kind = check.kind_of(scaling)
        is_worse = (self.residuals.norms[kind] > check.at_zero.norms[kind]) & (self._runs > 0)
        if solve.x_is_zero or is_worse[active].all():
            return None, check.at_zero
        solve.copy_columns(start := solve.backend.copy(solve.x), None, is_worse)
        return start, check.at_zero.where(is_worse, self.residuals)

    def _take(self, x: Array, found: Residuals, among: Array, gain: Array | float) -> Array:
        """Takes x in the columns where it passes, or where some norm has fallen by `gain`.

        That norm must be below the start's by more than its noise, or else small anyway. So an x
        that has grown until its residual is mostly rounding error is not taken.
        """
        bound = np.maximum(self._at_start, SIGNIFICANT * self._check.at_zero.norms)
        is_real = found.norms + NOISE_MARGIN * found.noise <= bound
        is_better = (is_real & (found.norms <= gain * self._least)).any(axis=0)
        is_taken = among & (is_better | self._check.is_converged(found))
        self._solve.reset_x(x, is_taken)
        self.residuals = found.where(is_taken, self.residuals)
        self._least = np.fmin(self._least, self.residuals.norms)
        return is_taken

    def _go_back(self, correction: Correction, targets: Array, astray: Array) -> None:
        """Looks for better iterates within a run, in the columns where its last was not taken.

        Keeping each iterate would slow every solve. So the run is repeated up to its lowest
        estimate, and then, since late estimates can be false, up to the lowest in the first half of
        that, and so on. This costs at most twice the run.
        """
        if self._method.counter != "iteration":
            return
        correction.solve.watch = correction.solve.gives_up = None
        promises = [
            np.nan_to_num(own, nan=math.inf, posinf=math.inf) for own in correction.estimates()
        ]
        limits = np.where(
            astray & ~self._check.is_near_rounding(self.residuals), list(map(len, promises)), 0
        )
        while True:
            for j, own in enumerate(promises):
                is_worth_it = (
                    limits[j] and own[: limits[j]].min() < PROGRESS * self.residuals.plain[j]
                )
                limits[j] = own[: limits[j]].argmin() + 1 if is_worth_it else 0
            if not limits.any():
                return
            correction.run(self._method, limits, targets)
            self._take(x := correction.iterate(), self._check.measure(x), limits > 0, 1)
            limits //= 2
