"""The loop of a Krylov method: it replays iterations from a graph, and polls their states."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from .._base.indexing import ceil_div
from ._solve import Solve
from ._state import HISTORY, States, Status, any_runs, status_of

# Seconds of work queued between two polls: enough to amortise a poll, but Ctrl-C stays responsive.
SHORTEST_WAIT, LONGEST_WAIT = 1e-3, 0.1
MOST_CALLS = 32  # between two polls, on several ranks
OVERSHOOT = 8  # the most by which a residual counts as lower than its aim


class Loop:
    """Calls an iteration until each column's status is set, or `solve.should_abandon` says so.

    It keeps its graph, and what it has seen of the method's speed, for the next run.
    """

    def __init__(
        self,
        solve: Solve,
        iteration: Callable[[], None],
        per_graph: int = 8,
        period: int = 1,
        length: int = 1,
    ) -> None:
        """A call of `iteration` advances by up to `length` iterations.

        A graph replays `per_graph` calls, and 0 forbids one. If M is many kernels, which are costly
        to record and to run past the stop, it has only `period` calls: the fewest after which the
        iteration uses the same vectors again.
        """
        self._solve, self._iteration, self._length = solve, iteration, length
        self._per_graph = min(per_graph, period) if solve.has_costly_M else per_graph
        is_plain = per_graph > 0 and period == length == 1 and not solve.system.has_callback
        self._may_run_ahead = is_plain and solve.ranks.size > 1
        self._most_between_forecasts = per_graph // max(self._per_graph, 1)  # replays
        self._replay: Callable[[], None] | None = None
        self._per_second = 0.0  # replays
        self._rate = 0.0  # the fall in the logarithm of the residual, for each iteration

    def __call__(self) -> States:
        solve = self._solve
        # A graph that has run before need not wait for a start whose residual is known.
        initial_states, solve.initial_states = solve.initial_states, None
        states = first = (
            initial_states if initial_states is not None and self._replay else solve.poll()
        )
        if any_runs(states) and self._per_graph and not self._replay:
            self._replay = solve.record(self._iteration, self._per_graph)
        # On ranks there is no graph, but the host need not wait for the states after each call.
        runs_ahead = self._may_run_ahead and not any(solve.ranks.gather(solve.binding.waits))
        while any_runs(states) and not (solve.should_abandon and solve.should_abandon(states)):
            count = self._count_replays if self._replay else self._count_calls
            calls, start = count(states) if self._replay or runs_ahead else 1, time.perf_counter()
            for _ in range(calls):
                (self._replay or self._iteration)()
            states = solve.poll()
            if self._replay or runs_ahead:
                self._per_second = calls / (time.perf_counter() - start)
                self._rate = _rate(first, states)
        if status_of(states[0]) != Status.OUT_OF_RANGE:
            solve.x_is_zero = False
            if 0 in states["b_norm"].tolist():
                solve.clear_x((states["b_norm"] == 0) & (states["residual"] != 0))
        return states

    def _likely_iterations(self, states: States) -> float:
        return _gain_needed(states) / self._rate if self._rate > 0 else math.inf

    def _count_calls(self, states: States) -> int:
        """All ranks must make as many, so this reads only the states, which they share."""
        done = int(states["iteration"].max())
        likely, left = self._likely_iterations(states), int(states["limit"].max()) - done
        most = MOST_CALLS // 4 if self._solve.should_abandon else MOST_CALLS
        return max(1, int(min(done / 2, likely / 3, left, most)))

    def _count_replays(self, states: States) -> int:
        """Products go on after the stop, so this queues little more than is likely to be needed."""
        done, per_call = max(states["iteration"].tolist()), self._per_graph * self._length
        likely, made = self._likely_iterations(states) / per_call, done // per_call
        # Take an eighth of the work so far, or up to half of it while the end seems far away. At
        # the start, take what the last run's rate suggests.
        batch = max(made / 8, min(made / 2, likely / 3))
        if not done and likely < math.inf:
            likely = batch = math.ceil(likely)
        if self._solve.should_abandon:  # whose answer must not depend on a timing
            return max(1, int(min(batch, likely, self._most_between_forecasts)))
        wanted = max(batch, self._per_second * SHORTEST_WAIT)
        left = ceil_div(max(states["limit"].tolist()) * self._length - done, per_call)
        most = min(left, self._per_second * LONGEST_WAIT, HISTORY // (2 * per_call))
        return max(1, int(min(wanted, likely, most)))


def _rate(first: States, now: States) -> float:
    """Returns the mean rate of a run so far, in the first column that has one; or else 0."""
    begun = first["iteration"].tolist(), first["residual"].tolist()
    fields = (now[name].tolist() for name in ("iteration", "residual", "atol"))
    for skipped, before, done, after, aim in zip(*begun, *fields, strict=True):
        # A last step far below the aim says nothing of the next run.
        if done > skipped and 0 < (after := max(after, aim / OVERSHOOT)) < before:
            return (math.log(before) - math.log(after)) / (done - skipped)
    return 0.0


def _gain_needed(states: States) -> float:
    """Returns the most by which the logarithm of a residual must still fall.

    That is infinite for a method that stops by another rule.
    """
    fields = (states[name].tolist() for name in ("status", "residual", "atol"))
    return max(
        math.log(residual / aim) if residual > aim > 0 else math.inf
        for status, residual, aim in zip(*fields, strict=True)
        if status == Status.RUNNING
    )
