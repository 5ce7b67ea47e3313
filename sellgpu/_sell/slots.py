"""A matrix's pattern with values that are given for one call, and that no other caller sees."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.locks import Guard
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.new_values import widened
from .._csr.transposes import conjugate_values, transpose
from .._csr.values import check_overflow, may_overflow
from .._operators.multiplier import Multiplier
from .layout import Layout
from .stored import Stored


def number_slots(backend: Backend, layout: Layout, transposed: bool) -> Csr:
    """Returns the pattern, or its transpose, with each entry's number for its value."""
    slots = layout.number_entries(backend)
    return transpose(backend, slots) if transposed else slots


class _Scratch(NamedTuple):
    stored: Stored
    multiplier: Multiplier
    guard: Guard


class _ByScope(dict[Hashable, _Scratch]):
    """Unlike a plain dictionary, it can be referred to weakly."""


class Slots:
    """The indices of a matrix, and which of the given values each slot takes.

    With `adjoint`, the values are those of its adjoint. The back end must be active throughout.
    """

    def __init__(self, like: Stored, adjoint: bool) -> None:
        backend, layout = like.backend, like.layout
        self._like, self._conjugates = like, adjoint and like.dtype.kind == "c"
        if not layout.has_slot_for_each_entry:
            layout = like.unshared_layout()
        slots = number_slots(backend, layout, adjoint).data
        index = np.int32 if layout.nnz < 2**31 else np.int64
        padding = primitives.full(backend, len(layout.values), primitives.NOTHING, index)
        entries = primitives.arange(backend, layout.nnz, index)
        self._entries = primitives.scatter(backend, padding, slots, entries)
        self._layout = replace(layout, values=backend.xp.empty(0, layout.values.dtype))
        self._index_bytes = self._layout.nbytes if layout is not like.layout else 0
        self._scratch = _ByScope()

    @property
    def nbytes(self) -> int:
        matrices = [scratch.stored for scratch in list(self._scratch.values())]
        scratch = sum(stored.layout.values.nbytes + stored.scratch_nbytes for stored in matrices)
        return self._index_bytes + self._entries.nbytes + scratch

    @contextmanager
    def lend(self, values: Array) -> Iterator[Multiplier]:
        """Gives the product with these values, in scratch that keeps its launches between calls."""
        scope = self._like.backend.scope()
        if (scratch := self._scratch.get(scope.key)) is None:
            scratch = _Scratch(stored := self._blank(), Multiplier(stored), Guard())
            scope.hold((self._entries, scratch))
            scope.store(self._scratch, scratch)
        with scratch.guard.lock:  # Threads may share a stream.
            self._fill(scratch.stored, values)
            yield scratch.multiplier

    def _blank(self) -> Stored:
        values = self._like.backend.xp.empty(len(self._entries), self._layout.values.dtype)
        return self._like.with_layout(replace(self._layout, values=values))

    def _fill(self, stored: Stored, values: Array) -> None:
        backend, target = stored.backend, stored.layout.values
        if values.shape != (self._layout.nnz,):  # The kernel would read past their end.
            raise ValueError(f"values must have shape ({self._layout.nnz},), not {values.shape}")
        values = widened(backend, values, stored.dtype, target.dtype)
        if may_overflow(backend, values, target.dtype):
            check_overflow(backend, values, f"the stored {target.dtype}")
        values = backend.asarray(values, target.dtype)
        if self._conjugates:
            backend.hold(values := conjugate_values(backend, values))
        backend.run(
            "gather", (target.itemsize, self._entries.dtype), len(target),
            self._entries, values, target, grain=primitives.LIGHT,
        )  # fmt: skip
