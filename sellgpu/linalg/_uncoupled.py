"""Finds the uncoupled parts of a system whose right-hand sides are too small to count in a norm.

A *part* is a connected component of the matrix's graph. A direct solver gives each all its digits,
while iterations stop once the largest have converged. But b and x can be scaled part by part with
no change to A, so a second solve with the same preconditioner finishes the small ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .._csr.arrays import on_entries
from .._matrix import SELLMatrix
from .._primitives import LIGHT
from ._components import SharedComponents, label_components
from ._preconditioners.factorisation.input_matrix import row_maxima
from ._preconditioners.multigrid.rows import Rows
from ._share import Distributed, share_of
from ._system import System


class SmallParts(NamedTuple):
    """The system of the small parts alone, each divided by its peak. The others' peaks are 0."""

    system: System
    peaks: Array  # for each element, the largest abs(b) / (row maximum) in its part

    def merged(self, scaled_x: Array, x: Array) -> Array:
        """Returns x, with the solution of this system in its small parts."""
        system, backend = self.system, self.system.backend
        merged = backend.xp.empty(x.shape, system.dtype)
        arrays = self.peaks, system.flat(scaled_x), system.flat(x), merged
        backend.run("merge_small_parts", (system.dtype,), x.size, *arrays, grain=LIGHT)
        return merged


class Parts:
    """The parts of a square matrix and of its transposes. They are found when first needed."""

    def __init__(self, A: SELLMatrix | Distributed) -> None:
        self._operator, self._ranks, *_ = share_of(A)
        self._is_connected = False
        self._shared: SharedComponents  # set together with the labels
        self._labels: Array | None = None
        self._row_maxima: Array | None = None

    def small_ones(self, system: System, doubtful: float, least_share: float) -> SmallParts | None:
        """Returns the small parts of a system whose x0 is its solution so far, if it has any.

        Only an element of b under `doubtful` can lie in a part that is not solved yet. A part whose
        b is under `least_share` of the largest is left out.
        """
        if self._is_connected:
            return None
        backend, types, k = system.backend, (system.dtype,), system.columns
        b, x = system.flat(system.b), system.flat(system.x0)
        least = primitives.find(backend, "find_least_nonzero", types, len(b), b)
        is_doubtful = least is not None and primitives.as_double(least) < doubtful
        if not (any(self._ranks.gather(is_doubtful)) and self._may_be_several(backend)):
            return None
        of_parts, of_columns = (
            primitives.findings(backend, count) for count in (self._shared.numbering.known * k, k)
        )
        arguments = k, self._labels, self._row_maxima, b, of_parts, of_columns
        backend.run("find_peaks_of_parts", types, len(b), *arguments, grain=LIGHT)
        self._shared.keep_greatest(of_parts.reshape(-1, k))
        of_columns = backend.asarray(
            np.max(self._ranks.gather(backend.to_host(of_columns)), axis=0)
        )
        scaled_b, scaled_x = (backend.xp.empty(system.x0.shape, system.dtype) for _ in range(2))
        peaks = backend.xp.empty(len(b), np.float64)
        arrays = self._labels, of_parts, of_columns, b, x, scaled_b, scaled_x, peaks
        first = primitives.find(
            backend, "scale_small_parts", types, len(b), k, float(least_share), *arrays
        )
        if not any(self._ranks.gather(first is not None)):
            return None
        return SmallParts(system.changed(b=scaled_b, x0=scaled_x), peaks)

    def _may_be_several(self, backend: Backend) -> bool:
        if self._labels is None:
            a, numbering, _ = Rows.read(self._operator, self._ranks)
            parents = primitives.findings(backend, numbering.known)
            on_entries(backend, "join_coupled", (a.data.dtype,), a, parents)
            labels = backend.xp.empty(numbering.known, np.int64)
            self._shared = label_components(numbering, parents, labels)
            # A label is the first row of its part.
            self._is_connected = (
                numbering.is_whole and primitives.first_outside(backend, labels, 0, 1) is None
            )
            if not self._is_connected:
                self._row_maxima, self._labels = row_maxima(backend, a), labels
        return not self._is_connected
