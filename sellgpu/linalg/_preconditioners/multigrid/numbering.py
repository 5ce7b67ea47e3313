"""A rank's numbers for the unknowns of a level, and the exchange of their values in the set-up.

A rank's own unknowns come first. Its *ghosts*, which are other ranks' unknowns that it refers to,
follow in any order. So kernels read a ghost as they read any unknown, and more ghosts can be added
with no renumbering. One process has no ghosts, and then nothing here launches or waits.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.indexing import running_starts
from ...._base.types import Array
from ...._operators.ranks import Ranks

# Neighbouring ranks merge their parts of a coarse level until each has about this many unknowns.
# The messages of a smaller part would take longer than its products.
LEAST_PART = 500
NO_GHOSTS = np.empty(0, np.int64)


class Numbering:
    """The indices that one rank knows, of a range that is spread over the ranks.

    All ranks must use their numberings together, in the same order.
    """

    def __init__(
        self, backend: Backend, ranks: Ranks, starts: Array, ghosts: Array = NO_GHOSTS
    ) -> None:
        """`starts` are each rank's first global index and then the total. `ghosts` are global."""
        self.backend, self.ranks, self.starts, self.ghosts = backend, ranks, starts, ghosts
        self.first, self.total = int(starts[ranks.rank]), int(starts[-1])
        self.own = int(starts[ranks.rank + 1]) - self.first
        self.known, self.is_whole = self.own + len(ghosts), ranks.size == 1

    @classmethod
    def of(cls, backend: Backend, ranks: Ranks, own: int) -> Numbering:
        return cls(backend, ranks, running_starts(ranks.gather(own)))

    # Other numberings.

    def with_ghosts(self, ghosts: Array) -> Numbering:
        """Replaces the ghosts. The new ones may repeat, and then each copy has its own messages."""
        return Numbering(self.backend, self.ranks, self.starts, ghosts)

    def including(self, indices: Array) -> tuple[Numbering, Array]:
        """Returns a numbering that also knows these global indices, and its numbers for them.

        Here and in `to_global`, the arrays are the host's, and -1 stands for no index.
        """
        local = np.where(indices < 0, -1, indices - self.first)
        is_ghost = (indices >= 0) & ((local < 0) | (local >= self.own))
        ghosts = np.concatenate([self.ghosts, np.setdiff1d(indices[is_ghost], self.ghosts)])
        order = np.argsort(ghosts)
        local[is_ghost] = self.own + order[np.searchsorted(ghosts[order], indices[is_ghost])]
        return self.with_ghosts(ghosts), local

    def to_global(self, local: Array) -> Array:
        indices = np.where(local < 0, -1, local.astype(np.int64) + self.first)
        indices[local >= self.own] = self.ghosts[local[local >= self.own] - self.own]
        return indices

    def nodes(self, size: int) -> Numbering:
        """Returns the numbering of the nodes, whose `size` unknowns must all be known."""
        return Numbering(self.backend, self.ranks, self.starts // size, self.ghosts[::size] // size)

    def unknowns(self, size: int) -> Numbering:
        """Undoes `nodes`."""
        return Numbering(self.backend, self.ranks, self.starts * size, _expanded(self.ghosts, size))

    def coarser(self, numbers: Array, count: int, size: int = 1) -> tuple[Numbering, Array]:
        """Numbers the nodes that were chosen for the next level, where each has `size` unknowns.

        `numbers` count the chosen ones before each own node, and end with their `count`. It returns
        their numbering, and the number in it of each known node that was chosen.
        """
        chosen = Numbering.of(self.backend, self.ranks, count)
        if self.is_whole:
            return chosen, numbers
        counts = self.backend.to_host(numbers)
        own = np.where(np.diff(counts), chosen.first + counts[:-1], -1)
        indices = np.concatenate([own, self.from_owners(own[self.asked])])
        starts = merge_small_parts(chosen.starts, max(LEAST_PART // size, 1))
        coarse, local = Numbering(self.backend, self.ranks, starts).including(indices)
        return coarse, self.backend.asarray(local)

    # Messages between the hosts.

    @cached_property
    def _wanted(self) -> dict[int, Array]:
        """The positions of each owner's ghosts."""
        owners = np.searchsorted(self.starts[1:], self.ghosts, "right")
        order = np.argsort(owners, kind="stable")
        ranks, firsts = np.unique(owners[order], return_index=True)
        return dict(zip(ranks.tolist(), np.split(order, firsts)[1:], strict=True))

    @cached_property
    def _requests(self) -> dict[int, Array]:
        return self.ranks.deliver({rank: self.ghosts[at] for rank, at in self._wanted.items()})

    @cached_property
    def asked(self) -> Array:
        """The own indices that are ghosts elsewhere, once for each copy, in the order of ranks."""
        return np.concatenate([NO_GHOSTS, *self._requests.values()]) - self.first

    def to_owners(self, values: Array) -> Array:
        """Takes a value for each ghost, and returns one for each of `asked`."""
        arrived = self.ranks.deliver({rank: values[at] for rank, at in self._wanted.items()})
        return np.concatenate([values[:0], *arrived.values()])

    def from_owners(self, values: Any) -> Any:
        """Takes a value for each of `asked`, and returns one for each ghost.

        A value may be a row of a NumPy array or of a CSR array.
        """
        bounds = itertools.pairwise(running_starts(list(map(len, self._requests.values()))))
        pieces = zip(self._requests, bounds, strict=True)
        arrived = self.ranks.deliver({rank: values[start:end] for rank, (start, end) in pieces})
        join = scipy.sparse.vstack if scipy.sparse.issparse(values) else np.concatenate
        order = np.concatenate([NO_GHOSTS, *self._wanted.values()])
        return join([values[:0], *arrived.values()])[np.argsort(order)]

    # Exchanges of the back end's arrays.

    def fetch(self, values: Array) -> Array:
        """Returns the ghosts' values, on the host."""
        return self.from_owners(take(self.backend, values, self.asked))

    def extended(self, values: Array) -> Array:
        """Returns the own values followed by the ghosts'."""
        return values if self.is_whole else append(self.backend, values, self.fetch(values))

    def update(self, values: Array) -> None:
        """Gives the ghosts their owners' values."""
        if not self.is_whole:
            self.backend.assign(values[self.own :], self.backend.asarray(self.fetch(values)))

    def update_indices(self, table: Array, width: int = 1) -> Numbering:
        """As `update`, for int32 rows that start with `width` indices of this numbering.

        It returns the numbering that knows those of the ghosts' rows too.
        """
        if self.is_whole:
            return self
        rows = take(self.backend, table, self.asked)
        wider, local = self.including(self.from_owners(self.to_global(rows[:, :width])))
        rows = np.hstack([local.astype(np.int32), self.from_owners(rows[:, width:])])
        self.backend.assign(table[self.own :], self.backend.asarray(rows))
        return wider

    def collect(self, values: Array, combine: np.ufunc) -> None:
        """Combines the ghosts' values into their owners'."""
        if not self.is_whole:
            arrived = self.to_owners(self.backend.to_host(values[self.own :]))
            rows, places = np.unique(self.asked, return_inverse=True)
            combine.at(combined := take(self.backend, values, rows), places, arrived)
            put(self.backend, values, rows, combined)

    @contextmanager
    def at_owners(self, indices: Array, table: Array) -> Iterator[tuple[Array, Array]]:
        """Lends each row of `table` to the owner of its index, and takes it back with any changes.

        It yields both arrays, followed by what has arrived. An index that is not known is ignored.
        """
        if self.is_whole:
            yield indices, table
            return
        backend, local = self.backend, self.backend.to_host(indices)
        away = np.flatnonzero((local >= self.own) & (local < self.known))
        route = self.with_ghosts(self.to_global(local[away]))
        longer = append(backend, table, route.to_owners(take(backend, table, away)))
        yield append(backend, indices, route.asked), longer
        backend.assign(table, longer[: len(table)])
        put(backend, table, away, route.from_owners(backend.to_host(longer[len(table) :])))


def merge_small_parts(starts: Array, least: int) -> Array:
    """Returns new `starts`. Of the parts that start within about `least`, the largest takes all."""
    total = int(starts[-1])
    groups = starts[:-1] // max(-(-total // max(total // least, 1)), 1)
    lasts = np.flatnonzero(np.diff(groups, append=groups[-1] + 1))
    lengths = np.zeros(len(groups), np.int64)
    lengths[np.lexsort((np.diff(starts), groups))[lasts]] = np.diff(starts[lasts + 1], prepend=0)
    return running_starts(lengths)


def take(backend: Backend, array: Array, rows: Array) -> Array:
    """Returns `array[rows]` on the host, for a vector or a contiguous table."""
    taken = primitives.gather(backend, array.reshape(-1), _positions(backend, array, rows))
    return backend.to_host(taken).reshape(len(rows), *array.shape[1:])


def put(backend: Backend, array: Array, rows: Array, values: Array) -> None:
    """Does `array[rows] = values`, for the host's `rows` and `values`."""
    positions, values = _positions(backend, array, rows), backend.asarray(values.reshape(-1))
    primitives.scatter(backend, array.reshape(-1), positions, values)


def append(backend: Backend, array: Array, tail: Array) -> Array:
    """Returns a copy of `array`, followed by the host's `tail`."""
    result = backend.xp.empty((len(array) + len(tail), *array.shape[1:]), array.dtype)
    backend.assign(result[: len(array)], array)
    backend.assign(result[len(array) :], backend.asarray(tail.astype(array.dtype, copy=False)))
    return result


def _positions(backend: Backend, array: Array, rows: Array) -> Array:
    return backend.asarray(_expanded(rows, array.shape[1] if array.ndim == 2 else 1))


def _expanded(indices: Array, size: int) -> Array:
    return (indices[:, None] * size + np.arange(size)).reshape(-1)
