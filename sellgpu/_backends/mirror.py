"""Arrays that kernels and the host both use, such as those that go through MPI."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import _cpu
from .._base.types import Array, DType
from .protocol import Backend


class Mirror:
    """An array of a back end, and its twin in pinned host memory. Without a GPU they are one."""

    def __init__(self, backend: Backend, shape: tuple[int, ...], dtype: DType) -> None:
        self._backend = backend
        self.device: Array = backend.xp.zeros(shape, dtype)
        self.host: Array = self.device
        self._address = backend.address(self.device)
        if backend.device is not None:
            self.host, self.uploaded = _pinned(backend, shape, dtype)

    def download(self, stream: Any = None, size: int | None = None) -> None:
        """Copies all bytes, or the first `size`. It waits for `stream`, by default the current."""
        if self.host is not self.device:
            size = self.host.nbytes if size is None else size
            self._copy(_cpu.address(self.host), self._address, size, stream).synchronize()

    def upload(self, stream: Any = None, skipped: int = 0) -> None:
        """Does not wait: leave `host` alone until the stream has been waited for."""
        if self.host is not self.device:
            target, source = self._address + skipped, _cpu.address(self.host) + skipped
            self.uploaded.record(self._copy(target, source, self.host.nbytes - skipped, stream))

    def _copy(self, target: int, source: int, size: int, stream: Any) -> Any:
        """Returns the stream that it used."""
        cuda = self._backend.xp.cuda
        stream = stream or cuda.get_current_stream()
        if size:
            cuda.runtime.memcpyAsync(target, source, size, cuda.runtime.memcpyDefault, stream.ptr)
        return stream


class Mapped:
    """A few numbers in pinned host memory, which kernels write and read there, with no copies."""

    def __init__(self, backend: Backend, count: int, dtype: DType) -> None:
        self.host, self._written = np.empty(count, dtype), None
        if backend.device is not None:
            self.host, self._written = _pinned(backend, (count,), dtype)
        self.host.fill(0)
        self.address = _cpu.address(self.host)

    def mark_written(self) -> None:
        """Call this after queuing a kernel that writes to it."""
        if self._written:
            self._written.record()

    def wait(self) -> Array:
        """Returns the numbers, once they are written. Later kernels see what the host changes."""
        if self._written:
            self._written.synchronize()
        return self.host


def _pinned(backend: Backend, shape: tuple[int, ...], dtype: DType) -> tuple[Array, Any]:
    """Returns an array in pinned memory, and an event to record after the GPU's use of it."""
    size, cuda = math.prod(shape), backend.xp.cuda
    memory = cuda.alloc_pinned_memory(max(size, 1) * dtype.itemsize)
    array = np.frombuffer(memory, dtype, size).reshape(shape)
    event = cuda.Event(disable_timing=True)
    # The pool must not hand the memory on while the GPU still uses it.
    weakref.finalize(array, lambda memory: event.synchronize(), memory).atexit = False
    return array, event


class Relay:
    """Sends the array `sent` of a back end and fills its array `received`, beside other work."""

    def __init__(
        self,
        backend: Backend,
        bind: Callable[[Array, Array, Callable[[Array], int]], AbstractContextManager[object]],
        shapes: tuple[tuple[int, ...], tuple[int, ...]],
        dtype: DType,
        takes_device_buffers: bool,
    ) -> None:
        """`bind` takes both arrays and the function for their addresses, and returns the exchange.

        Unless that `takes_device_buffers`, a GPU's arrays travel through pinned host memory.
        """
        self._backend, self._mirrors = backend, None
        if backend.device is None or takes_device_buffers:
            self.sent, self.received = (backend.xp.zeros(shape, dtype) for shape in shapes)
            self._exchange = bind(self.sent, self.received, backend.address)
        else:
            self._mirrors = sent, received = [Mirror(backend, shape, dtype) for shape in shapes]
            self.sent, self.received = sent.device, received.device
            self._exchange = bind(sent.host, received.host, _cpu.address)

    def during(self, work: Callable[[], object]) -> None:
        """Earlier work on the stream may write `sent`, and later work may read `received`."""
        backend = self._backend
        if backend.device is None:
            with self._exchange:
                work()
            return

        # A GPU's work is only queued, so it goes first, and runs while the host is in the exchange.
        stream = backend.xp.cuda.get_current_stream()
        ready_to_send = stream.record()  # All that read the last `received` is over by then, too.
        work()
        if self._mirrors is None:
            ready_to_send.synchronize()  # since MPI knows no streams
            with self._exchange:
                return
        from .streams import side_stream

        (sent, received), side = self._mirrors, side_stream(backend.device)
        side.wait_event(ready_to_send)
        sent.download(side)  # so the last upload is over too
        with self._exchange:
            pass
        received.upload(side)
        stream.wait_event(received.uploaded)
