"""What every solver runs in: its vectors, its state on the device, and the loop that polls it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as primitives
from .._base.arrays import device_of
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.permutation import Order
from .._matrix import SELLMatrix
from ._products import Apply, NativeProduct, common_order, minus_identity, product_with
from ._state import HISTORY, States, Status, Struct, any_runs, layout, status_of
from ._sweeps import Step, Sweeps, shifted
from ._system import System
from ._units import Probe, Units, exponent_of, gain, safe_exponent, scaled

# Seconds of work queued between two polls: enough to repay one, and so few that Ctrl-C is heard.
SHORTEST_WAIT, LONGEST_WAIT = 1e-3, 0.1
# Iterations, if M is many kernels: recording those and running them past the stop would be dear.
FEW_PER_GRAPH = 2

Watch: TypeAlias = Callable[["Solve", States], None]


class Equations(NamedTuple):
    """`A x = b` with its preconditioner, as products on the back end's vectors."""

    A: Apply
    b: Array
    M: Apply | None
    adjoint: Apply | None  # only for least squares


class Solve:
    """A method's vectors and states for some equations. `Solve.of` makes it for a user's system.

    `A`, `M`, `b` and `x` are those of the equations in `units`, and so is every norm in a state.
    They are in the `order` that `A` is stored in, if `M` can follow. With several right-hand sides,
    each vector is a flat block of `columns`, row by row. They advance together, and stop singly.
    """

    def __init__(
        self,
        system: System,
        sweeps: Sweeps,
        order: Order | None,
        equations: Equations,
        to_user: Callable[[Array], Array],
    ) -> None:
        """`to_user` turns a solution of the `equations` into one of the `system`."""
        self.system, self.backend, self.ranks = system, system.backend, system.ranks
        self.columns = k = system.columns
        self.sweeps, self.order, self._to_user = sweeps, order, to_user
        self.A, self.b, self.M, self.adjoint = equations
        self.x, self.x_is_zero = self.zeros(system.shape[1] * k), True
        self.watch: Watch | None = None  # is called at each poll; with a callback, each iteration
        self.gives_up: Callable[[States], bool] | None = None  # is asked after `watch`
        self.column_units, self.checks_range = [Units()] * k, True
        self.norm_factors = np.ones(k)  # from its residuals to those of the solve that it corrects
        self.b_has_image = [False] * k  # whether `choose_units` found a product with b other than 0
        self.active = np.ones(k, bool)  # the columns that a run may change
        self._history: Array | None = None
        self._recording = False

    @classmethod
    @contextmanager
    def of(cls, system: System, with_adjoint: bool = False) -> Iterator[Solve]:
        with system.backend.activate():
            with system.ranks.all_or_none():
                solve = cls._placed(system, with_adjoint)
            if isinstance(system.x0, str):
                system.backend.assign(solve.x, solve.preconditioned(solve.b, solve.empty()))
            elif system.x0 is not None and not system.is_native(system.A):
                # As in SciPy, a start of zeros costs the user's operator no product.
                solve.x_is_zero = not any(norm.fraction for norm in solve.sweeps.norms(solve.x))
            yield solve

    @classmethod
    def _placed(cls, system: System, with_adjoint: bool) -> Solve:
        backend, k, (rows, unknowns) = system.backend, system.columns, system.shape
        sweeps, order = (
            Sweeps(backend, system.ranks, system.dtype, k),
            common_order(system, with_adjoint),
        )

        def to_user(x: Array) -> Array:
            x = primitives.gather(backend, x, order.places) if order else x
            return x if k == 1 else x.reshape(-1, k)

        A = product_with("A", system, sweeps, order)
        if shift := system.settings.get("shift"):
            A = minus_identity(A, shift, sweeps)
        M = None if system.M is None else product_with("M", system, sweeps, order)
        adjoint = product_with("A", system, sweeps, order, True) if with_adjoint else None
        solve = cls(
            system,
            sweeps,
            order,
            Equations(A, system.vector("b", system.b, rows, k), M, adjoint),
            to_user,
        )
        solve.b, solve.x_is_zero = solve.in_order(solve.b), system.x0 is None
        if system.x0 is not None and not isinstance(system.x0, str):
            backend.assign(solve.x, solve.in_order(system.vector("x0", system.x0, unknowns, k)))
        return solve

    # Vectors and steps.

    def empty(self, length: int | None = None) -> Array:
        if self.columns > 1:  # a user's operator is also given the columns that nothing has written
            return self.zeros(length)
        return self.backend.xp.empty(len(self.x) if length is None else length, self.system.dtype)

    def zeros(self, length: int | None = None) -> Array:
        return self.backend.xp.zeros(len(self.x) if length is None else length, self.system.dtype)

    def in_order(self, given: Array) -> Array:
        """Takes a vector from the user's order into the solve's."""
        return primitives.gather(self.backend, given, self.order.rows) if self.order else given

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

    @property
    def units(self) -> Units:
        """Those of a solve with one right-hand side."""
        (units,) = self.column_units
        return units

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

    def choose_units(self, may_drop_x0: bool = False) -> None:
        """Measures b and what the operators do to it, and scales all if any is out of range.

        With `may_drop_x0`, a start so far off that b is lost in its residual is replaced by zero.
        """
        self.checks_range = False
        sweeps, dtype, settings = self.sweeps, self.system.dtype, self.system.settings
        safe = safe_exponent(dtype)
        b = v = Probe.of(self.b, sweeps)
        of_b, of_A, of_M = b.exponents, None, None
        if any(exponent is not None for exponent in of_b):
            if self.M:
                of_M = gain(b, Mb := b.times(self.M, self.empty(), sweeps))
                v = b if of_M is None else Mb
            of_A = gain(v, image := v.times(self.adjoint or self.A, self.empty(), sweeps))
            self.b_has_image = [norm.is_regular for norm in image.norms]
        x = None if self.x_is_zero else Probe.of(self.x, sweeps)
        if x and any(norm.is_regular for norm in x.norms):
            Ax = x.times(self.A, self.empty(len(self.b)), sweeps)
            of_A = gain(x, Ax) if of_A is None else of_A
            for j, (size, of_Ax) in enumerate(zip(b.exponents, Ax.exponents, strict=True)):
                if size is None or of_Ax is None:
                    of_b[j] = of_Ax if size is None else size
                elif may_drop_x0 and of_Ax - size > np.finfo(dtype).nmant + 1:
                    self.reset_x(None, np.arange(self.columns) == j)
                elif of_Ax - size > safe:
                    of_b[j] = size + (of_Ax - size) // 2  # b's square must fit, and the residual's
        parts = of_A, exponent_of(settings.get("damp", 0))  # A damping is a part of the matrix.
        of_A = max((part for part in parts if part is not None), default=0)
        units = [Units(size or 0, of_A, of_M or 0) for size in of_b]
        if max(abs(exponent) for column in units for exponent in column) > safe:
            self._scale(units)

    def _scale(self, units: list[Units]) -> None:
        sweeps, self.column_units, common = self.sweeps, units, units[0]
        self.b = sweeps.shift(self.b, [-column.b for column in units])
        sweeps.shift(self.x, [-column.x for column in units], self.x)
        self.A = scaled(self.A, common.A, sweeps, self.x)
        self.M = self.M and scaled(self.M, common.M, sweeps, self.x)
        self.adjoint = self.adjoint and scaled(self.adjoint, common.A, sweeps, self.b)

    def like_b(self, number: float) -> float:
        """Converts a number from the units of the user's b to those of this solve."""
        return shifted(number, -self.units.b)

    def like_A(self, number: float) -> float:
        """Converts a number from the units of the user's A to those of this solve."""
        return shifted(number, -self.units.A)

    def unscaled(self, x: Array) -> Array:
        """Returns a vector like x in the units of the equations as they were given. It may be x."""
        exponents = [units.x for units in self.column_units]
        return self.sweeps.shift(x, exponents) if any(exponents) else x

    def round_to_range(self, x: Array) -> None:
        """Takes from a vector like x what would overflow or underflow when it is unscaled."""
        if (unscaled := self.unscaled(x)) is not x:
            self.sweeps.shift(unscaled, [-units.x for units in self.column_units], x)

    def reset_x(self, x: Array | None, which: Array) -> None:
        """Goes back to `x` in the columns `which` are flagged; None stands for zeros."""
        if which.any():
            self.copy_columns(self.x, x, which)
            self.x_is_zero = x is None and (self.x_is_zero or which.all())

    def copy_columns(self, target: Array, source: Array | None, which: Array) -> None:
        k = self.columns
        for part in (
            [slice(None)] if which.all() else [slice(j, None, k) for j in which.nonzero()[0]]
        ):
            self.backend.assign(target[part], self.zeros(1) if source is None else source[part])

    def users_x(self, x: Array | None = None) -> Array:
        """Returns x in the user's units, order and shape, on the back end. It may be x itself."""
        return self._to_user(self.unscaled(self.x if x is None else x))

    def solution(self) -> Array:
        """Returns `users_x` as the kind of array that b was."""
        return self.system.moved(self.users_x(), device_of(self.system.given_b))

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
        states["status"][~self.active] = Status.ITERATION_LIMIT
        states["epsilon"], states["preconditioned"] = np.finfo(dtype).eps, self.M is not None
        states["safe_range"] = 2.0 ** safe_exponent(dtype) if self.checks_range else 0
        if self._history is not None:
            states["history"] = [backend.address(row) for row in self._history]
            self.estimates: list[list[float]] = [[] for _ in states]  # one for each iteration
        for name, value in fields.items():
            states[name] = value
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
        states, replay, most_unjudged = self._poll(), None, 1
        if per_graph > FEW_PER_GRAPH and not isinstance(self.system.M, SELLMatrix | None):
            per_graph, most_unjudged = FEW_PER_GRAPH, per_graph // FEW_PER_GRAPH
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
                calls = max(1, min(done // per_call // 8, most_unjudged))
            else:
                wanted = max(done // per_call // 8, per_second * SHORTEST_WAIT)
                left = ceil_div(int(states["limit"].max()) * length - done, per_call)
                calls = max(1, int(min(wanted, left, per_second * LONGEST_WAIT, most)))
        if status_of(states[0]) != Status.OUT_OF_RANGE:
            self.x_is_zero = False
            self.reset_x(None, (states["b_norm"] == 0) & (states["residual"] != 0))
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


def calling_back(system: System, callback: Callable[[Array], object] | None) -> Watch | None:
    """Returns the watch for SciPy's usual callback, which other ranks may have if this has none."""
    seen = 0

    def watch(solve: Solve, states: States) -> None:
        nonlocal seen
        before, seen = seen, int(states["iteration"][0])  # which starts anew with each run
        if seen > before:
            with system.sharing_errors():
                if callback is not None:
                    x = solve.solution()
                    callback(solve.backend.copy(x) if x is solve.x else x)  # it may keep that

    return watch if system.has_callback else None
