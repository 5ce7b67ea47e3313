"""What the `cuda` and `cupy` back ends share: CuPy's memory, streams and devices."""

from __future__ import annotations

import operator
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import cub, get_current_stream, runtime

from .. import _driver
from .._base.types import Array, DType
from .._kernels.signatures import signature
from . import staging
from .grid import Geometry, GridBackend
from .limits import DeviceLimits
from .protocol import FINE, BoundKernel, Grain, Unavailable, instantiation
from .scopes import PERMANENT, Scope
from .streams import RELAXED_CAPTURE, Scopes, side_stream, using

OLDEST_CAPABILITY = 75
LONGEST_SCAN = 1 << 30  # CuPy gives CUB a length of 32 bits


class GpuBackend(GridBackend):
    xp = cupy
    address = operator.attrgetter("data.ptr")
    device: int

    def __init__(self, device: int | None, threads: int) -> None:
        count = _count_devices()
        if device is not None and device >= count:
            raise ValueError(f"device must be one of {list(range(count))}, not {device}")
        self.device = runtime.getDevice() if device is None else device
        self.threads = threads
        self._card, self._capability, self.limits = _inspect(self.device)
        self._context, self._scopes = _open(self.device)
        self.gpu = (self.device, runtime.getDevice, get_current_stream, self._context.stream_key)

    def describe(self) -> str:
        return f"{self._card} (GPU {self.device}), CuPy {cupy.__version__}"

    @abstractmethod
    def load(self, name: str) -> int:
        """The driver's handle of a kernel. The GPU back ends differ in nothing else."""

    def bind(self, name: str, geometry: Geometry, *arguments: Any) -> BoundKernel:
        function = self.load(name)
        if geometry.shared_bytes:
            self._context.allow_shared_bytes(function, self.limits.most_shared_bytes)
        stream = get_current_stream().ptr
        return self._context.bind(name, signature(name), function, *geometry, stream, *arguments)

    def run(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> None:
        if items:
            name = instantiation(kernel, types)
            function = name, signature(name), self.load(name)
            blocks, stream = self._count_blocks(items, grain), get_current_stream().ptr
            self._context.run(*function, blocks, grain.per_block, stream, items, *arguments)

    def is_addressable(self, array: Array) -> bool:
        return super().is_addressable(array) and array.device.id == self.device

    def assign(self, target: Array, source: Array) -> None:
        is_alike = source.dtype == target.dtype and source.shape == target.shape
        if not (is_alike and source.flags.c_contiguous and target.flags.c_contiguous):
            super().assign(target, source)
        elif (size := source.nbytes) and (to := target.data.ptr) != (start := source.data.ptr):
            runtime.memcpyAsync(to, start, size, runtime.memcpyDefault, get_current_stream().ptr)

    def accumulate(self, numbers: Array) -> None:
        # Each piece starts with the last sum of the piece before it.
        for start in range(0, len(numbers) - 1, LONGEST_SCAN):
            cub.device_scan(numbers[start : start + LONGEST_SCAN + 1], cub.CUPY_CUB_CUMSUM)

    def copy_in(self, array: Array) -> Array:
        result = cupy.empty(array.shape, array.dtype.newbyteorder("="))
        if isinstance(array, np.ndarray):
            staging.upload(np.asarray(array, result.dtype, order="C"), result, self.threads)
        elif self.is_addressable(array):
            self.assign(result, array)
        elif array.device.id == self.device:
            cupy.copyto(result, array)
        else:
            with array.device:
                array = cupy.ascontiguousarray(array)
                get_current_stream().synchronize()
            cupy.copyto(result, array)
            self.synchronize()  # the other GPU's pool knows nothing of this stream
        return result

    def copy_out(self, array: Array, destination: Array) -> None:
        if self.is_addressable(destination):
            self.assign(destination, array)
        elif not isinstance(destination, np.ndarray):
            cupy.copyto(destination, array)
        elif destination.flags.c_contiguous:
            staging.download(array, destination, self.threads)
        else:
            np.copyto(destination, self.to_host(array))

    def to_host(self, array: Array) -> Array:
        result = np.empty(array.shape, array.dtype)
        staging.download(self.asarray(array), result, self.threads)
        return result

    def check_device(self, name: str, array: Array) -> None:
        if isinstance(array, cupy.ndarray) and array.device.id != self.device:
            raise ValueError(
                f"{name} is on GPU {array.device.id}, but the matrix is on GPU {self.device}"
            )

    def zeros(self, count: int, dtype: DType) -> Array:
        if not self.capturing():
            return cupy.zeros(count, dtype)
        with self.at_once():
            return cupy.zeros(count, dtype)

    def hold(self, memory: object) -> None:
        self.scope().hold(memory)

    def activate(self) -> AbstractContextManager[object]:
        self._scopes.sweep_now_and_then()
        if get_current_stream(self.device).ptr:
            return self._activate_for_stream()
        return cupy.cuda.Device(self.device)

    @contextmanager
    def _activate_for_stream(self) -> Iterator[None]:
        with cupy.cuda.Device(self.device):
            # Scratch must be allocated even during a capture that forbids it by default.
            mode = _driver.exchange_capture_mode(RELAXED_CAPTURE)
            try:
                scope = self.scope()
                self._scopes.free_dead_arenas(scope)
                try:
                    yield
                    self._scopes.free_dead_arenas(scope)
                finally:
                    scope.note_use()
            finally:
                _driver.exchange_capture_mode(mode)

    def keeping_stream(self) -> AbstractContextManager[object]:
        return using(get_current_stream())

    def stream_key(self) -> Hashable:
        handle = get_current_stream().ptr
        return handle and self._context.stream_key(handle)

    def scope(self) -> Scope:
        stream = get_current_stream()
        return self._scopes.of(stream) if stream.ptr else PERMANENT

    def synchronize(self) -> None:
        get_current_stream().synchronize()

    def capturing(self) -> bool:
        return isinstance(self.stream_key(), tuple)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        with using(side_stream(self.device) if self.capturing() else get_current_stream()):
            yield
            self.synchronize()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        return self._context.record(work, get_current_stream().ptr)

    def seconds(self, work: Callable[[], None]) -> float:
        """Replays from a graph, so that Python's own time does not hide a small kernel's."""
        calls, times = 10, []

        def repeated() -> None:
            for _ in range(calls):
                work()

        stream, replay = get_current_stream(), self.record(repeated)
        work()
        for _ in range(3):
            start = stream.record()
            replay()
            stop = stream.record()
            stop.synchronize()
            times.append(cupy.cuda.get_elapsed_time(start, stop) / 1e3)
        return min(times) / calls


_opened: dict[int, tuple[_driver.Context, Scopes]] = {}


def _open(device: int) -> tuple[_driver.Context, Scopes]:
    """All back ends on one GPU must share these, even if threads open them at once."""
    if device not in _opened:
        context = _driver.Context(device)
        _opened.setdefault(device, (context, Scopes(context)))
    return _opened[device]


@cache
def _first_process() -> int:
    return os.getpid()


def _count_devices() -> int:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise Unavailable(
            f"CUDA finds no GPU ({error}); check the driver with nvidia-smi, and that CuPy was "
            "built for its CUDA version"
        ) from error
    if _first_process() != os.getpid():
        raise Unavailable("CUDA does not work after a fork; start processes with 'spawn'")
    return count


@cache
def _inspect(device: int) -> tuple[str, int, DeviceLimits]:
    """Returns a GPU's name, its compute capability in tenths, and its limits."""
    properties = runtime.getDeviceProperties(device)
    card = properties["name"].decode()
    if (capability := 10 * properties["major"] + properties["minor"]) < OLDEST_CAPABILITY:
        raise Unavailable(f"the {card} is older than compute capability 7.5; use backend='cpu'")
    return (
        card,
        capability,
        DeviceLimits(
            multiprocessors=properties["multiProcessorCount"],
            threads_per_multiprocessor=properties["maxThreadsPerMultiProcessor"],
            blocks_per_multiprocessor=properties["maxBlocksPerMultiProcessor"],
            registers_per_multiprocessor=properties["regsPerMultiprocessor"],
            # Shared memory is carved out of L1, whose size CUDA does not report.
            l1_bytes=properties["sharedMemPerMultiprocessor"],
            l2_bytes=properties["l2CacheSize"],
        ),
    )
