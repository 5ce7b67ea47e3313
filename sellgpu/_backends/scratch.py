"""Memory that kernels know only by its address."""

from __future__ import annotations

import numpy as np

from .._base.types import Array, DType
from .protocol import Backend


class Scratch:
    """Keeps arrays alive, and gives their addresses."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._arrays: list[Array] = []

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def keep(self, array: Array) -> int:
        self._arrays.append(array)
        return self.backend.address(array)

    def empty(self, count: int, dtype: DType) -> int:
        return self.keep(self.backend.xp.empty(count, dtype)) if count else 0

    def counters(self, count: int) -> int:
        """They have 32 bits, and are 0 at first. Nothing clears them between launches."""
        return self.keep(self.backend.zeros(count, np.dtype(np.uint32))) if count else 0
