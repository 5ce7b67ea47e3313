"""The vectors that a launch takes, and the memory that it works in."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from .._backends import Backend, Scratch
from .._base.types import Array, DType

T = TypeVar("T")


class Block(NamedTuple):
    """Vectors side by side: entry i of vector k is element `i * row_stride + k * column_stride`."""

    address: Any  # an int, or None for no block
    row_stride: int
    column_stride: int

    def after(self, vectors: int, itemsize: int) -> Block:
        """The block without its first vectors."""
        if self.address is None:
            return self
        return self._replace(address=self.address + vectors * self.column_stride * itemsize)


# The address of one contiguous vector, or a `Block` of several. None stands for no vector.
Vectors: TypeAlias = Any


def as_block(vectors: Vectors) -> Block:
    return vectors if isinstance(vectors, Block) else Block(vectors, 1, 0)


def address_of(vectors: Vectors) -> Any:
    return vectors.address if isinstance(vectors, Block) else vectors


class Workspace(Scratch):
    """The memory of launches that multiply `count` vectors of `dtype`, one launch at a time."""

    def __init__(
        self, backend: Backend, dtype: DType, count: int = 1, is_replayed: bool = False
    ) -> None:
        """It `is_replayed` if its launches may go into a graph of `Backend.record`."""
        super().__init__(backend)
        self._is_replayed = is_replayed
        self.dtype, self.count = dtype, count
        self.has_intermediates = False
        self.waits = False  # Set by a map whose launch needs the host, so no graph can have it.
        self.has_expired = False
        self.on_expiry: Callable[[], object] | None = None
        self._held: list[object] = []

    def vectors(self, length: int) -> Vectors:
        """Allocates what one kernel passes to the next. A block is contiguous, row by row."""
        self.has_intermediates = True
        return self.vectors_at(self.empty(length * self.count, self.dtype))

    def vectors_at(self, address: int) -> Vectors:
        """The vectors of a contiguous array, row by row."""
        return address if self.count == 1 else Block(address, self.count, 1)

    def temporaries(self) -> Callable[[tuple[int, ...], DType], Array]:
        """Makes arrays for one call of a launch. A replay needs them for as long as the launch."""
        return cache(self.backend.xp.empty) if self._is_replayed else self.backend.temporary

    def hold(self, memory: T) -> T:
        """Keeps alive what belongs to an operator, so that no launch can read freed memory."""
        self._held.append(memory)
        return memory

    def expire(self) -> None:
        """Says that a matrix was reallocated, so that the launches must be prepared again."""
        self.has_expired = True
        if self.on_expiry:
            self.on_expiry()


class Workspaces:
    """A weak set of workspaces, which one thread may read while others add to it."""

    def __init__(self) -> None:
        self._by_id: weakref.WeakValueDictionary[int, Workspace] = weakref.WeakValueDictionary()

    def add(self, workspace: Workspace) -> None:
        self._by_id[id(workspace)] = workspace

    def __iter__(self) -> Iterator[Workspace]:
        found = (reference() for reference in self._by_id.valuerefs())
        return (workspace for workspace in found if workspace is not None)
