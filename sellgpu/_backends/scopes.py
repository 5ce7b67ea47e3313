"""Who owns scratch, and until when."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Hashable
from typing import Any

SECONDS_TO_END = 0.25  # CUDA reports a destroyed graph from a thread of its own, a little later


class Scope:
    """Work that runs in order, and can therefore share scratch: that of a stream or of a graph.

    Operators keep their scratch in dictionaries by the scope's key. When no work can use it any
    more, the scope closes and takes it out. This base class never closes: see streams.py.
    """

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self._caches: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._closed = False

    def store(self, cache: dict[Hashable, Any], entry: object) -> None:
        """Puts `entry` in `cache` for as long as this scope is open."""
        self._caches[id(cache)] = cache
        cache[self.key] = entry
        if self._closed:  # by another thread, just now
            cache.pop(self.key, None)

    def close(self) -> None:
        self._closed = True
        for reference in self._caches.valuerefs():
            if (cache := reference()) is not None:
                cache.pop(self.key, None)

    def hold(self, memory: object) -> None:
        """Keeps `memory` alive if the work will run again, as a graph's does."""

    def note_use(self) -> None:
        """To be called after queueing work that uses scratch."""

    def noting_use(self, launch: Callable[..., None]) -> Callable[..., None]:
        """`launch`, followed by `note_use` if this scope needs that."""
        return launch

    def has_ended(self) -> bool:
        """Whether its work is done, and no more is to be expected."""
        return False


class Graphs:
    """The captured graphs that depend on something."""

    def __init__(self) -> None:
        self._scopes: weakref.WeakSet[Scope] = weakref.WeakSet()

    def add(self, scope: Scope) -> None:
        self._scopes.add(scope)

    def may_run(self) -> bool:
        """Whether one of them is not yet known to be gone."""
        return not all(scope.has_ended() for scope in list(self._scopes))

    def refuse(self, message: str) -> None:
        """Raises a RuntimeError unless all are gone. One that was just deleted is waited for."""
        deadline = time.monotonic() + SECONDS_TO_END
        while self.may_run():
            if time.monotonic() > deadline:
                raise RuntimeError(message)
            time.sleep(0.001)


PERMANENT = Scope(0)  # of the CPU, and of a GPU's default stream
