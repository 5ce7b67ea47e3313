"""The scopes of a GPU's streams and graphs.

CUDA gives a destroyed stream's handle to the next stream, while the old one's work may still run,
and CuPy's pool goes by handles. So scratch goes by a key that is never reused, and is given back
only when its work is known to be done.

The pool also keeps each stream's freed blocks in an arena of their own, which outlives the stream.
The arenas of the streams that have served sellgpu are emptied once those streams are gone.
"""

from __future__ import annotations

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import cupy

from .. import _driver
from .._base.locks import Guard
from .scopes import Scope

PER_THREAD_STREAM = 2  # CUDA's handle for what is another stream in each thread
RELAXED_CAPTURE = 2  # the mode in which a thread may allocate and wait while a capture is going on
SECONDS_BETWEEN_SWEEPS = 0.01
REMEMBERED = 256  # closed scopes


@contextmanager
def using(stream: Any) -> Iterator[None]:
    """Unlike `with stream:`, this also brings back a stream that was set by `stream.use()`."""
    callers = cupy.cuda.get_current_stream()
    try:
        stream.use()
        yield
    finally:
        callers.use()


@cache
def side_stream(device: int) -> Any:
    """For small copies that must not queue behind the current stream's work."""
    return cupy.cuda.Stream(non_blocking=True)


class Handle(NamedTuple):
    """A stream's handle, in CUDA's stream protocol."""

    stream: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream


class StreamScope(Scope):
    """A scope whose memory comes from the pool's arena for that stream."""

    def __init__(self, key: Hashable, stream: Any) -> None:
        super().__init__(key)
        self.handle: int = stream.ptr
        self.visit = (key, threading.get_native_id())


class OwnedStream(StreamScope):
    """A stream that a CuPy object owns. Holding that keeps the handle from being reused."""

    def __init__(self, key: Hashable, stream: Any) -> None:
        super().__init__(key, stream)
        self._stream = stream
        self._unshared = object()

    def has_ended(self) -> bool:
        abandoned = sys.getrefcount(self._stream) <= sys.getrefcount(self._unshared)
        return abandoned and self._stream.done


class ForeignStream(StreamScope):
    """A stream that may be destroyed at any time. An event after each use outlives it."""

    def __init__(self, key: Hashable, stream: Any) -> None:
        super().__init__(key, stream)
        self.arena = (stream.ptr, stream.ptr == PER_THREAD_STREAM and threading.get_ident())
        self.last_use = cupy.cuda.Event(disable_timing=True)
        self.is_recent = True

    def note_use(self) -> None:
        self.last_use.record()

    def noting_use(self, launch: Callable[..., None]) -> Callable[..., None]:
        # The stream is named, since a product of tensors does not make it the current one of CuPy.
        record, event, stream = cupy.cuda.runtime.eventRecord, self.last_use, self.handle

        def launch_and_note(*arguments: Any) -> None:
            try:
                launch(*arguments)
            finally:
                record(event.ptr, stream)

        return launch_and_note

    def has_ended(self) -> bool:
        return not self.is_recent and self.last_use.done


class CapturedGraph(StreamScope):
    """A graph can be launched on any stream, so it shares scratch with none."""

    def __init__(self, key: Hashable, stream: Any, is_gone: Callable[[], bool]) -> None:
        super().__init__(key, stream)
        self._is_gone = is_gone
        self._memory: list[object] = []

    def hold(self, memory: object) -> None:
        self._memory.append(memory)

    def has_ended(self) -> bool:
        return self._is_gone()


class Scopes:
    """The open scopes of one GPU, other than that of its default stream."""

    def __init__(self, context: _driver.Context) -> None:
        self._context = context
        self._open: dict[Hashable, StreamScope] = {}
        self._guard = Guard()
        self._next_sweep = 0.0
        # Nothing says when a foreign stream is gone, so the latest few are kept. Each that comes
        # back to its thread after being closed makes room for one more. PyTorch hands the same
        # few streams to thread after thread, and those need none.
        self._foreign_room = 2
        self._closed_visits: deque[Hashable] = deque(maxlen=REMEMBERED)
        # A result may be freed long after its stream, so an arena is emptied again and again.
        self._dead_handles: deque[int] = deque(maxlen=REMEMBERED)
        self._has_new_dead = False

    def of(self, stream: Any) -> Scope:
        key = self._context.stream_key(stream.ptr)
        if scope := self._open.get(key):
            return scope
        with self._guard.lock:
            if key not in self._open:
                self._open[key] = self._new(key, stream)
            scope = self._open[key]
            self._sweep(sparing=scope)
            return scope

    def sweep_now_and_then(self) -> None:
        if self._open and time.monotonic() > self._next_sweep:
            with self._guard.lock:
                self._sweep()

    def free_dead_arenas(self, current: Scope) -> None:
        """Returns the cached blocks of streams that are gone to the driver.

        Freeing waits for the device, so it is put off while the current stream has work queued.
        """
        if not self._has_new_dead or isinstance(current, CapturedGraph):
            return
        pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
        if not isinstance(pool, cupy.cuda.MemoryPool) or not cupy.cuda.get_current_stream().done:
            return
        with self._guard.lock:
            self._has_new_dead = False
            # A graph goes on using the blocks that were freed while it was being captured.
            in_use = {scope.handle for scope in self._open.values()}
            for handle in set(self._dead_handles) - in_use - {PER_THREAD_STREAM}:
                pool.free_all_blocks(cupy.cuda.Stream.from_external(Handle(handle)))

    def _new(self, key: Hashable, stream: Any) -> StreamScope:
        if isinstance(key, tuple):
            return CapturedGraph(key, stream, self._context.watch_graph(stream.ptr))
        if _is_owner(stream):
            return OwnedStream(key, stream)
        scope = ForeignStream(key, stream)
        others = [other for other in self._open.values() if isinstance(other, ForeignStream)]
        self._foreign_room += scope.visit in self._closed_visits
        for age, other in enumerate(reversed(others), 1):
            other.is_recent = age < self._foreign_room
            if other.arena == scope.arena:  # so the pool will hand out what that one's work uses
                stream.wait_event(other.last_use)
        return scope

    def _sweep(self, sparing: Scope | None = None) -> None:
        """Closes the scopes that have ended."""
        self._next_sweep = time.monotonic() + SECONDS_BETWEEN_SWEEPS
        mode = _driver.exchange_capture_mode(RELAXED_CAPTURE)
        try:
            for key, scope in list(self._open.items()):
                if scope is not sparing and scope.has_ended():
                    scope.close()
                    self._open.pop(key, None)
                    self._closed_visits.append(scope.visit)
                    if not isinstance(scope, CapturedGraph):  # whose stream may well live on
                        self._dead_handles.append(scope.handle)
                    self._has_new_dead = True
        finally:
            _driver.exchange_capture_mode(mode)


def _is_owner(stream: Any) -> bool:
    """Whether the stream lives as long as this object, unlike one that is only wrapped."""
    is_wrapper = getattr(stream, "_foreign_stream_ref", None) is not None
    return type(stream) is cupy.cuda.Stream and stream.ptr > PER_THREAD_STREAM and not is_wrapper
