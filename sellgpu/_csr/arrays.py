"""The arrays of a CSR matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div
from .._base.types import Array

MAX_DIMENSION = 2**31 - LANES  # Row numbers stay int32 when the last slice is padded.
ENTRIES = Grain(64, 128)  # for kernels that are written with `for_each_entry`
ENTRIES_PER_THREAD = 1 << 15  # Fewer are done before another CPU thread has woken.


class Csr(NamedTuple):
    """A canonical CSR matrix in a back end's memory: its rows are sorted, with no duplicates.

    A *pattern* is one whose `data` is None or is ignored.
    """

    shape: tuple[int, int]
    indptr: Array  # int64
    indices: Array  # int32
    data: Array


class Unsorted(NamedTuple):
    """A sparse matrix with no duplicates, whose rows may have gaps between them and are not sorted.

    Row i is at `begins[i]:ends[i]` in `indices` and `data`.
    """

    shape: tuple[int, int]
    entries: int
    longest: int  # a bound on the length of a row
    begins: Array
    ends: Array
    indices: Array
    data: Array
    sorted_indptr: Array = None  # the `indptr` that it will have as a `Csr`, if that is known

    @classmethod
    def of(cls, csr: Csr) -> Unsorted:
        shape, indptr, indices, data = csr
        longest = min(len(indices), shape[1])
        return cls(shape, len(indices), longest, indptr[:-1], indptr[1:], indices, data, indptr)


def on_rows(
    backend: Backend,
    kernel: str,
    types: Sequence[object],
    matrix: Csr | Unsorted,
    *rest: Any,
    per_lane: float = 4,
    waves: float | None = None,
) -> None:
    """Run a kernel that is written with `for_each_row` or `fold_rows` (`_kernels/csr/teams.cuh`).

    Its first parameters are the number of items, the number of rows and the matrix. A fold should
    have few `waves`, since each ends in atomic operations.
    """
    rows = matrix.shape[0]
    entries = len(matrix.indices) if isinstance(matrix, Csr) else matrix.entries
    items = rows * team_size(backend, rows, entries, per_lane)
    grain = Grain(ENTRIES_PER_THREAD * rows // (entries + rows + 1) + 1, 256, waves)
    backend.run(kernel, types, items, rows, matrix, *rest, grain=grain)


def team_size(backend: Backend, rows: int, entries: int, per_lane: float) -> int:
    """Return the most lanes to a row that leave each `per_lane` entries of an average row."""
    most = min(int(entries / max(rows, 1) / per_lane), backend.limits.gang_threads)
    return 1 << max(most.bit_length() - 1, 0)


def on_entries(
    backend: Backend, kernel: str, types: Sequence[object], csr: Csr, *rest: Any
) -> None:
    """Run a kernel that is written with `for_each_entry` (`_kernels/csr/pattern.cuh`).

    Its first parameters are the number of items, the number of rows and the matrix.
    """
    items = count_items(backend, len(csr.indices))
    backend.run(kernel, types, items, csr.shape[0], csr, *rest, grain=ENTRIES)


def count_items(backend: Backend, entries: int) -> int:
    """Return the number of items among which `for_each_entry` should share that many entries."""
    # On a GPU, an item's columns fill one sector. A CPU has time for fewer searches.
    return ceil_div(entries, 1024 if backend.limits.is_cpu else 8)
