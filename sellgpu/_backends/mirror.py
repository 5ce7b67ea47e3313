"""Arrays that kernels and the host both use, such as those that go through MPI."""

from __future__ import annotations

import math
import weakref

import numpy as np

from .. import _cpu
from .._format import Array, DType
from .protocol import Backend


class Mirror:
    """An array of a back end, and its twin in pinned host memory. Without a GPU they are one.

    Use it on one stream only.
    """

    def __init__(self, backend: Backend, shape: tuple[int, ...], dtype: DType) -> None:
        self._backend = backend
        self.device: Array = backend.xp.zeros(shape, dtype)
        self.host: Array = self.device
        if backend.device is not None:
            size = math.prod(shape)
            pinned = backend.xp.cuda.alloc_pinned_memory(max(size, 1) * dtype.itemsize)
            self.host = np.frombuffer(pinned, dtype, size).reshape(shape)
            self._uploaded = event = backend.xp.cuda.Event(disable_timing=True)
            # The pool must not hand the memory on while a copy still reads it.
            weakref.finalize(self, lambda memory: event.synchronize(), pinned).atexit = False

    def download(self) -> None:
        """Waits for the current stream, even if there is nothing to copy."""
        if self.host is not self.device:
            self._copy(_cpu.address(self.host), self.device.data.ptr)
            self._backend.synchronize()

    def upload(self) -> None:
        """Does not wait: leave `host` alone until the stream has been waited for."""
        if self.host is not self.device:
            self._copy(self.device.data.ptr, _cpu.address(self.host))
            self._uploaded.record()

    def _copy(self, target: int, source: int) -> None:
        runtime = self._backend.xp.cuda.runtime
        if size := self.host.nbytes:
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self._backend.stream())
