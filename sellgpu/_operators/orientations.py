"""An operator's transposes, which are built on first use and must follow its new values."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

from .._base.locks import Guard

T = TypeVar("T")


class Orientation(NamedTuple):
    """One of A, A.T, A.H and the conjugate of A."""

    transposed: bool = False
    conjugated: bool = False

    def relative_to(self, other: Orientation) -> Orientation:
        return Orientation(self.transposed != other.transposed, self.conjugated != other.conjugated)


class Orientations(ABC, Generic[T]):
    """The orientations of one operator that have been built so far.

    A subclass gives all the members new values at once, while it holds the lock of `_guard`.
    """

    def __init__(self, original: T) -> None:
        self._members = {Orientation(): original}
        self._guard = Guard()

    def __getitem__(self, orientation: Orientation) -> T:
        with self._guard.lock:
            if orientation not in self._members:
                self._members[orientation] = self._add(orientation)
            return self._members[orientation]

    @abstractmethod
    def _add(self, orientation: Orientation) -> T:
        """Builds the member for an orientation that is used for the first time."""
