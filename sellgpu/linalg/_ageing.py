"""Decides when a preconditioner that was made for older values is refreshed, or set up anew.

It is kept until the iterations that its age has cost add up to the cost of renewing it. So a
sequence of solves takes at most about twice as long as with the best schedule.
"""

from __future__ import annotations

import math

from ._attempts import Column
from ._forecast import Patience

RENEWAL = 10  # iterations that cost about as much as a refresh
SLACK = 1.25  # by which solves with one preconditioner differ anyway
LEAST_RTOL = 1e-16


class Ageing:
    """The record of one preconditioner's solves, since it was set up."""

    def __init__(self) -> None:
        self.is_stale = False  # whether the values have changed since the set-up or the refresh
        self._was_refreshed = False
        self._refresh_helps = True
        self._iterations_when_new = 0  # of a solve from 0
        self._rate = math.inf  # the least fall in log(residual) per iteration, while it was new
        self._extra_iterations = 0.0  # those that this rate does not explain

    @property
    def is_new(self) -> bool:
        """Whether it is what a set-up would give now."""
        return not (self.is_stale or self._was_refreshed)

    @property
    def is_worth_keeping(self) -> bool:
        return self._extra_iterations < RENEWAL

    @property
    def may_refresh(self) -> bool:
        return self.is_stale and self._refresh_helps

    @property
    def patience(self) -> Patience:
        """Ends an attempt once the extra iterations cost as much as a renewal."""
        least = self._iterations_when_new + math.ceil(RENEWAL - self._extra_iterations)
        return Patience(least, most_forecast=2, share=1, cg_factor=1)

    def fits_within(self, limit: int) -> bool:
        """Whether so many iterations allow two attempts that fail, and one after a new set-up."""
        return 3 * (self._iterations_when_new + RENEWAL) <= limit

    def note_refresh(self) -> None:
        self.is_stale, self._was_refreshed, self._extra_iterations = False, True, 0.0

    def note(self, before: list[Column], after: list[Column], rtol: float) -> None:
        """Takes the columns around an attempt that has solved them all."""
        iterations, gain = max(map(_progress, before, after))
        if self.is_new:
            self._rate = min(self._rate, gain / iterations) if iterations and gain else self._rate
            self._iterations_when_new = max(
                math.ceil(-math.log(max(rtol, LEAST_RTOL)) / self._rate), 0
            )
        elif (extra := iterations - SLACK * gain / self._rate - 1) > 0:
            self._extra_iterations += extra
            if not self.is_stale:  # It has been refreshed for these very values.
                self._refresh_helps = False


def _progress(before: Column, after: Column) -> tuple[int, float]:
    """Returns an attempt's iterations, and by how much it has lowered the residual's logarithm."""
    first = before.residual if before.history else after.history[0]
    gain = math.log(first) - math.log(after.residual) if first > after.residual > 0 else 0.0
    return after.iterations - before.iterations, gain
