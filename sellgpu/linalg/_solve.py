"""One Krylov method on some equations: its steps, and its state on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._base.types import Array
from .._matrix import SELLMatrix
from ._equations import Equations
from ._products import Apply, BoundOperator
from ._state import HISTORY, States, Status, Struct, layout, status_of
from ._sweeps import Step
from ._units import safe_exponent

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
    gives_up: Callable[[States], bool] | None = None  # It is asked after `watch`.
    keeps_estimates = False  # whether a run records its residuals, in `estimates`
    _recording = False

    # Steps.

    def step(self, name: str) -> Step:
        """Binds a step that sums nothing, for vectors like x."""
        return self.sweeps.step(name, len(self.x))

    def copier(self) -> Step:
        """Binds a copy from one vector like x to another. Unlike `assign`, a graph can have it."""
        return self.sweeps.step("Scale", len(self.x), 1)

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

    def allocate_states(self, struct: Struct, more_bytes: int = 0) -> None:
        """Makes room for the states, before any step is bound. `more_bytes` follow each."""
        self._layout = layout(struct, self.sweeps.sum_type, more_bytes)
        # The columns' rings of residuals come first, so that one copy brings all that a poll needs.
        self._ring_bytes = 8 * HISTORY * self.columns if self.keeps_estimates else 0
        size = self._ring_bytes + self.columns * self._layout.itemsize
        self._memory = self.backend.xp.empty(size, np.uint8)
        self._read_bytes = size - more_bytes
        address = self.backend.address(self._memory)
        self.sweeps.use_state(address + self._ring_bytes, self._layout.itemsize)

    def start(self, r: Array, **fields: Any) -> None:
        """Resets the states to these `fields`, and computes the first residual in `r`.

        A field has one value, or one for each column.
        """
        dtype, backend = self.system.dtype, self.backend
        memory = np.zeros(self.columns * self._layout.itemsize, np.uint8)
        states = np.frombuffer(memory, self._layout)
        states["epsilon"], states["preconditioned"] = np.finfo(dtype).eps, self.M is not None
        states["safe_range"] = 0 if self.has_safe_units else 2.0 ** safe_exponent(dtype)
        if self.keeps_estimates:
            first = backend.address(self._memory)
            states["history"] = range(first, first + self._ring_bytes, 8 * HISTORY)
            self.estimates: list[list[float]] = [[] for _ in range(self.columns)]
        for name, value in fields.items():
            states[name] = value
        if self.columns > 1:  # A column with a limit of 0 takes no part.
            states["status"][states["limit"] == 0] = Status.ITERATION_LIMIT
        backend.assign(self._memory[self._ring_bytes :], backend.asarray(memory))
        self.sweeps.drop_deferred()
        if self.x_is_zero:
            backend.assign(r, self.b)
        else:
            self.A(self.x, r, -1, self.b)
        self.sweeps.reduction("Start", len(r))(self.b, r)

    def read(self) -> States:
        """Returns a copy of the states, once the work queued so far is done."""
        found, rings = self.backend.to_host(self._memory[: self._read_bytes]), self._ring_bytes
        memory = np.empty(len(self._memory) - rings, np.uint8)
        memory[: len(found) - rings] = found[rings:]
        states = np.frombuffer(memory, self._layout)
        if self.keeps_estimates:
            self._note_estimates(states, found[:rings].view(np.float64).reshape(-1, HISTORY))
        return states

    def _note_estimates(self, states: States, rings: Array) -> None:
        for own, ring, done in zip(
            self.estimates, rings, states["iteration"].tolist(), strict=True
        ):
            kept = max(len(own) - 1, 0)  # gmres replaces its last estimate by the true residual
            assert done - kept <= HISTORY
            own[kept:] = ring.take(range(kept + 1, done + 1), mode="wrap").tolist()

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

    def repeated(self, work: Callable[[], None]) -> Callable[[], None]:
        """Returns a function that does `work`, from a graph once it is called a second time."""
        calls, replay = 0, work

        def run() -> None:
            nonlocal calls, replay
            if (calls := calls + 1) == 2:
                replay = self.record(work) or work
            replay()

        return run

    def replayed(self, product: Apply) -> Step:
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
