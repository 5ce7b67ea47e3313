"""A matrix in SELL slices. `_kernels/sell/format.cuh` defines what is in its arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.indexing import ceil_div, running_starts
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.permutation import permute
from .._csr.triplets import Terms
from .layout import Layout, Sharing, SliceSizes

STRETCH = 64  # slabs in one work item of fill.cuh
RUN_SEARCH = 256  # slices in one work item of mark_runs

# A `Slice` is seven whole words, and then these fields with their bits.
SLICE_WORDS = ("start", "width", "values", "indices", "base", "row", "leaders")
SLICE_BITS = {
    "encoding": 5, "height": 6, "listed": 1, "paired": 1, "run": 3, "code_bytes": 2, "codes": 14,
}  # fmt: skip
SLICE_BYTES = 32

MAX_SLABS = 2**30  # a slice's place in the index array stays a uint32


class Encoding(IntEnum):
    """The encodings of `_kernels/sell/encodings.cuh`, to which a test holds this list."""

    COLUMNS = 0
    HOT_COLUMNS = 1
    OFFSETS = 2
    DIAGONALS = 3
    STENCIL = 4
    MIRRORED = 5
    CODED_COLUMNS = 6
    CODED_HOT_COLUMNS = 7
    CODED_OFFSETS = 8
    CODED_DIAGONALS = 9


@dataclass(frozen=True, kw_only=True)
class SliceLayout(Layout):
    """A matrix in slices, each with an encoding of its own.

    With several `panels`, stored row `p * shape[0] + r` is the part of row `r` in column panel `p`.
    With `column_values`, each entry is its slot's value times that of its column.
    """

    panels: int
    slices: Array
    row_list: Array
    indices: Array
    hot_columns: Array
    column_values: Array | None = None

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """These are the first arguments of every kernel that reads the matrix."""
        return self.slices, self.row_list, self.indices, self.values

    @property
    def nbytes(self) -> int:
        parts = (*self.arrays, self.hot_columns, self.order, self.column_values)
        return sum(part.nbytes for part in parts if part is not None)

    @property
    def shares_values(self) -> bool:
        return self.profile.sharing is not Sharing.NONE

    @property
    def has_slot_for_each_entry(self) -> bool:
        return not self.shares_values

    def to_csr(self, backend: Backend) -> Csr:
        if self.order:
            return permute(backend, replace(self, order=None).to_csr(backend), self.order.rows)
        xp, rows, panels = backend.xp, self.shape[0], self.panels
        starts = xp.zeros(rows * panels + 1, np.int64)  # of each row's parts, row after row
        lengths = self._row_lengths(backend).reshape(panels, rows)
        backend.assign(starts[1:].reshape(rows, panels), lengths.T)
        backend.accumulate(starts)
        parts = (backend.asarray(s.reshape(rows, panels).T) for s in (starts[:-1], starts[1:]))
        indices, data = xp.empty(self.nnz, np.int32), xp.empty(self.nnz, self.values.dtype)
        self.run_on_entries(backend, "entries_to_csr", 0.5, *parts, indices, data)
        if self.column_values is not None:
            del data
            data = primitives.gather(backend, self.column_values, indices)
        return Csr(self.shape, backend.asarray(starts[::panels]), indices, data)

    def read_diagonal(self, backend: Backend) -> Array:
        diagonal = backend.xp.zeros(min(self.shape), self.values.dtype)
        arguments = self.shape[0], self.column_values, diagonal
        self.run_on_entries(backend, "read_diagonal", None, *arguments)
        return primitives.gather(backend, diagonal, self.order.places) if self.order else diagonal

    def measure_slices(self, backend: Backend) -> SliceSizes:
        arrays = self._row_lengths(backend), self.row_list, self.slices
        lengths, row_list, packed = map(backend.to_host, arrays)
        slices = unpack_slices(packed)
        listed_lengths = np.where(row_list >= 0, lengths[row_list], 0)
        entries = np.zeros(len(packed), np.int64)
        for listed, source in enumerate((lengths, listed_lengths)):
            sums, chosen = running_starts(source), slices["listed"] == listed
            first = slices["row"][chosen]
            entries[chosen] = sums[first + slices["height"][chosen]] - sums[first]
        return SliceSizes(slices["start"], slices["width"], entries)

    def with_own_values(self, backend: Backend) -> Self:
        changing = {name: getattr(self, name) for name in ("slices", "values", "column_values")}
        copies = {name: backend.copy(a) for name, a in changing.items() if a is not None}
        return replace(self, **copies)

    def number_entries(self, backend: Backend) -> Csr:
        # In this matrix, each value's bits are the number of its own slot.
        numbers = primitives.arange(backend, len(self.values)).view(np.float64)
        slots = replace(self, values=numbers).to_csr(backend)
        return slots._replace(data=slots.data.view(np.int64))

    def place_terms(self, backend: Backend, terms: Terms, numbers: Array) -> Terms:
        return terms.into_slots(backend, numbers, len(self.values))

    def expanded(self, backend: Backend) -> Self:
        """Returns the same slices and indices, with a value for every slot."""
        slices, count = self.slices, len(self.slices)
        result = replace(
            self,
            profile=replace(self.profile, sharing=Sharing.NONE),
            slices=backend.xp.empty(slices.shape, slices.dtype),
            values=backend.xp.empty(self.profile.slabs * LANES, self.values.dtype),
            column_values=None,
        )
        backend.run("expand_slices", (), count, slices, result.slices)
        backend.run(
            "expand_values", (self.values.dtype,), len(result.values),
            slices, count, self.indices, self.values, self.hot_columns,
            self.column_values, result.values,
        )  # fmt: skip
        return result

    def run_on_entries(
        self, backend: Backend, kernel: str, waves: float | None, *arguments: Any
    ) -> None:
        """If each lane walks along a CSR row, the `waves` should be few, as for `ROW_WALKS`."""
        slices, *arrays = self.arrays
        backend.run(
            kernel, (self.values.dtype,), ceil_div(self.profile.slabs, STRETCH) * LANES,
            slices, len(slices), *arrays, self.hot_columns, *arguments,
            grain=Grain(256, waves=waves),
        )  # fmt: skip

    def _row_lengths(self, backend: Backend) -> Array:
        """Returns the lengths of the stored rows, panel after panel."""
        lengths = backend.xp.empty(self.panels * self.shape[0], np.int64)
        backend.run(
            "measure_rows", (), len(self.slices) * LANES,
            self.slices, self.row_list, self.indices, self.hot_columns, lengths,
        )  # fmt: skip
        return lengths


def unpack_slices(slices: Array) -> dict[str, Array]:
    """Returns each field of the slices, which are in a NumPy array."""
    *words, bits = slices.view(np.uint32).T.astype(np.int64)
    fields = dict(zip(SLICE_WORDS, words, strict=True))
    for name, size in SLICE_BITS.items():
        bits, fields[name] = np.divmod(bits, 1 << size)
    return fields
