"""Measures how a matrix reads x, and picks a remedy if it would miss the cache."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import SECTOR_BYTES
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.arrays import Csr
from . import plan
from .layout import Access
from .rows import Rows

WINDOWS = 32
VALUE_WINDOW = 1 << 15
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
        access = plan.classify_access(miss_rate(backend, csr.indices, itemsize, limits.l1_bytes))
    if access is Access.SCATTERED and may_rearrange:
        if width:
            return Locality(Access.PANELS, none, width)
        hot, share = _most_used(backend, csr.indices, capacity)
        if plan.hot_columns_pay(share, len(hot) / csr.shape[1]):
            return Locality(Access.HOT, hot)
    return Locality(access, none)


def lane_scatter(backend: Backend, csr: Csr) -> float:
    """Samples the share of entries whose column is far from that at its place in the next row."""
    nnz = len(csr.indices)
    # Only a GPU's strips need this.
    if backend.limits.is_cpu or backend.limits.is_latency_bound(nnz):
        return 0.0
    step = nnz // SCATTER_SAMPLE | 1
    flags = backend.xp.empty(ceil_div(nnz, step), np.uint8)
    backend.run(
        "sample_scatter", (), len(flags),
        step, csr.shape[0], csr, LINE_ENTRIES, flags,
    )  # fmt: skip
    return float(backend.to_host(flags).mean())


def miss_rate(backend: Backend, columns: Array, itemsize: int, cache_bytes: int) -> float:
    """Counts distinct sectors of x per entry, in windows of one entry per sector of the cache."""
    return _distinct_share(backend, columns, cache_bytes // SECTOR_BYTES, SECTOR_BYTES // itemsize)


def value_variety(backend: Backend, values: Array) -> float:
    """Samples the share of the 32-bit words of neighbouring values that are distinct."""
    return _distinct_share(backend, values.view(np.int32), VALUE_WINDOW, 1)


def _distinct_share(backend: Backend, numbers: Array, length: int, divisor: int) -> float:
    """Counts the distinct quotients per number, in windows of that length."""
    length = min(length, len(numbers))
    step = (len(numbers) - length) // (WINDOWS - 1)
    keys = backend.xp.empty(WINDOWS * length, np.int64)
    backend.run("sample_sectors", (), len(keys), length, step, numbers, divisor, keys)
    keys.sort()
    return (len(primitives.run_starts(backend, keys)) - 1) / len(keys)


def _most_used(backend: Backend, columns: Array, count: int) -> tuple[Array, float]:
    """Returns the `count` most used columns in a sample, and their share of its entries."""
    sample = backend.copy(columns[:: ceil_div(len(columns), HOT_SAMPLE) | 1])
    sample.sort()
    starts = primitives.run_starts(backend, sample)
    uses = Rows(starts[:-1], starts[1:])  # a column's are a range of the sample
    top = uses.take(backend, uses.longest_first(backend, len(sample), len(sample))[:count])
    hot = primitives.gather(backend, sample, top.begin)
    hot.sort()
    return hot, int((backend.to_host(top.end) - backend.to_host(top.begin)).sum()) / len(sample)
