"""The product of two CSR matrices, in one pass and with the same bits every time.

Each row is added up in a hash table (`_kernels/csr/row_table.cuh`). All rows first try a small one,
and those that overflow it try the next size. Large tables are few, so a dense row costs memory in
proportion to its length. A sample of the rows says how much room the result needs; if it was
wrong, the pass has found the true size, and is repeated.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array
from .arrays import Csr, Unsorted
from .permutation import sort_rows

SLOTS_ON_STACK, SLOTS_PER_LANE, LANES_PER_BLOCK = 2048, 16, 128  # as in row_table.cuh
SMALLEST_TEAM = 4  # lanes, which is the length of a row of multigrid's interpolation
GROWTH = 8  # from one size of table to the next
FULLEST = 0.75  # of a table, as in row_table.cuh
SAMPLE, MARGIN = 512, 1.1
FEW_ENTRIES = 1 << 14  # for which there is room even if the product is dense
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # whose multiples avoid any period of a grid
ROWS_PER_BATCH = 16  # for which a CPU's thread reserves room at once, since the threads queue
TERMS_PER_THREAD = 1 << 15


class TooManyEntries(MemoryError):
    """A product would be larger than its caller allows."""


def multiply(backend: Backend, a: Csr, b: Csr) -> Csr:
    """Return `a @ b`, for values that are both float64 or both complex128.

    An entry stays where terms cancel, so the pattern depends only on those of the factors.
    """
    return sort_rows(backend, multiply_unsorted(backend, a, Unsorted.of(b)))


def count_terms(backend: Backend, a: Csr, b: Csr) -> int:
    """Wait, and return the multiplications in `a @ b`, which bound its entries."""
    total = backend.xp.zeros(1, np.int64)
    backend.run(
        "count_terms", (), len(a.indices), a.indices, b.indptr, total, grain=primitives.FOLDING
    )
    return primitives.last(backend, total)


def multiply_unsorted(backend: Backend, a: Csr, b: Unsorted, most: float = math.inf) -> Unsorted:
    """Return `a @ b`, unless it has more than about `most` entries.

    The rows of `a` need not be sorted, and may repeat columns.
    """
    assert a.data.dtype == b.data.dtype
    xp, rows, is_cpu = backend.xp, a.shape[0], backend.limits.is_cpu
    indptr, *bounds = xp.zeros(rows + 1, np.int64), *(xp.empty(rows, np.int64) for _ in range(2))

    def with_room(capacity: int) -> Unsorted:
        arrays = (xp.empty(capacity, dtype) for dtype in (np.int32, a.data.dtype))
        return Unsorted((rows, b.shape[1]), 0, indptr, *bounds, *arrays)

    slots = SLOTS_ON_STACK if is_cpu else LANES * SLOTS_PER_LANE
    entries, reserved, batch = 0, rows * b.shape[1], 0
    if reserved > FEW_ENTRIES:
        sample = (np.arange(min(rows, SAMPLE)) * GOLDEN_RATIO % 1 * rows).astype(np.uint32)
        trial = _Rows(len(sample), backend.asarray(sample), slots)
        _fill(backend, a, b, with_room(0), trial, batch)
        lengths = backend.to_host(primitives.gather(backend, indptr[1:], trial.numbers.view("i4")))
        # A dense row in the sample must not stand for all those that it passed over.
        length = float(np.minimum(lengths, np.quantile(lengths, 0.98, method="lower")).mean())
        entries = reserved = round(length * rows)
        if is_cpu:
            batch = int(ROWS_PER_BATCH * length)
        else:
            long = np.quantile(lengths, 0.9) / FULLEST
            while slots > SMALLEST_TEAM * SLOTS_PER_LANE and slots >= 2 * long:
                slots //= 2
    while entries <= most:
        product = with_room(capacity := int(reserved * MARGIN) + 16 * batch)
        reserved = _fill(backend, a, b, product, _Rows(rows, None, slots), batch)
        backend.accumulate(indptr)
        if (entries := primitives.last(backend, indptr)) <= most and reserved <= capacity:
            return product._replace(entries=entries)
        del product
    raise TooManyEntries(f"the product has about {entries} entries")


class _Rows(NamedTuple):
    """Those that try tables of one size."""

    jobs: int
    numbers: Array  # None stands for all
    slots: int


def _fill(backend: Backend, a: Csr, b: Unsorted, out: Unsorted, rows: _Rows, batch: int) -> int:
    """Return how much room was reserved. `out.indptr` is left with the rows' lengths."""
    xp, is_cpu, dtype = backend.xp, backend.limits.is_cpu, a.data.dtype
    counts, reserved = xp.zeros(2, np.int64), 0
    terms_per_row = len(a.indices) / max(a.shape[0], 1) * b.entries / max(b.shape[0], 1)
    enough = 1 << (b.shape[1] * 4 // 3 + 4).bit_length()  # slots, for a full row
    own = SLOTS_ON_STACK if is_cpu else LANES * SLOTS_PER_LANE  # the most that a kernel has itself
    while rows.jobs:
        jobs, numbers, slots = rows
        if slots <= own:
            teams, tables, per_thread = (
                jobs,
                [None] * 3,
                int(TERMS_PER_THREAD / (terms_per_row + 1)),
            )
        else:
            teams, per_thread = min(jobs, backend.threads if is_cpu else b.entries // slots + 1), 0
            tables = [xp.empty(teams * slots, kind) for kind in (np.int32, np.uint32, dtype)]
        lanes = ceil_div(teams * min(slots // SLOTS_PER_LANE, LANES), LANES) * LANES
        too_long = xp.empty(jobs, np.uint32)
        backend.run(
            "multiply_rows", (dtype,), teams if is_cpu else lanes,
            jobs, numbers, slots, *tables, a, b, batch, len(out.indices),
            out.indptr[1:], out, counts, too_long,
            grain=Grain(per_thread + 1, LANES_PER_BLOCK),
        )  # fmt: skip
        reserved, jobs = backend.to_host(counts).tolist()
        if jobs:
            backend.assign(counts[1:], xp.zeros(1, np.int64))
        rows = _Rows(jobs, too_long, min(slots * GROWTH if slots >= own else own, enough))
    return reserved
