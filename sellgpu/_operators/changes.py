"""Records when operators' values change, for backward passes and for cached results.

A `LinearMap` whose values change calls `mark_changed(self)` first, and need do no more.

It may also have an attribute `reads`, with the other maps that its product multiplies by. If it has
none, any change anywhere is taken for one of its own: a needless error, but no wrong gradient.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from .._base.locks import Guard
from .expression import Leaf, Node, parts_first
from .interface import LinearMap
from .program import CompiledExpression
from .ranks import Ranks

T = TypeVar("T")

_guard = Guard()
_latest = 0  # counts the changes of all operators
_changed_at: weakref.WeakKeyDictionary[LinearMap, int] = weakref.WeakKeyDictionary()
_changed_by_graphs: weakref.WeakSet[LinearMap] = weakref.WeakSet()  # A replay is not seen.
listeners: list[Callable[[], None]] = []  # which are called after each change


def now() -> int:
    return _latest


def mark_changed(linear_map: LinearMap) -> None:
    """Says that its values, and so those of all operators made of it, are about to change."""
    global _latest
    with _guard.lock:
        _latest += 1
        _changed_at[linear_map] = _latest
        if linear_map.backend.capturing():
            _changed_by_graphs.add(linear_map)
        for listener in listeners:
            listener()


def has_changed(linear_map: LinearMap, since: int) -> bool:
    """Whether its values have changed since an earlier result of `now`."""
    return _latest != since and any(
        _changed_at.get(part, 0) > since or _parts_of(part) is None
        for part in parts_first(linear_map, lambda part: _parts_of(part) or ())
    )


def cached(
    linear_map: LinearMap, key: Hashable, compute: Callable[[], T], ranks: Ranks | None = None
) -> T:
    """Returns what `compute` gives, and keeps that until the map's values change.

    The result must have `nbytes`, and be ready for use on any stream. If `compute` sends
    messages, its `ranks` all call it or none does.
    """
    known = linear_map.derived.get(key)
    if known and known[0] == _latest and not (_changed_by_graphs or (ranks and ranks.size > 1)):
        return known[1]
    may_be_replayed = _changed_by_graphs and any(
        part in _changed_by_graphs for part in parts_first(linear_map, lambda p: _parts_of(p) or ())
    )
    is_stale = known is None or bool(may_be_replayed) or has_changed(linear_map, known[0])
    if (any(ranks.gather(is_stale)) if ranks else is_stale) or known is None:
        known = linear_map.derived[key] = now(), compute()
    return known[1]


def _parts_of(part: LinearMap | Node) -> Iterable[Any] | None:
    if isinstance(part, CompiledExpression):
        return [part.root]
    if isinstance(part, Node):
        return [part.linear_map] if isinstance(part, Leaf) else part.parts
    return getattr(part, "reads", None)
