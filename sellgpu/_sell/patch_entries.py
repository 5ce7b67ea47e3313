"""Reads and changes the entries of a matrix in patches (`_kernels/sell/patch_entries.cuh`)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import BoundKernel
from .._base.types import Array, real_type
from .._csr.arrays import Csr, Unsorted
from .._csr.permutation import sort_rows
from .._csr.triplets import Terms
from .patches import Changes, Patches


def number_entries(backend: Backend, patches: Patches) -> Csr:
    """Returns the pattern, with each entry's number for its value.

    The entry of slot s has the number 2 s + 2, and its mirror image the next.
    """
    xp, positions, (rows, row_numbers, *_) = backend.xp, len(patches.lanes), patches.numbering
    indptr = xp.zeros(rows + 1, np.int64)
    backend.run("measure_patch_rows", (), positions, *patches.slices, rows, row_numbers, indptr[1:])
    backend.accumulate(indptr)
    listed = Csr(patches.shape, indptr, *(xp.empty(patches.nnz, np.int32) for _ in range(2)))
    backend.run("list_patch_entries", (), positions, *patches.slices, *patches.numbering, listed)
    return sort_rows(backend, Unsorted.of(listed))


def count_copiers(backend: Backend) -> int:
    """Returns the threads of a copy that follows new values. Each notes the last that it saw."""
    return 2 * backend.limits.warps * LANES


def bind_copy(
    backend: Backend, patches: Patches, numbers: Array, target: Array, seen: int | None = None
) -> BoundKernel:
    """Returns the kernel that copies the values of the entries with those numbers.

    With `seen`, which has 64 bits for each copier, it does nothing unless they have changed.
    """
    return backend.bind_arrays(
        "copy_patch_values", (target.dtype,), count_copiers(backend) if seen else len(numbers),
        patches.words, *patches.contents, len(numbers), numbers, seen, target,
        grain=primitives.LIGHT,
    )  # fmt: skip


def to_csr(backend: Backend, patches: Patches) -> Csr:
    numbers, data = (
        number_entries(backend, patches),
        backend.xp.empty(patches.nnz, patches.values.dtype),
    )
    bind_copy(backend, patches, numbers.data, data)()
    return numbers._replace(data=data)


def read_diagonal(backend: Backend, patches: Patches) -> Array:
    rows, row_numbers, *_ = patches.numbering
    diagonal = backend.xp.zeros(rows, patches.values.dtype)
    backend.run(
        "read_patch_diagonal", (diagonal.dtype,), len(patches.lanes),
        *patches.slices, row_numbers, patches.values, diagonal,
    )  # fmt: skip
    return diagonal


def with_own_values(backend: Backend, patches: Patches) -> Patches:
    changes = Changes(backend)
    if patches.changes.mirrors is not None:
        changes.adopt(backend, backend.copy(patches.changes.mirrors))
    words, values = backend.copy(patches.words), backend.copy(patches.values)
    return replace(patches, words=words, values=values, changes=changes)


class PatchTerms(NamedTuple):
    """`Terms` that go by entry number, so that one thread finds those of a pair."""

    patches: Patches
    entries: int  # that have terms
    terms: Array
    starts: Array | None

    @classmethod
    def of(cls, backend: Backend, patches: Patches, terms: Terms, numbers: Array) -> PatchTerms:
        """Entry e of `terms` has the number `numbers[e]`."""
        xp, values, index = backend.xp, patches.values, terms.terms.dtype
        if patches.pairs and patches.changes.mirrors is None:
            patches.changes.adopt(backend, xp.empty(len(values), values.dtype))
        # With no pairs, only even numbers occur, and the lists need no room for the others.
        count, step = 2 * len(values) + 2, 1 if patches.pairs else 2
        if terms.starts is None:
            listed = primitives.full(backend, count, np.iinfo(index).max, index)
            primitives.scatter(backend, listed, numbers, terms.terms)
            return cls(patches, terms.entries, backend.copy(listed[::step]), None)
        listed, starts, sorted_numbers = terms.into_slots(backend, numbers, count)
        keys = backend.copy(sorted_numbers, np.int32)
        firsts = primitives.count_below(backend, keys, count // step + 1, step)
        return cls(patches, terms.entries, listed, primitives.gather(backend, starts, firsts))

    @property
    def nbytes(self) -> int:
        return self.terms.nbytes + (0 if self.starts is None else self.starts.nbytes)

    def bind_sum(
        self, backend: Backend, given: Array, target: Array, conjugate: bool, add: bool
    ) -> BoundKernel:
        """Does as `Terms.bind_sum` does, for the `target` that is the patches' values."""
        (_, changes, hermitian), real = self.patches.contents, real_type(given.dtype)
        slots = len(target) if self.entries else 0  # A slot with no term still loads `given[0]`.
        return backend.bind_arrays(
            "refill_patches", (target.dtype, real, self.terms.dtype), slots,
            self.patches.words, target, changes, hermitian, self.patches.pairs > 0, conjugate, add,
            self.starts, self.terms, given.view(real), grain=primitives.LIGHT,
        )  # fmt: skip
