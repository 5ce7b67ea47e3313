"""The rows that a layout stores, as ranges of CSR entries (`_kernels/sell/arrange.cuh`)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import Csr


class Rows(NamedTuple):
    """Stored row r is entries `begin[r]:end[r]` of the CSR arrays."""

    begin: Array
    end: Array

    @classmethod
    def of(cls, backend: Backend, csr: Csr, panel_width: int | None = None) -> Rows:
        """With a `panel_width`, each part of a row in a column panel is a row of its own."""
        if panel_width is None:
            return cls(csr.indptr[:-1], csr.indptr[1:])
        rows, panels = csr.shape[0], ceil_div(csr.shape[1], panel_width)
        cuts = backend.xp.empty((panels + 1) * rows, np.int64)
        backend.run("cut_into_panels", (), len(cuts), rows, csr, panel_width, cuts)
        return cls(cuts[:-rows], cuts[rows:])

    def take(self, backend: Backend, chosen: Array) -> Rows:
        return Rows(*(primitives.gather(backend, side, chosen) for side in self))

    def longest(self, backend: Backend) -> int:
        kernel = ("find_longest", (), len(self.end), *self)
        return primitives.find(backend, *kernel, grain=primitives.FOLDING) or 0

    def longest_first(self, backend: Backend, sigma: int, longest: int) -> Array:
        """Returns the order that sorts each window of `sigma` rows, of which none is longer."""
        count = len(self.end)
        sigma, keys = min(sigma, count), backend.xp.empty(count, np.int64)
        backend.run(
            "rank_in_windows", (), count, *self, sigma, longest, keys, grain=primitives.LIGHT
        )
        return primitives.sort_order(backend, keys, ceil_div(count, sigma) * (longest + 1))
