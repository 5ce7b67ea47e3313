"""Runs one method again and again, until the true residual of each column decides its outcome."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from .._base.types import Array
from ._judge import Judge
from ._solve import Solve
from ._state import States, Status

Outcome = Literal["converged", "iteration limit", "stagnated", "breakdown", "not finite"]
Run: TypeAlias = Callable[..., States]  # takes `limit` and `atol`, with an element for each column

PROGRESS = 0.9  # a restart is worth it if the run before left less than this of the residual


class Restarts:
    """Its `estimates` are the method's, for each column and each iteration that counts."""

    def __init__(self, solve: Solve, judge: Judge, limits: Array) -> None:
        self._solve, self._judge, self._limits = solve, judge, limits
        self.residuals = judge.at_start
        self.estimates: list[list[float]] = [[] for _ in limits]
        self._before = np.full(solve.columns, math.inf)  # the residuals before the last run
        self._statuses: list[int | None] = [None] * solve.columns  # with which that ended
        solve.keep_history()

    def run_until_true(self, run: Run) -> list[Outcome]:
        solve, judge = self._solve, self._judge
        while None in (outcomes := [self._outcome(j) for j in range(solve.columns)]):
            solve.active = active = np.array([outcome is None for outcome in outcomes])
            # After a miss, aim lower: the method's estimate has proved hopeful.
            aims = judge.aim / [1 if status is None else 4 for status in self._statuses]
            start = None if solve.x_is_zero else solve.backend.copy(solve.x)
            states = run(limit=self._limits - list(map(len, self.estimates)), atol=aims)
            found = judge.residuals()
            for j in active.nonzero()[0]:
                self.estimates[j] += solve.estimates[j]
                self._before[j] = self.residuals[j]
                is_finite = math.isfinite(found[j])
                self._statuses[j] = int(states["status"][j]) if is_finite else Status.NOT_FINITE
            accepted = judge.accepts(found, self.residuals)
            self.residuals = np.where(accepted, found, self.residuals)
            if (astray := active & ~accepted).any():
                self._go_back(partial(run, atol=aims), start, astray)
        return [outcome for outcome in outcomes if outcome]

    def _outcome(self, j: int) -> Outcome | None:
        """Returns None if column j is due another run."""
        residual, status = self.residuals[j], self._statuses[j]
        if not math.isfinite(residual) or not math.isfinite(self._judge.at_zero[j]):
            return "not finite"
        if residual <= self._judge.aim[j]:
            return "converged"
        if status == Status.NOT_FINITE:
            return "not finite"
        if len(self.estimates[j]) >= self._limits[j]:
            return "iteration limit"
        if status == Status.RUNNING:  # so the run was given up
            return "stagnated"
        if residual > PROGRESS * self._before[j]:
            return "breakdown" if status == Status.BREAKDOWN else "stagnated"
        return None

    def _go_back(self, run: Run, start: Array | None, astray: Array) -> None:
        """Finds the best iterates of the columns that ended worse than they began at `start`.

        Keeping each iterate would slow every solve. So the run is repeated up to its lowest
        estimate, and then, since late estimates can be false, up to the lowest in the first half of
        that, and so on. This costs at most twice the run.
        """
        solve, judge, best = self._solve, self._judge, start
        promises = [np.nan_to_num(own, nan=math.inf, posinf=math.inf) for own in solve.estimates]
        limits = np.where(astray, list(map(len, promises)), 0)
        with solve.unwatched():
            while True:
                for j, own in enumerate(promises):
                    is_worth_it = (
                        limits[j] and own[: limits[j]].min() < PROGRESS * self.residuals[j]
                    )
                    limits[j] = own[: limits[j]].argmin() + 1 if is_worth_it else 0
                if not limits.any():
                    return solve.reset_x(best, astray)
                solve.active = limits > 0
                solve.reset_x(start, solve.active)
                run(limit=limits)
                if (better := judge.accepts(found := judge.residuals(), self.residuals)).any():
                    if best is start:
                        best = solve.zeros() if start is None else solve.backend.copy(start)
                    solve.copy_columns(best, solve.x, better)
                    self.residuals = np.where(better, found, self.residuals)
                limits //= 2
