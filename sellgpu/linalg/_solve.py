"""One Krylov method on one system: its steps (fused vector kernels) and its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._backends.mirror import Mirror
from .._base.types import Array
from .._matrix import SELLMatrix
from ._equations import Equations
from ._products import Apply, BoundOperator
from ._state import HISTORY, States, Status, Struct, layout, status_of
from ._sweeps import Step

Watch: TypeAlias = Callable[["Solve", States], None]
# Runs a method from the x of its solve. It takes the first values of the states' fields by name.
Run: TypeAlias = Callable[..., States]


class Method(NamedTuple):
    """A Krylov method, as the solvers' modules give it."""

    prepare: Callable[..., Run]  # takes a solve; allocates the work vectors, and binds the steps
    needs_symmetry: bool = False
    tests_both_norms: bool = False  # whether it stops by the true residual r, and by M @ r
    counter: str = "iteration"  # the field of its state that `limit` bounds


class Solve(Equations):
    """Equations with the state of the Krylov method that runs on them.

    Each column has a state of its own. The columns advance together, and stop independently. A
    method that is prepared on it can run many times, for any b, as long as x stays the same array.
    """

    watch: Watch | None = None  # It is called at each poll; with a callback, at each iteration.
    should_abandon: Callable[[States], bool] | None = None  # It is asked after `watch`.
    keeps_estimates = False  # whether a run records its residuals, in `estimates`
    _recording = False
    # These spare the loop its first poll, if `start` was told the norm of the first `residual`.
    initial_states: States = None

    # Steps.

    def step(self, name: str) -> Step:
        """Binds a step that sums nothing, for vectors like x."""
        return self.sweeps.step(name, len(self.x))

    def copier(self) -> Step:
        """Binds a copy between vectors like x. A graph can capture it, unlike `assign`."""
        return self.sweeps.step("Scale", len(self.x), 1)

    def reduction(self, name: str, deferred: bool = False) -> Step:
        """Binds a step that sums, for vectors like x. `Sweeps.reduction` explains `deferred`."""
        return self.sweeps.reduction(name, len(self.x), deferred)

    def with_dot(self, product: Apply, name: str) -> Step:
        """Binds `product(x, out)` and then the `DotStep` of that name, on `x` and `out`."""
        dot = self.reduction(name)

        def unfused(x: Array, out: Array) -> None:
            product(x, out)
            dot(x, out)

        if isinstance(product, BoundOperator):
            return product.fused(name, self.sweeps, unfused)
        return unfused

    # The state.

    def allocate_states(self, struct: Struct, more_bytes: int = 0) -> None:
        """Makes room for the states, before any step is bound. `more_bytes` follow each."""
        self._layout = layout(struct, self.sweeps.sum_type, more_bytes)
        # The ring buffers of residual norms come first, so that one copy brings all a poll needs.
        self._ring_bytes = rings = 8 * HISTORY * self.columns if self.keeps_estimates else 0
        size = rings + self.columns * self._layout.itemsize
        self._memory = Mirror(self.backend, (size,), np.dtype(np.uint8))
        self._read_bytes, self._host = size - more_bytes, memoryview(self._memory.host)
        address = self.backend.address(self._memory.device)
        self.sweeps.use_state(address + rings, self._layout.itemsize)
        self._measure_start: Step | None = None  # bound once the method has room for its sums

        self._blank = bytearray(size - rings)  # what the states of all runs start from
        states = np.frombuffer(self._blank, self._layout)
        states["epsilon"], states["preconditioned"] = self.epsilon, self.M is not None
        states["safe_range"] = 0 if self.is_scaled_into_range else 2.0**self.binding.safe_exponent
        if self.keeps_estimates:
            states["history"] = range(address, address + rings, 8 * HISTORY)

    def start(self, r: Array, **fields: Any) -> None:
        """Resets the states to these `fields`, and computes the first residual in `r`.

        A field has one value, or one for each column.
        """
        states = np.frombuffer(memory := self._blank.copy(), self._layout)
        for name, value in fields.items():
            states[name] = value
        if self.columns > 1:  # A column with a limit of 0 takes no part.
            states["status"][states["limit"] == 0] = Status.ITERATION_LIMIT
        self.initial_states = states if fields.get("residual") else None
        self.estimates: list[list[float]] = [[] for _ in range(self.columns)]
        self._host[self._ring_bytes :] = memory
        self._memory.upload(skipped=self._ring_bytes)
        self.sweeps.drop_deferred()
        if self.x_is_zero:
            self.backend.assign(r, self.b)
        else:
            self.A(self.x, r, -1, self.b)
        self._measure_start = self._measure_start or self.sweeps.reduction("Start", len(r))
        self._measure_start(self.b, r)

    def read(self) -> States:
        """Returns a copy of the states, once the work queued so far is done."""
        self._memory.download(size=self._read_bytes)
        found = self._host[self._ring_bytes : self._read_bytes]
        memory = np.empty(len(self._blank), np.uint8)
        memory.data[: len(found)] = found
        states = np.frombuffer(memory, self._layout)
        if self.keeps_estimates:
            self._note_estimates(states)
        return states

    def _note_estimates(self, states: States) -> None:
        rings = self._host[: self._ring_bytes].cast("d")
        for j, done in enumerate(states["iteration"].tolist()):
            own = self.estimates[j]
            kept = max(len(own) - 1, 0)  # gmres replaces its last estimate by the true residual
            assert done - kept <= HISTORY
            own[kept:] = [rings[j * HISTORY + i % HISTORY] for i in range(kept + 1, done + 1)]

    def peek(self) -> States | None:
        """Reads the states, so that idle work can be skipped, unless a graph is being recorded."""
        return None if self._recording else self.read()

    def poll(self) -> States:
        """Reads the states, and shows them to `watch`."""
        if self.system.has_callback:
            self.sweeps.conclude_deferred()
        states = self.read()
        if self.watch:
            self.watch(self, states)
        return states

    # Graphs.

    @property
    def has_costly_M(self) -> bool:
        """Whether M is more than a product with a matrix."""
        return not isinstance(self.system.M, SELLMatrix | None)

    def record(self, work: Callable[[], None], times: int = 1) -> Callable[[], None] | None:
        """Returns a replay of that many calls of `work`, or None if the solve can have no graph."""
        if self.binding.waits or self.ranks.size > 1 or self.system.has_callback:
            return None

        def repeated() -> None:
            for _ in range(times):
                work()

        self._recording = True
        try:
            return self.backend.record(repeated)
        finally:
            self._recording = False

    def as_graph(self, product: Apply) -> Step:
        """Binds `product(x, out)` as a graph of its own, between two copies, if it can be one."""
        source, image = self.empty(), self.empty()
        if not (replay := self.record(lambda: product(source, image))):
            return product
        copy = self.copier()

        def between_copies(x: Array, out: Array) -> None:
            copy(x, source)
            replay()
            copy(image, out)

        return between_copies

    def run_with_rescaling(self, run: Callable[[], States]) -> States:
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
