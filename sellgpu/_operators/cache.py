"""The launches that an operator keeps, so that a product in a loop prepares nothing."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from functools import partial
from typing import Any

from .._base.locks import Guard
from .._base.types import DType
from .interface import Launch, LinearMap
from .workspace import Vectors, Workspace


class LaunchCache(dict[Hashable, Launch]):
    """Launches for one vector of one dtype, by `Backend.stream_key`. Look up only the current key.

    An entry is dropped when its scope closes, or when a matrix that it reads is reallocated.
    """

    def __init__(self, linear_map: LinearMap, dtype: DType) -> None:
        self._map, self._dtype = linear_map, dtype

    def __missing__(self, key: Hashable) -> Launch:
        backend = self._map.backend
        with backend.activate():
            scope, workspace = backend.scope(), Workspace(backend, self._dtype)
            launch = self._map.prepare(workspace)
        if workspace.nbytes:
            launch = scope.noting_use(launch)
        if workspace.has_intermediates:
            launch = _one_at_a_time(launch)
        entry: Any = partial(launch)  # which can own the workspace, and runs no Python code
        entry.workspace = workspace
        workspace.on_expiry = partial(_forget, weakref.ref(self), key)
        self._map.cached_workspaces.add(workspace)
        scope.hold(workspace)
        scope.store(self, entry)
        if workspace.has_expired:  # in another thread, just now
            self.pop(key, None)
        return entry


def _forget(reference: weakref.ref[LaunchCache], key: Hashable) -> None:
    if (cache := reference()) is not None:
        cache.pop(key, None)


def _one_at_a_time(launch: Launch) -> Launch:
    """Threads on one stream must not interleave kernels that pass results through scratch."""
    guard = Guard()

    def locked(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
        with guard.lock:
            launch(x, y, out, alpha, beta)

    return locked
