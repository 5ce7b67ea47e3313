"""The product of two CSR matrices, in one pass and with the same bits every time.

Each row is accumulated in a hash table (`_kernels/csr/row_table.cuh`). All rows start with a small
table, and those that overflow it are repeated with the next size. Large tables are few, so a
dense row costs memory in proportion to its length. The size of a large result is estimated from a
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
from .._base.types import Array, DType
from .arrays import Csr, Unsorted
from .permutation import sort_rows

SLOTS_ON_STACK, SLOTS_PER_LANE, LANES_PER_BLOCK = 2048, 16, 128  # as in row_table.cuh
WARP_SLOTS = LANES * SLOTS_PER_LANE  # the largest table in shared memory
SMALLEST_TEAM = 4  # lanes, which is the length of a row of multigrid's interpolation
GROWTH = 8  # from one size of table to the next
LOAD_FACTOR = 0.75  # the most that a table is filled, as in row_table.cuh
SAMPLED_ROWS, MARGIN = 512, 1.1
FEW_ENTRIES = 1 << 14  # A result whose dense form is this small needs no sample.
# Nor does one with so many multiplications for each warp of a GPU: each gets room for an entry.
FEW_TERMS_PER_WARP = 1024
TERMS_PER_ENTRY = 3  # a low guess, for the size of its tables
STEP_SHARE = 0.7  # of the mean length of the rows of b, which is the least size of a team
COUNTERS = 16  # more than there are sizes of table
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
    limits, (rows, _), columns = backend.limits, a.shape, b.shape[1]
    terms, entries = _terms_per_row(a, b), 0.0
    if rows * columns <= FEW_ENTRIES:
        length = long = float(columns)
    elif not limits.is_cpu and rows * terms <= FEW_TERMS_PER_WARP * limits.warps:
        length, long = min(terms, columns), min(terms / TERMS_PER_ENTRY, columns)
    else:
        length, long = _sample_lengths(backend, a, b)
        entries = length * rows

    slots = SLOTS_ON_STACK if limits.is_cpu else _first_slots(backend, rows, b, long)
    reserved, batch = length * rows, int(ROWS_PER_BATCH * length) if limits.is_cpu else 0
    while entries <= most:
        capacity = int(reserved * MARGIN) + 16 * batch
        product = _allocate(backend, (rows, columns), capacity, a.data.dtype)
        cells = backend.xp.zeros(COUNTERS, np.int64)
        (reserved, *_), last_slots = _multiply_rows(backend, a, b, product, slots, cells, batch)
        entries = product.ends.sum() - product.begins.sum() if batch else reserved
        if entries <= most and reserved <= capacity:
            longest = min(int(last_slots * LOAD_FACTOR), columns)
            return product._replace(entries=int(entries), longest=longest)
        del product
    raise TooManyEntries(f"the product has about {entries:.0f} entries")


def _first_slots(backend: Backend, rows: int, b: Unsorted, long: float) -> int:
    """Return the size of a GPU's first tables, which hold `long` entries and decide the teams."""
    lanes = max(
        SMALLEST_TEAM,
        long / LOAD_FACTOR / SLOTS_PER_LANE,
        STEP_SHARE * b.entries / max(b.shape[0], 1),  # so that most rows of b take one step
        backend.limits.warps * LANES / max(rows, 1),  # so that few rows fill the device
    )
    return min(SLOTS_PER_LANE << math.ceil(math.log2(lanes)), WARP_SLOTS)


def _terms_per_row(a: Csr, b: Unsorted) -> float:
    """Estimate the multiplications for one row, as if all rows of `b` were equally long."""
    return len(a.indices) / max(a.shape[0], 1) * b.entries / max(b.shape[0], 1)


def _allocate(backend: Backend, shape: tuple[int, int], capacity: int, dtype: DType) -> Unsorted:
    bounds = (backend.xp.empty(shape[0], np.int64) for _ in range(2))
    arrays = (backend.xp.empty(capacity, kind) for kind in (np.int32, dtype))
    return Unsorted(shape, 0, 0, *bounds, *arrays)


def _sample_lengths(backend: Backend, a: Csr, b: Unsorted) -> tuple[float, float]:
    """Return the mean length of a row of `a @ b`, and one that nine rows in ten do not exceed."""
    count, slots = SAMPLED_ROWS, SLOTS_ON_STACK if backend.limits.is_cpu else WARP_SLOTS
    cells = backend.xp.zeros(COUNTERS + 2 * count, np.int64)  # so that one wait brings all
    begins, ends = cells[COUNTERS:][:count], cells[-count:]
    sample = Unsorted((count, b.shape[1]), 0, 0, begins, ends, a.indices[:0], a.data[:0])
    found = _multiply_rows(backend, a, b, sample, slots, cells, is_sample=True)[0][COUNTERS:]
    lengths = np.sort(found[count:] - found[:count])
    # The longest rows are clipped, so that one dense row does not inflate the estimate.
    mean = np.minimum(lengths, lengths[int(0.98 * (count - 1))]).mean()
    return float(mean), float(lengths[int(0.9 * (count - 1))])


def _multiply_rows(
    backend: Backend,
    a: Csr,
    b: Unsorted,
    out: Unsorted,
    slots: int,
    cells: Array,
    batch: int = 0,
    is_sample: bool = False,
) -> tuple[Array, int]:
    """Fill `out` with tables from `slots` on. Return the `cells` on the host, and the last size.

    The first cell counts the reserved entries, and the next ones the rows that each pass leaves.
    """
    sampled_rows = a.shape[0] if is_sample else 0
    xp, limits, dtype = backend.xp, backend.limits, a.data.dtype
    dense_slots = 1 << (b.shape[1] * 4 // 3 + 4).bit_length()
    local_slots = SLOTS_ON_STACK if limits.is_cpu else WARP_SLOTS  # Larger tables are arrays.
    count, rows, listed = out.shape[0], None, None
    for number in range(1, COUNTERS):
        if slots <= local_slots:
            teams = count if rows is None else min(count, limits.warps)
            per_thread = int(MULTIPLICATIONS_PER_THREAD / (_terms_per_row(a, b) + 1))
            tables = [None] * 3
        else:
            teams = min(count, backend.threads if limits.is_cpu else b.entries // slots + 1)
            per_thread = 0
            tables = [xp.empty(teams * slots, kind) for kind in (np.int32, np.uint32, dtype)]
        lanes = ceil_div(teams * min(slots // SLOTS_PER_LANE, LANES), LANES) * LANES
        too_long, left = xp.empty(count, np.uint32), cells[number:]
        backend.run(
            "multiply_rows", (dtype,), teams if limits.is_cpu else lanes,
            count, rows, listed, slots, *tables, a, b, sampled_rows, batch, len(out.indices), out,
            cells, too_long, left, grain=Grain(per_thread + 1, LANES_PER_BLOCK),
        )  # fmt: skip
        rows, listed = too_long, left
        if slots < local_slots:  # A pass that finds no rows costs less than a wait.
            slots = local_slots
            continue
        if not (count := int((found := backend.to_host(cells))[number])):
            break
        slots = min(slots * GROWTH, dense_slots)
    return found, slots
