"""Tries methods and preconditioners on a system, one after another, and keeps the best x."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import device_of
from .._base.indexing import ceil_div
from .._base.types import Array
from .._steps.sweep import MOST_COLUMNS
from . import _bicgstab, _cg, _gmres, _lsmr, _minres
from ._pace import Pace, Patience
from ._refinement import SOLVED, Outcome, Refinement
from ._residual_check import ResidualCheck
from ._solve import Solve, Watch
from ._state import States
from ._sweeps import shifted
from ._system import System

METHODS = {
    "cg": _cg.METHOD,
    "minres": _minres.METHOD,
    "bicgstab": _bicgstab.METHOD,
    "gmres": _gmres.METHOD,
    "lsmr": _lsmr.METHOD,
}


class Choice(NamedTuple):
    """A way to solve, as `krylov` can be asked for it."""

    method: str
    preconditioner: str | None = None
    restart: int | None = None

    def __str__(self) -> str:
        method = f"{self.method}({self.restart})" if self.restart else self.method
        return f"{method} with {self.preconditioner}" if self.preconditioner else method


@dataclass(frozen=True)
class Attempt:
    """One element of `KrylovResult.attempts`. With many columns it tells of the worst."""

    # Pickles name the class, and must not name a private module.
    __module__, __qualname__ = "sellgpu.linalg", "KrylovResult.Attempt"

    method: str
    preconditioner: str | None
    restart: int | None
    outcome: str  # as that of a result, or "refused: " and why it could not be made
    iterations: int
    residual: float  # of the best x so far


class Attempts:
    """All that has been tried on a system. Its arrays and lists have an element for each column.

    The columns are solved in equal parts, each as large as a sweep allows.
    """

    def __init__(
        self, system: System, callback: Callable[[Array], object] | None, bar: Any
    ) -> None:
        self.system, self._callback, self._bar = system, callback, bar
        self.limit, k = min(system.iteration_limit(10), 2**52), system.columns
        count = ceil_div(k, MOST_COLUMNS)
        ends = [k * part // max(count, 1) for part in range(count + 1)]
        self._columns = [slice(*pair) for pair in itertools.pairwise(ends)]
        with system.ranks.all_or_none():
            self.parts = [system.part(columns) for columns in self._columns]
        self.made: list[Attempt] = []
        self.best: Choice | None = None  # the last that made x better, or else the first
        self.outcomes: list[Outcome] = ["stagnated"] * k
        self.residuals = np.full(k, np.nan)
        self.histories: list[list[float]] = [[] for _ in range(k)]
        self._rates: dict[Choice, float] = {}

    @property
    def iterations(self) -> Array:
        return np.array([max(len(history) - 1, 0) for history in self.histories], int)

    @property
    def unsolved(self) -> Array:
        return np.array([outcome not in SOLVED for outcome in self.outcomes], bool)

    @property
    def can_improve(self) -> bool:
        """Whether another attempt might solve some column."""
        has_time = self.iterations < self.limit
        return bool((self.unsolved & has_time & np.isfinite(self.residuals)).any())

    def fastest(self, choices: list[Choice]) -> Choice | None:
        """Returns the choice that gained most in an iteration, if any has halved a residual."""
        rates = {choice: self._rates[choice] for choice in choices if choice in self._rates}
        return max(rates, key=rates.__getitem__, default=None)

    def refuse(self, choice: Choice, reason: Exception) -> None:
        self.made.append(Attempt(*choice, f"refused: {reason}", 0, self._worst()[1]))

    def make(self, choice: Choice, M: Any, patience: Patience | None = None) -> None:
        """Goes on from the best x, until each column has an outcome or `patience` runs out."""
        iterations, before = self.iterations, self.residuals.copy()
        if self._bar is not None:
            self._bar.set_description_str(choice.method, refresh=False)
        improved = [
            self._solve_part(number, choice, M, patience)
            for number, columns in enumerate(self._columns)
            if self.unsolved[columns].any()
        ]
        for j in np.flatnonzero(self.iterations < self.limit):
            if self.outcomes[j] == "iteration limit":  # which was only this attempt's share
                self.outcomes[j] = "stagnated"
        if self.best is None or any(improved):
            self.best = choice
        before = np.where(np.isnan(before), [history[0] for history in self.histories], before)
        outcome, residual = self._worst()
        taken = int((self.iterations - iterations).max(initial=0))
        self.made.append(Attempt(*choice, outcome, taken, residual))
        if taken and (gaining := self.unsolved & (self.residuals < before / 2)).any():
            self._rates[choice] = np.log(before[gaining] / self.residuals[gaining]).min() / taken

    def _worst(self) -> tuple[str, float]:
        missed = [outcome != "converged" for outcome in self.outcomes]
        ranked = zip(self.unsolved, missed, self.residuals.tolist(), self.outcomes, strict=True)
        *_, residual, outcome = max(ranked, default=(False, False, 0.0, "converged"))
        return outcome, residual

    def _solve_part(self, number: int, choice: Choice, M: Any, patience: Patience | None) -> bool:
        """Returns whether it has made x better."""
        part, columns, settings = self.parts[number], self._columns[number], self.system.settings
        method = METHODS[choice.method]
        if choice.method == "gmres":
            method = method._replace(run=partial(method.run, restart=choice.restart))
        with Solve.of(part.preconditioned_by(M), with_adjoint=choice.method == "lsmr") as solve:
            solve.choose_units(may_drop_x0=True)
            check = ResidualCheck(solve, settings["rtol"], settings["atol"])
            solve.watch = self._watcher(number, check.units)
            solve.gives_up = patience and Pace(patience, solve.columns).is_too_slow
            left = self.limit - self.iterations[columns]
            limits = np.ceil(left * patience.share).astype(int) if patience else left
            refinement = Refinement(solve, check, method, limits)
            at_start = refinement.residuals.plain
            self.outcomes[columns] = refinement.run()
            part.x0 = solve.users_x()
        with np.errstate(over="ignore", under="ignore"):
            self.residuals[columns] = np.ldexp(refinement.residuals.plain, check.units)
            for j, history in enumerate(self.histories[columns]):
                first = [] if history else [at_start[j]]
                history += np.ldexp(first + refinement.estimates[j], check.units[j]).tolist()
        return bool((refinement.residuals.plain != at_start).any())

    def _watcher(self, number: int, units: Array) -> Watch | None:
        """Returns what moves the progress bar and calls the callback of any rank."""
        seen = np.zeros(len(units), int)

        def watch(solve: Solve, states: States) -> None:
            nonlocal seen
            advance, seen = int((states["iteration"] - seen).max()), states["iteration"]
            if advance > 0 and self._bar is not None:
                residuals = states["residual"] * solve.norm_factors
                worst = max(map(shifted, residuals.tolist(), units.tolist()))
                self._bar.set_postfix_str(f"residual {worst:.2e}", refresh=False)
                self._bar.update(advance)
            if advance > 0 and self.system.has_callback:
                with self.system.sharing_errors():
                    if self._callback is not None:
                        self._callback(self.solution({number: solve.backend.copy(solve.users_x())}))

        return watch if self._bar is not None or self.system.has_callback else None

    def solution(self, newer: dict[int, Array] | None = None) -> Array:
        """Returns x as the kind of array that b was. `newer` has iterates of some parts."""
        system, backend = self.system, self.system.backend
        found = dict(enumerate(part.x0 for part in self.parts)) | (newer or {})
        if len(self.parts) == 1:
            return system.moved(found[0], device_of(system.given_b))
        x = backend.xp.zeros((system.shape[1], system.columns), system.dtype)
        for number, columns in enumerate(self._columns):
            if found[number] is not None and not isinstance(found[number], str):
                backend.assign(x[:, columns], backend.asarray(found[number]))
        return system.moved(x, device_of(system.given_b))
