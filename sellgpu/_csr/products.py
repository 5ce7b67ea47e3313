"""The product of two CSR matrices, in one pass and with the same bits every time.

Each row is accumulated in a hash table (`_kernels/csr/row_table.cuh`). All rows start with a small
table, and those that overflow it are repeated with the next size. Large tables are few, so a
dense row costs memory in proportion to its length. The size of the result is estimated from a
sample of the rows. If the estimate is too low, the product is repeated with the true size.
"""

from __future__ import annotations

import math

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
LOAD_FACTOR = 0.75  # the most that a table is filled, as in row_table.cuh
SAMPLED_ROWS, MARGIN = 512, 1.1
FEW_ENTRIES = 1 << 14  # A result whose dense form is this small needs no estimate.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # whose multiples avoid any period of a grid
ROWS_PER_BATCH = 16  # A CPU thread reserves this many at once, since that is an atomic operation.
MULTIPLICATIONS_PER_THREAD = 1 << 15


class TooManyEntries(MemoryError):
    """A product would be larger than its caller allows."""


def multiply(backend: Backend, a: Csr, b: Csr) -> Csr:
    """Return `a @ b`, for values that are both float64 or both complex128.

    An entry that cancels is kept, so the pattern depends only on the patterns of `a` and `b`.
    """
    return sort_rows(backend, multiply_unsorted(backend, a, Unsorted.of(b)))


def count_terms(backend: Backend, a: Csr, b: Csr) -> int:
    """Return the number of multiplications in `a @ b`, which bounds its entries. This waits."""
    total = backend.xp.zeros(1, np.int64)
    backend.run(
        "count_multiplications", (), len(a.indices),
        a.indices, b.indptr, total, grain=primitives.FOLDING,
    )  # fmt: skip
    return primitives.last(backend, total)


def multiply_unsorted(backend: Backend, a: Csr, b: Unsorted, most: float = math.inf) -> Unsorted:
    """Return `a @ b`, or raise `TooManyEntries` if it has more than about `most` entries.

    The rows of `a` need not be sorted, and may repeat columns.
    """
    assert a.data.dtype == b.data.dtype
    xp, rows, is_cpu = backend.xp, a.shape[0], backend.limits.is_cpu
    indptr, *bounds = xp.zeros(rows + 1, np.int64), *(xp.empty(rows, np.int64) for _ in range(2))

    def allocate(capacity: int) -> Unsorted:
        arrays = (xp.empty(capacity, dtype) for dtype in (np.int32, a.data.dtype))
        return Unsorted((rows, b.shape[1]), 0, indptr, *bounds, *arrays)

    slots = SLOTS_ON_STACK if is_cpu else LANES * SLOTS_PER_LANE
    entries, reserved, batch = 0, rows * b.shape[1], 0
    if reserved > FEW_ENTRIES:
        sample = (np.arange(min(rows, SAMPLED_ROWS)) * GOLDEN_RATIO % 1 * rows).astype(np.uint32)
        sample = backend.asarray(sample)
        _multiply_rows(backend, a, b, allocate(0), sample, slots, batch)
        lengths = backend.to_host(primitives.gather(backend, indptr[1:], sample.view("i4")))
        # The longest rows are clipped, so that one dense row does not inflate the estimate.
        length = float(np.minimum(lengths, np.quantile(lengths, 0.98, method="lower")).mean())
        entries = reserved = round(length * rows)
        if is_cpu:
            batch = int(ROWS_PER_BATCH * length)
        else:
            long = np.quantile(lengths, 0.9) / LOAD_FACTOR
            while slots > SMALLEST_TEAM * SLOTS_PER_LANE and slots >= 2 * long:
                slots //= 2
    while entries <= most:
        product = allocate(capacity := int(reserved * MARGIN) + 16 * batch)
        reserved = _multiply_rows(backend, a, b, product, None, slots, batch)
        backend.accumulate(indptr)
        if (entries := primitives.last(backend, indptr)) <= most and reserved <= capacity:
            return product._replace(entries=entries)
        del product
    raise TooManyEntries(f"the product has about {entries} entries")


def _multiply_rows(
    backend: Backend, a: Csr, b: Unsorted, out: Unsorted, rows: Array, slots: int, batch: int
) -> int:
    """Compute the listed rows of `a @ b`, or all for None, starting with tables of `slots`.

    Return the number of entries that were reserved. `out.sorted_indptr[1:]` gets the row lengths.
    """
    xp, is_cpu, dtype = backend.xp, backend.limits.is_cpu, a.data.dtype
    counts, reserved = xp.zeros(2, np.int64), 0
    work_per_row = len(a.indices) / max(a.shape[0], 1) * b.entries / max(b.shape[0], 1)
    dense_slots = 1 << (b.shape[1] * 4 // 3 + 4).bit_length()
    local_slots = SLOTS_ON_STACK if is_cpu else LANES * SLOTS_PER_LANE  # Larger tables are arrays.
    count = a.shape[0] if rows is None else len(rows)
    while count:
        if slots <= local_slots:
            teams, per_thread = count, int(MULTIPLICATIONS_PER_THREAD / (work_per_row + 1))
            tables = [None] * 3
        else:
            teams, per_thread = min(count, backend.threads if is_cpu else b.entries // slots + 1), 0
            tables = [xp.empty(teams * slots, kind) for kind in (np.int32, np.uint32, dtype)]
        lanes = ceil_div(teams * min(slots // SLOTS_PER_LANE, LANES), LANES) * LANES
        too_long = xp.empty(count, np.uint32)
        backend.run(
            "multiply_rows", (dtype,), teams if is_cpu else lanes,
            count, rows, slots, *tables, a, b, batch, len(out.indices),
            out.sorted_indptr[1:], out, counts, too_long,
            grain=Grain(per_thread + 1, LANES_PER_BLOCK),
        )  # fmt: skip
        reserved, count = backend.to_host(counts).tolist()
        if count:
            backend.assign(counts[1:], xp.zeros(1, np.int64))
        rows = too_long
        slots = min(slots * GROWTH if slots >= local_slots else local_slots, dense_slots)
    return reserved
