"""Finds the uncoupled parts of a system whose right-hand sides are too small to count in a norm.

A *part* is a connected component of the matrix's graph. A direct solver gives each all its digits,
while iterations stop once the largest have converged. But b and x can be scaled part by part with
no change to A, so a second solve with the same preconditioner finishes the small ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._base.types import Array
from .._csr.arrays import on_entries
from .._csr.values import in_double
from .._matrix import SELLMatrix, csr_of, stored_of
from .._primitives import LIGHT
from ._preconditioners.factorisation.input_matrix import row_maxima
from ._system import System


class SmallParts(NamedTuple):
    """The system of the small parts alone, each divided by its peak. The others' peaks are 0."""

    system: System
    peaks: Array

    def merged(self, scaled_x: Array, x: Array) -> Array:
        """Returns x, with the solution of this system in its small parts."""
        system, backend = self.system, self.system.backend
        merged = backend.xp.empty(x.shape, system.dtype)
        arrays = self.peaks, system.flat(scaled_x), system.flat(x), merged
        backend.run("merge_small_parts", (system.dtype,), x.size, *arrays, grain=LIGHT)
        return merged


class Parts:
    """The parts of a square matrix and of its transposes. They are found when first needed."""

    def __init__(self, A: SELLMatrix) -> None:
        self._A, self._is_connected = A, False
        self._labels: Array | None = None
        self._row_maxima: Array | None = None

    def small_ones(self, system: System, doubtful: float) -> SmallParts | None:
        """Returns the small parts of a system whose x0 is its solution so far, if it has any.

        Only an element of b under `doubtful` can lie in a part that is not solved yet.
        """
        if self._is_connected:
            return None
        backend, types, k = system.backend, (system.dtype,), system.columns
        b, x = system.flat(system.b), system.flat(system.x0)
        least = primitives.find(backend, "find_least_nonzero", types, len(b), b)
        if least is None or primitives.as_double(least) >= doubtful or not self._are_several():
            return None
        cells = primitives.findings(backend, len(b)), primitives.findings(backend, k)
        arguments = k, self._labels, self._row_maxima, b, *cells
        backend.run("find_peaks_of_parts", types, len(b), *arguments, grain=LIGHT)
        scaled_b, scaled_x = (backend.xp.empty(system.x0.shape, system.dtype) for _ in range(2))
        peaks = backend.xp.empty(len(b), np.float64)
        arrays = self._labels, *cells, b, x, scaled_b, scaled_x, peaks
        if primitives.find(backend, "scale_small_parts", types, len(b), k, *arrays) is None:
            return None
        return SmallParts(system.changed(b=scaled_b, x0=scaled_x), peaks)

    def _are_several(self) -> bool:
        if self._labels is None:
            backend, rows = stored_of(self._A).backend, self._A.shape[0]
            a = in_double(backend, csr_of(self._A))
            parents, labels = primitives.findings(backend, rows), backend.xp.empty(rows, np.int64)
            on_entries(backend, "join_coupled", (a.data.dtype,), a, parents)
            backend.run("label_regions", (), rows, parents, labels, grain=LIGHT)
            # A label is the first row of its part.
            self._is_connected = primitives.first_outside(backend, labels, 0, 1) is None
            if not self._is_connected:
                self._row_maxima, self._labels = row_maxima(backend, a), labels
        return not self._is_connected
