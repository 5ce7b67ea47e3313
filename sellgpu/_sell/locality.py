"""Measures how a matrix reads x, and picks a remedy if it would miss the cache."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backends import Backend
from .._backends.limits import SECTOR_BYTES
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.pattern import entry_rows
from . import plan
from .layout import Access

WINDOWS = 32
HOT_SAMPLE = 1 << 22
SCATTER_SAMPLE = 1 << 14
LINE_ENTRIES = 16  # doubles in a cache line


class Locality(NamedTuple):
    access: Access
    hot_columns: Array  # ascending
    panel_width: int | None = None


def choose(backend: Backend, csr: Csr, itemsize: int, may_rearrange: bool) -> Locality:
    """Classifies the reads of x, whose entries have `itemsize` bytes, and picks the remedy."""
    xp, limits, nnz = backend.xp, backend.limits, len(csr.indices)
    access, none = Access.LOCAL, xp.empty(0, np.int32)
    if not plan.may_miss_cache(csr.shape[1], nnz, itemsize, limits):
        return Locality(access, none)
    width = plan.choose_panel_width(csr.shape, nnz, itemsize, limits)
    capacity = plan.hot_capacity(itemsize, limits)
    if width or capacity > 0:  # or the finding would change nothing
        access = plan.classify_access(_miss_rate(xp, csr.indices, itemsize, limits.l1_bytes))
    if access is Access.SCATTERED and may_rearrange:
        if width:
            return Locality(Access.PANELS, none, width)
        hot, share = _most_used(xp, csr.indices, capacity)
        if plan.hot_columns_pay(share, len(hot) / csr.shape[1]):
            return Locality(Access.HOT, hot)
    return Locality(access, none)


def lane_scatter(backend: Backend, csr: Csr) -> float:
    """Samples the share of entries whose column is far from that at its place in the next row."""
    xp, nnz = backend.xp, len(csr.indices)
    # Only a GPU's strips need this.
    if backend.device is None or backend.limits.is_latency_bound(nnz):
        return 0.0
    step = nnz // SCATTER_SAMPLE | 1
    entries, rows = xp.arange(0, nnz, step), entry_rows(backend, csr)[::step]
    below = xp.minimum(entries + csr.indptr[rows + 1] - csr.indptr[rows], nnz - 1)
    return float((abs(csr.indices[entries] - csr.indices[below]) >= LINE_ENTRIES).mean())


def _miss_rate(xp: Any, columns: Array, itemsize: int, cache_bytes: int) -> float:
    """Counts distinct sectors of x per entry, in windows of one entry per sector of the cache."""
    length = min(cache_bytes // SECTOR_BYTES, len(columns))
    starts = xp.arange(WINDOWS) * ((len(columns) - length) // (WINDOWS - 1))
    sectors = columns[starts[:, None] + xp.arange(length)] // (SECTOR_BYTES // itemsize)
    # Sorting and counting the changes is faster than NumPy's unique.
    keys = xp.sort((sectors + (xp.arange(WINDOWS)[:, None] << 32)).ravel())
    return (int(xp.count_nonzero(keys[1:] != keys[:-1])) + 1) / len(keys)


def _most_used(xp: Any, columns: Array, count: int) -> tuple[Array, float]:
    """Returns the `count` most used columns in a sample, and their share of its entries."""
    sample = columns[:: ceil_div(len(columns), HOT_SAMPLE) | 1]
    used, uses = xp.unique(sample, return_counts=True)
    top = xp.argsort(-uses, kind="stable")[:count]
    return xp.sort(used[top]), int(uses[top].sum()) / len(sample)
