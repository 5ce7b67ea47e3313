"""What every solver runs in: its vectors, its state on the device, and the loop that polls it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from .. import _primitives as primitives
from .._base.arrays import device_of
from .._base.indexing import ceil_div
from .._base.types import Array
from ._products import Apply, NativeProduct, common_order, product_with
from ._state import HISTORY, State, Status, Struct, info, layout, status_of
from ._sweeps import Step, Sweeps, shifted
from ._system import System, stopping_rule
from ._units import Probe, Units, exponent_of, gain, safe_exponent, scaled

# Seconds of work queued between two polls: enough to repay one, and so few that Ctrl-C is heard.
SHORTEST_WAIT, LONGEST_WAIT = 1e-3, 0.1

Watch: TypeAlias = Callable[[State], None]


class Solve:
    """One call of a solver. Use it within `Solve.of`.

    `A`, `M`, `b` and `x` are those of the system in `units`, and so is every norm in a state.
    They are in the order that `A` is stored in, if `M` can follow.
    """

    def __init__(self, system: System, with_adjoint: bool) -> None:
        self.system, self.backend, self.ranks = system, system.backend, system.ranks
        self.sweeps = Sweeps(self.backend, self.ranks, system.dtype)
        self.watch: Watch | None = None  # is called at each poll; with a callback, each iteration
        self.units, self._has_chosen_units = Units(), False
        self.b_has_image = False  # whether `choose_units` found a product with b that is not 0
        self._history: Array | None = None
        self._recording = False
        rows, columns = system.shape
        self._order = order = common_order(system, with_adjoint)
        self.A = product_with("A", system, self.sweeps, order)
        self.M = None if system.M is None else product_with("M", system, self.sweeps, order)
        self.adjoint = product_with("A", system, self.sweeps, order, True) if with_adjoint else None
        self.b = self._in_order(system.vector("b", system.given_b, rows))
        self.x = self.zeros(columns)
        self.x_is_zero = system.x0 is None
        if system.x0 is not None and not isinstance(system.x0, str):
            self.backend.assign(self.x, self._in_order(system.vector("x0", system.x0, columns)))

    @classmethod
    @contextmanager
    def of(cls, system: System, with_adjoint: bool = False) -> Iterator[Solve]:
        with system.backend.activate():
            with system.ranks.all_or_none():
                solve = cls(system, with_adjoint)
            if isinstance(system.x0, str):
                system.backend.assign(solve.x, solve.preconditioned(solve.b, solve.empty()))
            elif system.x0 is not None and not system.is_native(system.A):
                # As in SciPy, a start of zeros costs the user's operator no product.
                solve.x_is_zero = solve.sweeps.norm(solve.x).fraction == 0
            try:
                yield solve
            finally:
                solve.watch = None  # it refers to the solve, and a cycle would keep its memory

    # Vectors and steps.

    def empty(self, length: int | None = None) -> Array:
        return self.backend.xp.empty(len(self.x) if length is None else length, self.system.dtype)

    def zeros(self, length: int | None = None) -> Array:
        return self.backend.xp.zeros(len(self.x) if length is None else length, self.system.dtype)

    def _in_order(self, given: Array) -> Array:
        return primitives.gather(self.backend, given, self._order.rows) if self._order else given

    def preconditioned(self, r: Array, z: Array) -> Array:
        """Returns `z` filled with `M @ r`, or `r` itself if there is no M."""
        if self.M is None:
            return r
        self.M(r, z)
        return z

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

        if isinstance(product, NativeProduct) and self.ranks.size == 1:
            return product.fused(name, self.sweeps, apart)
        return apart

    # Units.

    def in_safe_units(self, run: Callable[[], State]) -> State:
        """Runs a solver on the system as it is given or, if that is out of range, on a scaled one.

        The solver finds out in its first iteration, so a system in range pays nothing for this.
        """
        state = run()
        if status_of(state) == Status.OUT_OF_RANGE:
            self.choose_units()
            state = run()
        if self.units.x and status_of(state) == Status.CONVERGED:
            before, after = self.sweeps.norm(self.x), self.sweeps.norm(self._unscaled_x())
            if before.is_regular and not after.is_regular:  # x cannot be represented
                state["status"] = Status.NOT_FINITE
        return state

    def choose_units(self, may_drop_x0: bool = False) -> None:
        """Measures b and what the operators do to it, and scales all if any is out of range.

        With `may_drop_x0`, a start so far off that b is lost in its residual is replaced by zero.
        """
        self._has_chosen_units = True
        sweeps, dtype, settings = self.sweeps, self.system.dtype, self.system.settings
        safe = safe_exponent(dtype)
        b = v = Probe.of(self.b, sweeps)
        of_b, of_A, of_M = b.norm.exponent if b.norm.is_regular else None, None, None
        if of_b is not None:
            if self.M:
                of_M = gain(b, Mb := b.times(self.M, self.empty(), sweeps))
                v = b if of_M is None else Mb
            of_A = gain(v, v.times(self.adjoint or self.A, self.empty(), sweeps))
            self.b_has_image = of_A is not None
        if not self.x_is_zero and (x := Probe.of(self.x, sweeps)).norm.is_regular:
            Ax = x.times(self.A, self.empty(len(self.b)), sweeps)
            of_A = gain(x, Ax) if of_A is None else of_A
            if Ax.norm.is_regular:
                of_b = Ax.norm.exponent if of_b is None else of_b
                excess = Ax.norm.exponent - of_b
                if may_drop_x0 and excess > np.finfo(dtype).nmant + 1:
                    self.reset_x(None)
                elif excess > safe:
                    of_b += excess // 2  # the squares of b and of the residual must both fit
        # A shift or a damping is a part of the matrix.
        parts = of_A, exponent_of(settings.get("shift", 0)), exponent_of(settings.get("damp", 0))
        of_A = max((part for part in parts if part is not None), default=0)
        units = Units(of_b or 0, of_A, of_M or 0)
        if max(map(abs, units)) > safe:
            self._scale(units)

    def _scale(self, units: Units) -> None:
        sweeps, self.units = self.sweeps, units
        self.b = sweeps.shift(self.b, -units.b)
        sweeps.shift(self.x, -units.x, self.x)
        self.A = scaled(self.A, units.A, sweeps, self.x)
        self.M = self.M and scaled(self.M, units.M, sweeps, self.x)
        self.adjoint = self.adjoint and scaled(self.adjoint, units.A, sweeps, self.b)

    def like_b(self, number: float) -> float:
        """Converts a number from the units of the user's b to those of this solve."""
        return shifted(number, -self.units.b)

    def like_A(self, number: float) -> float:
        """Converts a number from the units of the user's A to those of this solve."""
        return shifted(number, -self.units.A)

    def _unscaled_x(self) -> Array:
        return self.sweeps.shift(self.x, self.units.x) if self.units.x else self.x

    def round_x(self) -> None:
        """Takes from x what would overflow or underflow in the user's units."""
        if self.units.x:
            self.sweeps.shift(self._unscaled_x(), -self.units.x, self.x)

    def reset_x(self, x: Array | None) -> None:
        """Goes back to `x`; None stands for zeros."""
        self.backend.assign(self.x, self.zeros(1) if x is None else x)
        self.x_is_zero = x is None

    def solution(self) -> Array:
        """Returns x in the user's units and order, as the kind of array that `b` was."""
        x = self._unscaled_x()
        if self._order:
            x = primitives.gather(self.backend, x, self._order.places)
        return self.system.moved(x, device_of(self.system.given_b))

    # The state.

    def start(
        self, struct: Struct, *, r: Array | None = None, more_bytes: int = 0, **fields: Any
    ) -> Array:
        """Sets up a state with these `fields`, and returns the first residual, in `r` if given."""
        dtype = self.system.dtype
        self._layout = layout(struct, self.sweeps.sum_type)
        memory = np.zeros(self._layout.itemsize + more_bytes, np.uint8)
        state = np.frombuffer(memory, self._layout, 1)[0]
        state["epsilon"], state["preconditioned"] = np.finfo(dtype).eps, self.M is not None
        state["safe_range"] = 0 if self._has_chosen_units else 2.0 ** safe_exponent(dtype)
        state["history"] = 0 if self._history is None else self.backend.address(self._history)
        for name, value in fields.items():
            state[name] = value
        self._state = self.backend.asarray(memory)[: self._layout.itemsize]
        self.sweeps.use_state(self.backend.address(self._state))
        r = self.empty(len(self.b)) if r is None else r
        if self.x_is_zero:
            self.backend.assign(r, self.b)
        else:
            self.A(self.x, r, -1, self.b)
            if shift := fields.get("shift"):
                self.sweeps.step("LinearSum", len(r), 1, shift)(r, self.x, r)
        self.sweeps.reduction("Start", len(r))(self.b, r)
        return r

    def read(self) -> State:
        """Returns a copy of the state, once the work queued so far is done."""
        return np.frombuffer(self.backend.to_host(self._state).copy(), self._layout)[0]

    def peek(self) -> State | None:
        """Reads the state, so that idle work can be skipped, unless a graph is being recorded."""
        return None if self._recording else self.read()

    def keep_history(self) -> None:
        """Makes the states that start from now on record their residuals."""
        self._history = self.backend.xp.empty(HISTORY, np.float64)

    def history(self, first: int, last: int) -> Array:
        """Returns the residuals after iterations `first` to `last`, which must be recent."""
        if last < first:
            return np.empty(0)
        return self.backend.to_host(self._history)[np.arange(first, last + 1) % HISTORY]

    # The loop.

    def iterate(self, iteration: Callable[[], None], per_graph: int = 8, length: int = 1) -> State:
        """Calls `iteration`, which advances by up to `length` iterations, until the status is set.

        A graph replays `per_graph` calls; 0 forbids one.
        """
        state, replay = self._poll(), None
        if status_of(state) == Status.RUNNING and per_graph and self.system.can_be_recorded:
            replay = self._record(iteration, per_graph)
        calls, most = 1, max(1, HISTORY // (2 * max(per_graph, 1) * length))
        while status_of(state) == Status.RUNNING:
            start = time.perf_counter()
            for _ in range(calls):
                (replay or iteration)()
            state = self._poll()
            if replay:
                per_second = calls / (time.perf_counter() - start)
                done, per_call = int(state["iteration"]), per_graph * length
                # Products go on after the stop, so queue only a fraction of the work so far.
                wanted = max(done // per_call // 8, per_second * SHORTEST_WAIT)
                left = ceil_div(int(state["limit"]) * length - done, per_call)
                calls = max(1, int(min(wanted, left, per_second * LONGEST_WAIT, most)))
        if status_of(state) != Status.OUT_OF_RANGE:
            self.x_is_zero = False
            if state["b_norm"] == 0 and state["residual"] != 0:
                self.reset_x(None)
        return state

    def _record(self, iteration: Callable[[], None], calls: int) -> Callable[[], None] | None:
        def work() -> None:
            for _ in range(calls):
                iteration()

        self._recording = True
        try:
            return self.backend.record(work)
        finally:
            self._recording = False

    def _poll(self) -> State:
        if self.system.has_callback:
            self.sweeps.conclude_deferred()
        state = self.read()
        if self.watch:
            self.watch(state)
        return state

    def call_with_each_iterate(self, callback: Callable[[Array], object] | None) -> None:
        """Sets up SciPy's usual callback, which other ranks may have if this one has none."""
        seen = 0

        def watch(state: State) -> None:
            nonlocal seen
            if state["iteration"] > seen:
                seen = int(state["iteration"])
                with self.system.sharing_errors():
                    if callback is not None:
                        x = self.solution()
                        callback(self.backend.copy(x) if x is self.x else x)  # it may keep that

        self.watch = watch if self.system.has_callback else None


def solve_by_residual(
    name: str,
    run: Callable[[Solve, int, float, float], State],
    A: Any,
    b: Any,
    x0: Any,
    rtol: float,
    atol: float,
    maxiter: int | None,
    M: Any,
    callback: Callable[[Array], object] | None,
) -> tuple[Array, int]:
    """Runs a solver that SciPy stops by its residual's norm alone, and returns x and `info`."""
    system = System(name, A, b, x0, M, lambda: stopping_rule(rtol, atol, maxiter), callback)
    limit = system.iteration_limit(10)
    rtol, atol = system.settings["rtol"], system.settings["atol"]
    with Solve.of(system) as solve:
        solve.call_with_each_iterate(callback)
        state = solve.in_safe_units(lambda: run(solve, limit, rtol, solve.like_b(atol)))
        return solve.solution(), info(state)
