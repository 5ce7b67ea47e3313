"""Deals rows out to slices and encodes those (`_kernels/sell/arrange.cuh` and `encode.cuh`)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import Csr
from . import plan
from .rows import Rows
from .slice_layout import SLICE_BYTES

SAMPLED_WINDOWS = 16
SLICE_COST = 2  # the time that one more slice takes, in slabs


class Allowed(NamedTuple):
    """What `choose_encodings` may use."""

    compress: bool = True
    share_values: bool = True
    hot_columns: int = 0
    rows_in_bands: int | None = None  # the address of `Bands.hold_rows`


class Groups(NamedTuple):
    """Rows in their stored order, and what `survey_groups` found for each `height` of them."""

    order: Array | None  # None if they keep their own
    cut_rows: Array
    counts: Array
    slices: int
    listed_rows: int
    cost: int
    entries: int


class Sliced(NamedTuple):
    """Encoded slices that have no place in memory yet."""

    slices: Array
    row_list: Array
    hashes: Array  # of each one's diagonals, or NOTHING


class Slicer:
    """Slices rows for any sigma. What a trial has found is kept, in case its sigma wins."""

    def __init__(self, backend: Backend, csr: Csr, rows: Rows, height: int, longest: int) -> None:
        self._backend, self._csr, self._rows = backend, csr, rows
        self._height, self._longest, self._count = height, longest, len(rows.end)
        self._groups: dict[int, Groups] = {}
        self._sliced: dict[tuple[int, Allowed], Sliced] = {}
        self._sample: Slicer | None = None

    def relative_work(self, sigma: int, compress: bool) -> float:
        """Estimates the layout's size over its size with no padding, from evenly spaced windows."""
        if self._count > SAMPLED_WINDOWS * plan.SIGMAS[-1]:
            self._sample = self._sample or self._take_sample()
            return self._sample.relative_work(sigma, compress)
        if sigma == 1 and compress:
            hashes = self._backend.to_host(self.slice(sigma, Allowed()).hashes)
            if 2 * np.count_nonzero(hashes != primitives.NOTHING) > len(hashes):
                return 1.0  # sorting would break up diagonals, which save more than padding costs
        groups = self._group(sigma)
        return groups.cost / (groups.entries / LANES + SLICE_COST * len(groups.cut_rows))

    def slice(self, sigma: int, allowed: Allowed) -> Sliced:
        if (sigma, allowed) in self._sliced:
            return self._sliced[sigma, allowed]
        backend, csr, groups = self._backend, self._csr, self._group(sigma)
        slices = backend.xp.empty((groups.slices, SLICE_BYTES), np.uint8)
        row_list = backend.xp.empty(groups.listed_rows, np.int32)
        hashes = backend.xp.empty(groups.slices, np.int64)
        backend.run(
            "assign_rows", (), len(groups.cut_rows),
            self._height, groups.order, self._count, groups.cut_rows, groups.counts,
            slices, row_list, grain=Grain(1024),
        )  # fmt: skip
        backend.run(
            "choose_encodings", (csr.data.dtype,), groups.slices,
            slices, row_list, *self._rows, csr.indices, csr.data, *allowed, hashes,
            grain=Grain(256),
        )  # fmt: skip
        return self._sliced.setdefault((sigma, allowed), Sliced(slices, row_list, hashes))

    def _group(self, sigma: int) -> Groups:
        if sigma in self._groups:
            return self._groups[sigma]
        backend, rows, count = self._backend, self._rows, self._count
        order = rows.longest_first(backend, sigma, self._longest) if sigma > 1 and count else None
        cut_rows = backend.xp.empty(ceil_div(count, self._height), np.uint32)
        tally = primitives.Tally(backend, 4, len(cut_rows))
        backend.run(
            "survey_groups", (), len(cut_rows),
            self._height, SLICE_COST, order, count, *rows, cut_rows, tally.cells, grain=Grain(1024),
        )  # fmt: skip
        return self._groups.setdefault(sigma, Groups(order, cut_rows, tally.cells, *tally.totals()))

    def _take_sample(self) -> Slicer:
        backend, window = self._backend, plan.SIGMAS[-1]
        firsts = np.arange(SAMPLED_WINDOWS) * ((self._count - window) // (SAMPLED_WINDOWS - 1))
        chosen = backend.asarray((firsts[:, None] + np.arange(window)).ravel())
        rows = self._rows.take(backend, chosen)
        return Slicer(backend, self._csr, rows, self._height, self._longest)
