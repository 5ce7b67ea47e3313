"""Runs another library's long calls in a thread, so that the caller hears Ctrl-C at once."""

from __future__ import annotations

import atexit
import ctypes
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

POLL_SECONDS = 0.1  # A signal that reaches another thread does not end a wait.
_busy: set[int] = set()  # the threads that are in a call
_thread_dict = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))


class OwnerThread(Generic[T]):
    """A thread that makes one object, runs calls on it in order, and frees it.

    SciPy frees SuperLU's memory only in the thread that allocated it. So the thread lives as long
    as its `OwnerThread`, and no one else may keep the object. An interrupted call runs to its end.
    """

    def __init__(self, make: Callable[[], T], free: Callable[[T], None] | None = None) -> None:
        owned: list[T] = []
        self._owned = owned
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        close = weakref.finalize(self, self._jobs.put, None)
        close.atexit = False
        try:
            arguments = self._jobs, owned, free
            threading.Thread(None, _serve, "sellgpu direct", arguments, daemon=True).start()
            self._run(lambda: owned.append(make()))
        except BaseException:
            close()  # now, since a traceback may keep `self` for long
            raise

    @property
    def value(self) -> T:
        """The object, for a brief call in the caller's own thread."""
        return self._owned[0]

    def call(self, function: Callable[[T], R]) -> R:
        owned = self._owned
        return self._run(lambda: function(owned[0]))

    def _run(self, job: Callable[[], R]) -> R:
        future: Future[R] = Future()
        self._jobs.put((job, future))
        while not future.done():
            wait([future], POLL_SECONDS)
        try:
            return future.result()
        finally:
            del future  # Its error would keep the callers' frames, and their factors, in a cycle.


def _serve(jobs: SimpleQueue[Any], owned: list[T], free: Callable[[T], None] | None) -> None:
    # A fork or an exit clears this thread's state from outside. SciPy's record of SuperLU's memory
    # is in it, and would then leave a TypeError pending in the main thread.
    state = ctypes.c_void_p(_thread_dict())
    ctypes.pythonapi.Py_IncRef(state)
    for job, future in iter(jobs.get, None):
        _busy.add(threading.get_ident())
        try:
            outcome = future.set_result, job()
        except BaseException as error:
            outcome = future.set_exception, error
        _busy.discard(threading.get_ident())
        outcome[0](outcome[1])
        del job, future, outcome  # which hold the matrix
    if free and owned:
        free(owned[0])
    owned.clear()
    ctypes.pythonapi.Py_DecRef(state)


@atexit.register
def _exit_before_libraries_unload() -> None:
    """Ends the process after Python's own clean-up, before BLAS unmaps what a call still uses."""
    if _busy and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc["_exit"], None)  # which is given the exit status
