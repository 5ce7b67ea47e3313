"""What a back end provides: memory, launches, streams and graphs."""

from __future__ import annotations

import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import _cpu
from .._base.arrays import is_cupy
from .._base.types import Array, DType
from .limits import DeviceLimits
from .scopes import PERMANENT, Scope

# A kernel with its first arguments, as a function of the rest. It keeps to the stream that was
# current when it was bound. The arguments are checked against the kernel's parameters, in
# csrc/arguments.hpp; docs/architecture.md has the table.
BoundKernel: TypeAlias = Callable[..., None]


class Unavailable(RuntimeError):
    """A back end cannot run here. The message gives the cause and the cure."""


class Unsuited(Unavailable):
    """The CUDA module was built, but not for this GPU or driver."""


class Grain(NamedTuple):
    """How the items of a kernel written with `for_each` are shared out."""

    per_cpu_thread: int = 8192  # fewer are done before another thread has woken
    per_block: int = 64
    waves: float | None = None  # the most threads on a GPU, in those that it can run at once
    is_early: bool = False  # as `Geometry.early`, for a bound kernel that calls `wait_for_stream`


FINE = Grain()
# A thread that walks along a row of its own needs its lines to stay in L1, which others would fill.
ROW_WALKS = Grain(2048, 128, waves=0.5)


def instantiation(kernel: str, arguments: Sequence[object]) -> str:
    """A kernel's name in C++, from dtypes and integers."""
    return _spell(kernel, *arguments)


@cache
def _spell(kernel: str, *arguments: object) -> str:
    return f"{kernel}<{','.join(map(str, arguments)) or 'void'}>"


class Backend(ABC):
    """The defaults serve arrays in host memory; a GPU back end replaces them."""

    name: str
    limits: DeviceLimits
    threads: int
    device: int | None = None
    xp: Any = np
    gpu: tuple[Any, ...] | None = None  # see csrc/cpu/shortcut.hpp
    address: Callable[[Array], int] = staticmethod(_cpu.address)

    @abstractmethod
    def describe(self) -> str:
        """One line for `show_config`."""

    # Launches.

    @abstractmethod
    def bind_arrays(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> BoundKernel:
        """Binds a kernel written with `for_each`, whose first parameter is the number of its items.

        The caller keeps the arrays alive.
        """

    @abstractmethod
    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: Any
    ) -> BoundKernel:
        """A sweep over `elements` in all, with this grid if there is one."""

    def run(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> None:
        """Launches what `bind_arrays` binds."""
        self.bind_arrays(kernel, types, items, *arguments, grain=grain)()

    # Memory.

    def temporary(self, shape: tuple[int, ...], dtype: DType, order: str = "C") -> Array:
        """An array for one call. The pool hands it on only to later work on the same stream."""
        self.hold(array := self.xp.empty(shape, dtype, order))
        return array

    def zeros(self, count: int, dtype: DType) -> Array:
        """An array that is cleared once, and not at each replay of a graph being captured."""
        return self.xp.zeros(count, dtype)

    def hold(self, memory: object) -> None:  # noqa: B027
        """If a CUDA graph is being captured, keeps `memory` alive for as long as that graph."""

    def shares_memory_with(self, other: Backend) -> bool:
        return self.device == other.device

    def is_plain(self, array: Array) -> bool:
        """Whether a kernel can use `array` as it is."""
        return array.flags.c_contiguous and self.is_addressable(array)

    def is_addressable(self, array: Array) -> bool:
        """Whether a kernel that takes strides can use `array` as it is."""
        return (
            isinstance(array, self.xp.ndarray)
            and array.dtype.isnative
            and math.gcd(self.address(array), *array.strides) % array.itemsize == 0
        )

    def asarray(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """`array` as a plain one in this back end's memory."""
        if not self.is_plain(array):
            self.hold(array := self.copy_in(array))
        if dtype is not None and array.dtype != dtype:
            self.hold(array := self.copy(array, dtype))
        return array

    def copy(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """A plain copy of an addressable array."""
        result = self.xp.empty(array.shape, array.dtype if dtype is None else dtype)
        self.assign(result, array)
        return result

    def assign(self, target: Array, source: Array) -> None:
        """`target[...] = source`, for addressable arrays that do not overlap in part."""
        with np.errstate(all="ignore"):
            np.copyto(target, source, "unsafe")

    def accumulate(self, numbers: Array) -> None:
        """Replaces plain int64 numbers by their running sums."""
        np.add.accumulate(numbers, out=numbers)

    def copy_in(self, array: Array) -> Array:
        """A plain copy of any NumPy or CuPy array."""
        if is_cupy(array):
            with array.device:
                return array.get()
        return np.array(array, array.dtype.newbyteorder("="), order="C")

    def copy_out(self, array: Array, destination: Array) -> None:
        """Copies a plain array into any NumPy or CuPy array of its shape and dtype."""
        if is_cupy(destination):
            import cupy

            with destination.device:
                cupy.copyto(destination, cupy.asarray(array))
        else:
            np.copyto(destination, array)

    def to_host(self, array: Array) -> Array:
        return array

    def check_device(self, name: str, array: Array) -> None:  # noqa: B027
        """Raises if `array` is on a GPU that this back end does not serve."""

    # Streams and graphs.

    def activate(self) -> AbstractContextManager[object]:
        """Makes this back end's GPU the current one, which all other methods need."""
        return contextlib.nullcontext()

    def keeping_stream(self) -> AbstractContextManager[object]:
        """Runs a user's code, and then makes the stream that is current now current again."""
        return contextlib.nullcontext()

    def stream_key(self) -> Hashable:
        """Work with equal keys runs in order, and work with different keys may overlap."""
        return 0

    def scope(self) -> Scope:
        """Says how long memory for work with the current key must be kept."""
        return PERMANENT

    def synchronize(self) -> None:  # noqa: B027
        """Waits for the current stream."""

    def capturing(self) -> bool:
        """Whether the caller is capturing a CUDA graph, so that nothing may wait."""
        return False

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Finishes the work in its block before that ends, so that any stream may use the results.

        During a capture the work runs beside it, and must read nothing that is still being written.
        """
        yield
        self.synchronize()

    def record(self, work: Callable[[], None]) -> Callable[[], None] | None:
        """A replay of the launches of `work`, which do not run now; None if there are no graphs.

        `work` may only call bound kernels: anything else would run now, and not in the replay.
        """
        return None

    def seconds(self, work: Callable[[], None]) -> float:
        """The time of one call, measured briefly."""
        times = []
        for _ in range(4):
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return min(times)
