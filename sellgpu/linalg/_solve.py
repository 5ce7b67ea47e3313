"""One run of a Krylov method: its steps, its state on the device, and the polling loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._base.indexing import ceil_div
from .._base.types import Array
from .._matrix import SELLMatrix
from ._equations import Equations
from ._products import Apply, BoundOperator
from ._state import HISTORY, States, Status, Struct, any_runs, layout, status_of
from ._sweeps import Step
from ._units import safe_exponent

# Seconds of work queued between two polls: enough to amortise a poll, but Ctrl-C stays responsive.
SHORTEST_WAIT, LONGEST_WAIT = 1e-3, 0.1
# Iterations in a graph if M is many kernels, which are costly to record and to run past the stop.
FEW_PER_GRAPH = 2

Watch: TypeAlias = Callable[["Solve", States], None]


class Solve(Equations):
    """Equations with the state of the Krylov method that runs on them.

    Each column has a state of its own. The columns advance together, and stop independently.
    """

    watch: Watch | None = None  # It is called at each poll; with a callback, at each iteration.
    gives_up: Callable[[States], bool] | None = None  # It is asked after `watch`.
    _history: Array | None = None
    _recording = False

    # Steps.

    def step(self, name: str) -> Step:
        """Binds a step that sums nothing, for vectors like x."""
        return self.sweeps.step(name, len(self.x))

    def reduction(self, name: str, deferred: bool = False) -> Step:
        """Binds a step that sums, for vectors like x. `Sweeps.reduction` explains `deferred`."""
        return self.sweeps.reduction(name, len(self.x), deferred)

    def with_dot(self, product: Apply, name: str) -> Step:
        """Binds `product(x, out)` and then the `DotStep` of that name, on `x` and `out`."""
        dot = self.reduction(name)

        def apart(x: Array, out: Array) -> None:
            product(x, out)
            dot(x, out)

        if isinstance(product, BoundOperator) and self.ranks.size == 1:
            return product.fused(name, self.sweeps, apart)
        return apart

    # The state.

    def start(
        self, struct: Struct, *, r: Array | None = None, more_bytes: int = 0, **fields: Any
    ) -> Array:
        """Sets up states with these `fields`, and returns the first residual, in `r` if given.

        A field has one value, or one for each column. `more_bytes` follow each state.
        """
        dtype, backend = self.system.dtype, self.backend
        self._layout = layout(struct, self.sweeps.sum_type, more_bytes)
        memory = np.zeros(self.columns * self._layout.itemsize, np.uint8)
        states = np.frombuffer(memory, self._layout)
        states["epsilon"], states["preconditioned"] = np.finfo(dtype).eps, self.M is not None
        states["safe_range"] = 0 if self.has_safe_units else 2.0 ** safe_exponent(dtype)
        if self._history is not None:
            states["history"] = [backend.address(row) for row in self._history]
            self.estimates: list[list[float]] = [[] for _ in states]  # one for each iteration
        for name, value in fields.items():
            states[name] = value
        if self.columns > 1:  # A column with a limit of 0 takes no part.
            states["status"][states["limit"] == 0] = Status.ITERATION_LIMIT
        self._states = backend.asarray(memory)
        self._read_bytes = len(memory) - more_bytes
        self.sweeps.use_state(backend.address(self._states), self._layout.itemsize)
        r = self.empty(len(self.b)) if r is None else r
        if self.x_is_zero:
            backend.assign(r, self.b)
        else:
            self.A(self.x, r, -1, self.b)
        self.sweeps.reduction("Start", len(r))(self.b, r)
        return r

    def read(self) -> States:
        """Returns a copy of the states, once the work queued so far is done."""
        memory, count = np.empty(len(self._states), np.uint8), self._read_bytes
        memory[:count] = self.backend.to_host(self._states[:count])
        states = np.frombuffer(memory, self._layout)
        if self._history is not None:
            self._note_estimates(states)
        return states

    def peek(self) -> States | None:
        """Reads the states, so that idle work can be skipped, unless a graph is being recorded."""
        return None if self._recording else self.read()

    def keep_history(self) -> None:
        """Makes the states that start from now on record their residuals, in `estimates`."""
        self._history = self.backend.xp.empty((self.columns, HISTORY), np.float64)

    def _note_estimates(self, states: States) -> None:
        history = self.backend.to_host(self._history)
        for own, ring, done in zip(
            self.estimates, history, states["iteration"].tolist(), strict=True
        ):
            kept = max(len(own) - 1, 0)  # gmres replaces its last estimate by the true residual
            assert done - kept <= HISTORY
            own[kept:] = ring.take(range(kept + 1, done + 1), mode="wrap").tolist()

    # The loop.

    def iterate(self, iteration: Callable[[], None], per_graph: int = 8, length: int = 1) -> States:
        """Calls `iteration`, which advances by up to `length` iterations, until each status is set.

        A graph replays `per_graph` calls; 0 forbids one. If `gives_up` says so, it ends sooner.
        """
        states, replay, most_between_polls = self._poll(), None, 1
        if per_graph > FEW_PER_GRAPH and not isinstance(self.system.M, SELLMatrix | None):
            per_graph, most_between_polls = FEW_PER_GRAPH, per_graph // FEW_PER_GRAPH
        if any_runs(states) and per_graph and self.system.can_be_recorded:
            replay = self._record(iteration, per_graph)
        calls, most = 1, max(1, HISTORY // (2 * max(per_graph, 1) * length))
        while any_runs(states) and not (self.gives_up and self.gives_up(states)):
            start = time.perf_counter()
            for _ in range(calls):
                (replay or iteration)()
            states = self._poll()
            if not replay:
                continue
            per_second = calls / (time.perf_counter() - start)
            done, per_call = int(states["iteration"].max()), per_graph * length
            # Products go on after the stop, so queue only a fraction of the work so far.
            if self.gives_up:  # whose answer must not depend on a timing
                calls = max(1, min(done // per_call // 8, most_between_polls))
            else:
                wanted = max(done // per_call // 8, per_second * SHORTEST_WAIT)
                left = ceil_div(int(states["limit"].max()) * length - done, per_call)
                calls = max(1, int(min(wanted, left, per_second * LONGEST_WAIT, most)))
        if status_of(states[0]) != Status.OUT_OF_RANGE:
            self.x_is_zero = False
            self.clear_x((states["b_norm"] == 0) & (states["residual"] != 0))
        return states

    def in_safe_units(self, run: Callable[[], States]) -> States:
        """Runs a solver on one column as it is given or, if that is out of range, as scaled.

        The solver finds out in its first iteration, so a system in range pays nothing for this.
        """
        if status_of((states := run())[0]) == Status.OUT_OF_RANGE:
            self.choose_units()
            states = run()
        if self.units.x and status_of(states[0]) == Status.CONVERGED:
            before, after = self.sweeps.norm(self.x), self.sweeps.norm(self.unscaled(self.x))
            if before.is_regular and not after.is_regular:  # x cannot be represented
                states["status"] = Status.NOT_FINITE
        return states

    def _record(self, iteration: Callable[[], None], calls: int) -> Callable[[], None] | None:
        def work() -> None:
            for _ in range(calls):
                iteration()

        self._recording = True
        try:
            return self.backend.record(work)
        finally:
            self._recording = False

    def _poll(self) -> States:
        if self.system.has_callback:
            self.sweeps.conclude_deferred()
        states = self.read()
        if self.watch:
            self.watch(self, states)
        return states
