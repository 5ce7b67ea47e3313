"""The product of two CSR matrices, with the same bits every time.

Each row is added up in a hash table (`_kernels/csr/row_table.cuh`). All rows first try a small one,
and those that overflow it try the next size. Large tables are few, so a dense row costs memory in
proportion to its length, and only once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array
from .arrays import Csr
from .permutation import sort_rows

SLOTS_ON_STACK, SLOTS_PER_LANE, LANES_PER_BLOCK = 2048, 16, 128  # as in row_table.cuh
SMALLEST_TEAM = 4  # lanes, which is the length of a row of multigrid's interpolation
GROWTH = 8  # from one size of table to the next


class Round(NamedTuple):
    """The rows that try tables of one size."""

    slots: int
    jobs: int
    rows: Array | None  # None stands for all


class ProductPlan(NamedTuple):
    """What follows from the two patterns, and serves for any values."""

    indptr: Array
    entries: int
    rounds: list[Round]


def multiply(backend: Backend, a: Csr, b: Csr) -> Csr:
    """Return `a @ b`, for values that are both float64 or both complex128.

    An entry stays where terms cancel, so the pattern depends only on those of the factors.
    """
    return sort_rows(backend, fill_product(backend, a, b, plan_product(backend, a, b)))


def plan_product(backend: Backend, a: Csr, b: Csr) -> ProductPlan:
    """Measure the rows of `a @ b`. Rows need not be sorted, and those of `a` may repeat columns."""
    indptr, rounds = backend.xp.zeros(a.shape[0] + 1, np.int64), list[Round]()
    count, rows = a.shape[0], None
    for slots in _table_sizes(backend, b.shape[1]):
        if not count:
            break
        rounds.append(Round(slots, count, rows))
        too_long = backend.xp.zeros(count + 1, np.uint32)
        patterns = (a.indptr, a.indices, b.indptr, b.indices)
        _run(backend, "measure_product", rounds[-1], b, *patterns, indptr[1:], too_long)
        if count := int(primitives.element(backend, too_long, 0)):
            rows = backend.copy(too_long[1 : count + 1])
    backend.accumulate(indptr)
    return ProductPlan(indptr, primitives.last(backend, indptr), rounds)


def fill_product(backend: Backend, a: Csr, b: Csr, plan: ProductPlan) -> Csr:
    """Return `a @ b`, with each row's entries in no particular order."""
    assert a.data.dtype == b.data.dtype
    arrays = (backend.xp.empty(plan.entries, dtype) for dtype in (np.int32, a.data.dtype))
    product = Csr((a.shape[0], b.shape[1]), plan.indptr, *arrays)
    for part in plan.rounds:
        _run(backend, "fill_product", part, b, *a[1:], *b[1:], *product[1:])
    return product


def _table_sizes(backend: Backend, columns: int) -> Iterator[int]:
    slots = SLOTS_ON_STACK if backend.limits.is_cpu else SMALLEST_TEAM * SLOTS_PER_LANE
    enough = 1 << (columns * 4 // 3 + 4).bit_length()  # for a full row
    while slots < enough:
        yield slots
        slots = min(slots * GROWTH, max(enough, 2 * slots))
    yield slots


def _run(backend: Backend, kernel: str, part: Round, b: Csr, *arguments: Any) -> None:
    types = (b.data.dtype,) if kernel == "fill_product" else ()
    kinds = (np.int32, np.uint32, *types)
    team = 1 if backend.limits.is_cpu else min(part.slots // SLOTS_PER_LANE, LANES)
    if part.slots <= (SLOTS_ON_STACK if backend.limits.is_cpu else LANES * SLOTS_PER_LANE):
        teams, tables = part.jobs, [0] * len(kinds)
        per_thread = ceil_div(8192 * b.shape[0], len(b.indices) * 16 + 1) + 1
    else:
        most = backend.threads if backend.limits.is_cpu else len(b.indices) // part.slots + 1
        teams, per_thread = min(part.jobs, most), 1
        tables = [backend.xp.empty(teams * part.slots, kind) for kind in kinds]
    items = teams * team if backend.limits.is_cpu else ceil_div(teams * team, LANES) * LANES
    backend.run(
        kernel, types, items,
        part.jobs, 0 if part.rows is None else part.rows, part.slots, *tables, *arguments,
        grain=Grain(per_thread, LANES_PER_BLOCK),
    )  # fmt: skip
