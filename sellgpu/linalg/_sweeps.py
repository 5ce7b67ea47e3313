"""The passes over vectors that one solve makes, with their sums added up over all ranks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend, Scratch
from .._backends.mirror import Mapped, Mirror
from .._base.types import Array, DType
from .._operators.ranks import Ranks
from .._steps.sweep import Stage, Sweeper

MOST_SUMS = 2  # of a step that `Sweeps.reduction` runs; their room also holds three real sums
CLASS_EXPONENT = 600  # SquaresByClass scales its outer classes by this power of two
LARGEST_SHIFT = 1000  # two to this power, and to its negative, are normal doubles

Step: TypeAlias = Callable[..., None]  # a step of `steps/step.cuh`, as a function of its vectors


class Norm(NamedTuple):
    """A 2-norm as `fraction * 2 ** exponent`, since it may be out of a float's range."""

    fraction: float
    exponent: int

    @classmethod
    def of_classes(cls, *squares: float) -> Norm:
        """Returns the norm that has the three sums of `SquaresByClass`."""
        small, medium, large = map(math.sqrt, squares)
        if large:
            norm, shift = math.hypot(large, shifted(medium, -CLASS_EXPONENT)), CLASS_EXPONENT
        elif medium:
            norm, shift = math.hypot(medium, shifted(small, -CLASS_EXPONENT)), 0
        else:
            norm, shift = small, -CLASS_EXPONENT
        fraction, exponent = math.frexp(norm)
        return cls(fraction, exponent + shift)

    @property
    def is_regular(self) -> bool:
        """Whether it is finite and not zero."""
        return 0 < self.fraction < math.inf

    def __float__(self) -> float:
        return shifted(self.fraction, self.exponent)


def norm_of_classes(small: float, medium: float, large: float) -> float:
    """Returns `Norm.of_classes` as a float."""
    return float(Norm.of_classes(small, medium, large)) if small or large else math.sqrt(medium)


def shifted(value: float, exponent: int) -> float:
    """`value * 2 ** exponent`, which is infinite if it overflows."""
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.copysign(math.inf, value)


class Sweeps:
    """The passes over vectors of one solve, and their norms. All ranks make the same calls.

    Its steps are bound to `state`, the address of the solver's state on the device.

    With several `columns`, a vector is a flat block of them, row by row, and each has a state.
    """

    def __init__(self, backend: Backend, ranks: Ranks, dtype: DType, columns: int = 1) -> None:
        self._backend, self._ranks, self._dtype, self.columns = backend, ranks, dtype, columns
        self.sum_type = np.result_type(dtype, np.float64)
        self.state: int | None = None
        self._stride = 0
        self._scratch = Scratch(backend)
        self._sweepers: dict[tuple[int, ...], Sweeper] = {}
        self._kept: dict[tuple[object, ...], Step] = {}
        self._unconcluded: list[Step] = []
        if ranks.size > 1:
            self._of_steps = Mapped(backend, 2 * MOST_SUMS * columns, self.sum_type)

    def use_state(self, address: int, bytes_per_column: int = 0) -> None:
        self.state, self._stride = address, bytes_per_column if self.columns > 1 else 0

    def reserve_sums(self, count: int) -> int:
        """Returns the address of room for `count` sums a column, which `add_up` makes totals."""
        if self._ranks.size == 1:
            return self._scratch.empty(count * self.columns, self.sum_type)
        self._sums = Mirror(self._backend, (count * self.columns,), self.sum_type)
        return self._backend.address(self._sums.device)

    def sweeper(
        self, length: int, sums: int = MOST_SUMS, jobs: int = 1, columns: int | None = None
    ) -> Sweeper:
        if (key := (length, sums, jobs, columns or self.columns)) not in self._sweepers:
            sizes: dict[str, Any] = {"sums": sums, "jobs": jobs, "columns": key[-1]}
            self._sweepers[key] = Sweeper(
                self._backend, self._scratch, self._dtype, length, **sizes
            )
        return self._sweepers[key]

    def bind(self, sweeper: Sweeper, name: str, *factors: complex, **options: Any) -> Step:
        """As `Sweeper.bind`, for arrays in place of addresses."""
        launch = sweeper.bind(name, self.state, *factors, state_stride=self._stride, **options)
        address = self._backend.address
        return lambda *vectors: launch(*map(address, vectors))

    def step(self, name: str, length: int, *factors: complex) -> Step:
        """Binds a step that sums nothing. One with `factors` treats all columns alike."""
        return self.bind(self.sweeper(length, columns=1 if factors else None), name, *factors)

    def kept_step(self, name: str, length: int, *factors: complex) -> Step:
        """As `step`, but bound only once. It must need no state, and its `factors` seldom vary."""
        if (key := (name, length, factors)) not in self._kept:
            self._kept[key] = self.step(name, length, *factors)
        return self._kept[key]

    def on_states(self, name: str) -> Step:
        """Binds a step that has no vectors, for one thread to do on each column's state."""
        return self.bind(self.sweeper(0, sums=0, jobs=self.columns, columns=1), name)

    def reduction(self, name: str, length: int, deferred: bool = False) -> Step:
        """Binds a step that sums, over all ranks.

        The sums of a `deferred` step travel in one message with those of the next reduction, and
        it concludes only then. That next reduction must not be deferred too.
        """
        return self._reduction(self.sweeper(length), name, deferred)

    def _reduction(self, sweeper: Sweeper, name: str, deferred: bool = False) -> Step:
        if self._ranks.size == 1:
            return self.bind(sweeper, name)
        at = self._of_steps.address
        at += MOST_SUMS * self.columns * self.sum_type.itemsize if deferred else 0
        leave = self.bind(sweeper, name, stage=Stage.LEAVE_SUMS, exchanged=at)
        conclude = self.bind(self.sweeper(0), name, stage=Stage.TAKE_TOTALS, exchanged=at)

        def step(*vectors: Array) -> None:
            leave(*vectors)
            self._of_steps.mark_written()
            self._unconcluded.append(conclude)
            if not deferred:
                self.conclude_deferred()

        return step

    def from_parts(self, name: str, parts: Array) -> Step:
        """Binds a `DotStep` whose terms a product has summed into `parts`."""
        # A solver's state is the same in either precision.
        sweeper = Sweeper(self._backend, self._scratch, parts.dtype, len(parts))
        ones = primitives.full(self._backend, len(parts), 1, parts.dtype)
        return partial(self._reduction(sweeper, name), ones, parts)

    def add_up(self, count: int) -> None:
        """Makes totals of the first sums in the room of `reserve_sums`."""
        if self._ranks.size > 1:
            self._sums.download()
            self._ranks.add_up(self._sums.host[: count * self.columns])
            self._sums.upload()

    def conclude_deferred(self) -> None:
        """Makes totals of the sums that reductions have left, and lets those conclude."""
        if self._unconcluded:
            self._ranks.add_up(self._of_steps.wait())
            while self._unconcluded:
                self._unconcluded.pop(0)()

    def drop_deferred(self) -> None:
        """Forgets the sums that the last run has left."""
        self._unconcluded.clear()

    def clear(self, *vectors: Array) -> None:
        for x in vectors:
            self.kept_step("Fill", len(x), 0)(x)

    def norm(self, x: Array) -> Norm:
        """Returns what `norms` does, if there is one column."""
        (norm,) = self.norms(x)
        return norm

    def norms(self, x: Array) -> list[Norm]:
        """Returns each column's 2-norm, with no overflow or underflow. It waits for the device."""
        return self.weighted_norms([(x, None)])

    def norm_table(
        self, vectors: Sequence[Array], weights: Sequence[Array | None] = (None,)
    ) -> Array:
        """Returns the norms of each vector under each of the row weights, after a single wait.

        The result has a row for each pair, vector by vector, and a column for each column.
        """
        norms = self.weighted_norms(list(itertools.product(vectors, weights)))
        return np.array(list(map(float, norms))).reshape(-1, self.columns)

    def weighted_norms(self, pairs: Sequence[tuple[Array, Array | None]]) -> list[Norm]:
        """Takes vectors with their row weights, and returns each one's columns' norms in turn."""
        sums = self._backend.xp.empty((len(pairs), 3 * self.columns), np.float64)
        for row, (x, w) in zip(sums, pairs, strict=True):
            x = x if w is None else self.scaled_rows(w, x)
            self._leave_sums(self.sweeper(len(x)), "SquaresByClass", row, x)
        return [Norm.of_classes(*classes) for classes in self._totals(sums).reshape(-1, 3).tolist()]

    def dot(self, x: Array, y: Array) -> complex:
        """Returns the sum of `conj(x) * y` over all columns. It waits for the device."""
        total = self._backend.xp.empty(1, self.sum_type)
        self._leave_sums(self.sweeper(len(x), columns=1), "Dot", total, x, y)
        return complex(self._totals(total)[0])

    def _leave_sums(self, sweeper: Sweeper, name: str, sums: Array, *vectors: Array) -> None:
        options = {"stage": Stage.LEAVE_SUMS, "exchanged": self._backend.address(sums)}
        self.bind(sweeper, name, **options)(*vectors)

    def _totals(self, sums: Array) -> Array:
        self._ranks.add_up(sums := self._backend.to_host(sums).reshape(-1))
        return sums

    def run(self, kernel: str, length: int, *arguments: Any) -> None:
        """Runs a kernel of `solvers/equilibration.cuh` that has an item for each element."""
        self._backend.run(kernel, (self._dtype,), length, *arguments, grain=primitives.LIGHT)

    def noise(self, length: int, seed: int) -> Array:
        """Returns a vector whose real numbers lie between -1 and 1, and differ among the ranks."""
        x, real = self._backend.xp.empty(length, self._dtype), np.finfo(self._dtype).dtype
        arguments = x.nbytes // real.itemsize, seed, self._ranks.rank << 40, x.view(real)
        self._backend.run("fill_with_noise", (real,), *arguments, grain=primitives.LIGHT)
        return x

    def bind_weights(self, weights: Array, divides: bool = False) -> Step:
        """Binds the product with `diag(weights)`, or its inverse. The caller keeps them alive.

        Like any product, it takes x, out and optionally alpha and y.
        """
        launch = self._backend.bind_arrays(
            "scale_rows", (self._dtype,), len(weights) * self.columns,
            self.columns, weights, int(divides), grain=primitives.LIGHT,
        )  # fmt: skip
        return lambda x, out, alpha=1, y=None: launch(x, float(alpha.real), y, out)

    def scaled_rows(self, weights: Array, x: Array) -> Array:
        """Returns `diag(weights) @ x`."""
        self.bind_weights(weights)(x, out := self._backend.xp.empty(len(x), self._dtype))
        return out

    def shift(self, x: Array, exponent: int | Sequence[int], out: Array | None = None) -> Array:
        """Returns `x * 2 ** exponent`, which is exact within the range of normal numbers.

        Each column may have an exponent of its own.
        """
        backend, exponents = (
            self._backend,
            exponent if isinstance(exponent, Sequence) else [exponent],
        )
        out = backend.xp.empty(len(x), self._dtype) if out is None else out
        parts = [max(-LARGEST_SHIFT, min(whole, LARGEST_SHIFT)) for whole in exponents]
        if len(set(parts)) == 1:
            self.step("Scale", len(x), 2.0 ** parts[0])(x, out)
        else:
            factors = backend.asarray(np.ldexp(1.0, parts))
            scale = self.sweeper(len(x)).bind(
                "ScaleColumns", backend.address(factors), state_stride=factors.itemsize
            )
            scale(backend.address(x), backend.address(out))
        rest = [whole - part for whole, part in zip(exponents, parts, strict=True)]
        return self.shift(out, rest, out) if any(rest) else out
