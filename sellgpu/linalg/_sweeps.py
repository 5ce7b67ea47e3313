"""The passes over vectors that one solve makes, with their sums added up over all ranks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend, Scratch
from .._backends.mirror import Mirror
from .._base.types import Array, DType
from .._operators.ranks import Ranks
from .._steps.sweep import Stage, Sweeper

MOST_SUMS = 2  # of a step that `Sweeps.reduction` runs; their room also holds three real sums
CLASS_EXPONENT = 600  # SquaresByClass scales its outer classes by this power of two
LARGEST_SHIFT = 1000  # two to this power, and to its negative, are normal doubles

Step: TypeAlias = Callable[..., None]  # takes the step's vectors


class Norm(NamedTuple):
    """A 2-norm as `fraction * 2 ** exponent`, since it may be out of a float's range."""

    fraction: float
    exponent: int

    @property
    def is_regular(self) -> bool:
        """Whether it is finite and not zero."""
        return 0 < self.fraction < math.inf

    def __float__(self) -> float:
        return shifted(self.fraction, self.exponent)


def shifted(value: float, exponent: int) -> float:
    """`value * 2 ** exponent`, which is infinite if it overflows."""
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.copysign(math.inf, value)


class Sweeps:
    """Binds steps to `state`, the address of a solver's state. All ranks make the same calls."""

    def __init__(self, backend: Backend, ranks: Ranks, dtype: DType) -> None:
        self._backend, self._ranks, self._dtype = backend, ranks, dtype
        self.sum_type = np.result_type(dtype, np.float64)
        self.state = 0
        self._scratch = Scratch(backend)
        self._sweepers: dict[tuple[int, int, int], Sweeper] = {}
        self._unconcluded: list[Step] = []
        if ranks.size > 1:
            self.reserve_sums(0)

    def use_state(self, address: int) -> None:
        self.state = address
        self._unconcluded.clear()

    def reserve_sums(self, count: int) -> int:
        """Returns the address of room for `count` sums, which `add_up` turns into totals."""
        if self._ranks.size == 1:
            return self._scratch.empty(count, self.sum_type)
        self._sums = Mirror(self._backend, (max(count, 2 * MOST_SUMS),), self.sum_type)
        return self._backend.address(self._sums.device)

    def sweeper(self, length: int, sums: int = MOST_SUMS, jobs: int = 1) -> Sweeper:
        if (key := (length, sums, jobs)) not in self._sweepers:
            self._sweepers[key] = Sweeper(
                self._backend, self._scratch, self._dtype, length, sums=sums, jobs=jobs
            )
        return self._sweepers[key]

    def bind(self, sweeper: Sweeper, name: str, *factors: complex, **options: Any) -> Step:
        """As `Sweeper.bind`, for arrays in place of addresses."""
        address, launch = self._backend.address, sweeper.bind(name, self.state, *factors, **options)
        return lambda *vectors: launch(*map(address, vectors))

    def step(self, name: str, length: int, *factors: complex) -> Step:
        """Binds a step that sums nothing."""
        return self.bind(self.sweeper(length), name, *factors)

    def reduction(self, name: str, length: int, deferred: bool = False) -> Step:
        """Binds a step that sums, over all ranks.

        The sums of a `deferred` step travel in one message with those of the next reduction, and
        it concludes only then. That next reduction must not be deferred too.
        """
        if self._ranks.size == 1:
            return self.step(name, length)
        at = self._backend.address(self._sums.device)
        at += MOST_SUMS * self.sum_type.itemsize if deferred else 0
        leave = self.bind(self.sweeper(length), name, stage=Stage.LEAVE_SUMS, exchanged=at)
        conclude = self.bind(self.sweeper(0), name, stage=Stage.TAKE_TOTALS, exchanged=at)

        def step(*vectors: Array) -> None:
            leave(*vectors)
            self._unconcluded.append(conclude)
            if not deferred:
                self.add_up()

        return step

    def from_parts(self, name: str, parts: Array) -> Step:
        """Binds a `DotStep` whose terms a product has summed into `parts`, on a single rank."""
        # A solver's state is the same in either precision.
        sweeper = Sweeper(self._backend, self._scratch, parts.dtype, len(parts))
        ones = primitives.full(self._backend, len(parts), 1, parts.dtype)
        return partial(self.bind(sweeper, name), ones, parts)

    def add_up(self, count: int = 2 * MOST_SUMS) -> None:
        """Makes totals of the first sums that steps have left, and lets those steps conclude."""
        if self._ranks.size > 1:
            self._sums.download()
            self._ranks.add_up(self._sums.host[:count])
            self._sums.upload()
            while self._unconcluded:
                self._unconcluded.pop(0)()

    def conclude_deferred(self) -> None:
        if self._unconcluded:
            self.add_up()

    def norm(self, x: Array) -> Norm:
        """Returns the 2-norm, with no overflow or underflow. It waits for the device."""
        backend, sums = self._backend, self._backend.xp.empty(3, np.float64)
        options = {"stage": Stage.LEAVE_SUMS, "exchanged": backend.address(sums)}
        self.bind(self.sweeper(len(x)), "SquaresByClass", **options)(x)
        self._ranks.add_up(sums := backend.to_host(sums))
        small, medium, large = map(math.sqrt, sums.tolist())
        if large:
            norm, shift = math.hypot(large, shifted(medium, -CLASS_EXPONENT)), CLASS_EXPONENT
        elif medium:
            norm, shift = math.hypot(medium, shifted(small, -CLASS_EXPONENT)), 0
        else:
            norm, shift = small, -CLASS_EXPONENT
        fraction, exponent = math.frexp(norm)
        return Norm(fraction, exponent + shift)

    def shift(self, x: Array, exponent: int, out: Array | None = None) -> Array:
        """Returns `x * 2 ** exponent`, which is exact within the range of normal numbers."""
        out = self._backend.xp.empty(len(x), self._dtype) if out is None else out
        part = max(-LARGEST_SHIFT, min(exponent, LARGEST_SHIFT))
        self.step("Scale", len(x), 2.0**part)(x, out)
        return out if part == exponent else self.shift(out, exponent - part, out)
