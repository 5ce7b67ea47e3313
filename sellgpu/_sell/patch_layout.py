"""A matrix in patches (`_kernels/sell/patches.cuh` and `patch_entries.cuh`).

A patch is a set of rows that lie together in a mesh. A block keeps their part of x in shared
memory, so a column takes 13 bits, and a pair of entries that mirror each other takes one slot.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import BoundKernel
from .._base.indexing import running_starts
from .._base.types import Array, real_type
from .._csr.arrays import Csr, Unsorted
from .._csr.permutation import sort_rows
from .._csr.triplets import Terms
from .layout import Layout, SliceSizes


class Halo(NamedTuple):
    """The columns that each patch reads outside itself."""

    starts: Array  # of each patch's columns, and then their number
    columns: Array  # ascending within each patch
    places: Array  # the same, in the stored order


class Changes:
    """What new values change, beside the slots.

    `mirrors` has a place for each slot's mirror image, in case a code no longer gives it. `record`
    is `Changes` of patches.cuh: the address of that array, and how often the values have changed.
    """

    def __init__(self, backend: Backend) -> None:
        self.record: Array = backend.xp.zeros(2, np.uint64)
        self.mirrors: Array | None = None

    def adopt(self, backend: Backend, mirrors: Array) -> None:
        backend.assign(self.record[:1], backend.asarray(np.array([backend.address(mirrors)], "u8")))
        backend.synchronize()  # from here on any stream may use it
        self.mirrors = mirrors


@dataclass(frozen=True, kw_only=True)
class PatchLayout(Layout):
    """A square matrix in patches of `sigma` rows.

    The entry of slot s has the number 2 s + 2, and its mirror image the next.
    """

    slice_height: int = LANES
    room: int  # the numbers that a patch has in shared memory
    pairs: int  # the slots that stand for two entries
    hermitian: bool  # whether a mirror image is conjugated
    halo: Halo
    slab_starts: Array  # of each slice
    lanes: Array  # a `Lane` of patches.cuh for each position
    words: Array  # of each slot: a code, and an address in shared memory
    changes: Changes

    @property
    def slices(self) -> tuple[Any, ...]:
        """These are the first arguments of every kernel that walks along the lanes."""
        return self.sigma, self.slab_starts, self.lanes, self.words

    @property
    def numbering(self) -> tuple[Any, ...]:
        """These follow them in a kernel that needs the numbers of the rows and the columns."""
        halo = self.halo
        lists = (self.order.rows, halo.columns) if self.order else (None, halo.places)
        return self.shape[0], *lists, halo.starts, self.room

    @property
    def contents(self) -> tuple[Any, ...]:
        """These, with the words, give the entries' values."""
        return self.values, self.changes.record, self.hermitian

    @property
    def bytes_read(self) -> int:
        """Counts those of a product, if no mirror image has a value of its own."""
        return _count_bytes(*self.slices, *self.numbering, self.values)

    @property
    def nbytes(self) -> int:
        others = (self.order.places, self.halo.places) if self.order else (self.halo.columns,)
        return self.bytes_read + _count_bytes(*others, self.changes.mirrors)

    @property
    def has_slot_for_each_entry(self) -> bool:
        return False

    def to_csr(self, backend: Backend) -> Csr:
        numbers = self.number_entries(backend)
        data = backend.xp.empty(self.nnz, self.values.dtype)
        self.bind_copy(backend, numbers.data, data)()
        return numbers._replace(data=data)

    def read_diagonal(self, backend: Backend) -> Array:
        rows, row_numbers, *_ = self.numbering
        diagonal = backend.xp.zeros(rows, self.values.dtype)
        backend.run(
            "read_patch_diagonal", (diagonal.dtype,), len(self.lanes),
            *self.slices, row_numbers, self.values, diagonal,
        )  # fmt: skip
        return diagonal

    def measure_slices(self, backend: Backend) -> SliceSizes:
        starts = backend.to_host(self.slab_starts).astype(np.int64)
        # The word of padding is the address of the 0, which follows the patch's own x.
        filled = running_starts(backend.to_host(self.words) != self.sigma)
        return SliceSizes(starts[:-1], np.diff(starts), np.diff(filled[starts * LANES]))

    def with_own_values(self, backend: Backend) -> Self:
        changes = Changes(backend)
        if self.changes.mirrors is not None:
            changes.adopt(backend, backend.copy(self.changes.mirrors))
        words, values = backend.copy(self.words), backend.copy(self.values)
        return replace(self, words=words, values=values, changes=changes)

    def number_entries(self, backend: Backend) -> Csr:
        xp, positions, (rows, row_numbers, *_) = backend.xp, len(self.lanes), self.numbering
        indptr = xp.zeros(rows + 1, np.int64)
        backend.run(
            "measure_patch_rows", (), positions, *self.slices, rows, row_numbers, indptr[1:]
        )
        backend.accumulate(indptr)
        listed = Csr(self.shape, indptr, *(xp.empty(self.nnz, np.int32) for _ in range(2)))
        backend.run("list_patch_entries", (), positions, *self.slices, *self.numbering, listed)
        return sort_rows(backend, Unsorted.of(listed))

    def place_terms(self, backend: Backend, terms: Terms, numbers: Array) -> PatchTerms:
        xp, values, index = backend.xp, self.values, terms.terms.dtype
        if self.pairs and self.changes.mirrors is None:
            self.changes.adopt(backend, xp.empty(len(values), values.dtype))
        # With no pairs, only even numbers occur, and the lists need no room for the others.
        count, step = 2 * len(values) + 2, 1 if self.pairs else 2
        if terms.starts is None:
            listed = primitives.full(backend, count, np.iinfo(index).max, index)
            primitives.scatter(backend, listed, numbers, terms.terms)
            return PatchTerms(self, terms.entries, backend.copy(listed[::step]), None)
        listed, starts, sorted_numbers = terms.into_slots(backend, numbers, count)
        keys = backend.copy(sorted_numbers, np.int32)
        firsts = primitives.count_below(backend, keys, count // step + 1, step)
        return PatchTerms(self, terms.entries, listed, primitives.gather(backend, starts, firsts))

    def bind_copy(
        self, backend: Backend, numbers: Array, target: Array, seen: int | None = None
    ) -> BoundKernel:
        """Returns the kernel that copies the values of the entries with those numbers.

        With `seen`, which has 64 bits for each copier, it does nothing unless they have changed.
        """
        return backend.bind_arrays(
            "copy_patch_values", (target.dtype,), count_copiers(backend) if seen else len(numbers),
            self.words, *self.contents, len(numbers), numbers, seen, target,
            grain=primitives.LIGHT,
        )  # fmt: skip


class PatchTerms(NamedTuple):
    """`Terms` that go by entry number, so that one thread finds those of a pair."""

    layout: PatchLayout
    entries: int  # that have terms
    terms: Array
    starts: Array | None

    @property
    def nbytes(self) -> int:
        return _count_bytes(self.terms, self.starts)

    def bind_sum(
        self, backend: Backend, given: Array, target: Array, conjugate: bool, add: bool
    ) -> BoundKernel:
        """Does as `Terms.bind_sum` does, for the `target` that is the layout's values."""
        (_, changes, hermitian), real = self.layout.contents, real_type(given.dtype)
        slots = len(target) if self.entries else 0  # A slot with no term still loads `given[0]`.
        return backend.bind_arrays(
            "refill_patches", (target.dtype, real, self.terms.dtype), slots,
            self.layout.words, target, changes, hermitian, self.layout.pairs > 0, conjugate, add,
            self.starts, self.terms, given.view(real), grain=primitives.LIGHT,
        )  # fmt: skip


def count_copiers(backend: Backend) -> int:
    """Returns the threads of a copy that follows new values. Each notes the last that it saw."""
    return 2 * backend.limits.warps * LANES


def _count_bytes(*parts: Any) -> int:
    return sum(getattr(part, "nbytes", 0) for part in parts)
