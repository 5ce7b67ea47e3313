"""Forecasts the iterations that a run still needs, so that a slow one can be abandoned."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

from ._state import States, Status

# From this iteration on, a forecast may favour a factorisation. Being rough, it then counts only up
# to a multiple of the iterations so far.
EARLY, EARLY_REACH = 16, 2


class Patience(NamedTuple):
    """The limits of one attempt, in iterations. No clock is read, so that solves repeat exactly."""

    least: int  # A run is not abandoned for another method before this many.
    most_forecast: float  # It is abandoned if the forecast is for more than this many further ones.
    share: float  # of the iterations that are left of `maxiter`, which the attempt may use
    cg_factor: int = 3  # times `least` for cg, whose residual may stall while its error falls
    affords: Callable[[float], bool] | None = None  # whether so many in all beat a factorisation


class Forecast:
    """Extrapolates each column's least residual, at its rate over the later half of the run."""

    def __init__(self, patience: Patience, columns: int) -> None:
        self._patience = patience
        self._iterations: list[list[int]] = [[] for _ in range(columns)]
        self._least: list[list[float]] = [[] for _ in range(columns)]

    def is_too_slow(self, states: States) -> bool:
        """Call it at each poll. A run is too slow if any of its columns is."""
        names = "status", "iteration", "limit", "residual", "atol"
        fields = (states[name].tolist() for name in names)
        for j, (status, done, limit, residual, aim) in enumerate(zip(*fields, strict=True)):
            if status != Status.RUNNING:
                continue
            if done <= 1:  # A new run has begun.
                self._iterations[j], self._least[j] = [], []
            self._iterations[j].append(done)
            self._least[j].append(min([residual, *self._least[j][-1:]]))
            patience = self._patience
            to_come = self._still_to_come(j, aim) if done >= min(patience.least, EARLY) else 0
            if done >= patience.least and to_come > min(patience.most_forecast, limit - done):
                return True
            if done < patience.least:
                to_come = min(to_come, EARLY_REACH * done)
            if patience.affords and not patience.affords(done + to_come):
                return True
        return False

    def _still_to_come(self, j: int, aim: float) -> float:
        iterations, least = self._iterations[j], self._least[j]
        half = bisect.bisect_right(iterations, iterations[-1] // 2) - 1
        if least[-1] <= aim:
            return 0
        if not least[-1] < least[half]:
            return math.inf
        to_gain = math.log(least[-1] / max(aim, math.ulp(0)))
        return to_gain / math.log(least[half] / least[-1]) * (iterations[-1] - iterations[half])
