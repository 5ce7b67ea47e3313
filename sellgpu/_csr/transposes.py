"""The transpose and the conjugate of a CSR matrix."""

from __future__ import annotations

from functools import partial

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import ENTRIES, Csr, Unsorted
from .pattern import entry_rows
from .permutation import sort_rows
from .triplets import assemble
from .values import as_words

SHORT_COLUMNS = 128  # entries on average, which are sorted sooner apart than all together


def transpose(backend: Backend, csr: Csr) -> Csr:
    """Return the transpose. Values are only moved, so they may be of any type."""
    return measured_transpose(backend, csr)[0]


def measured_transpose(backend: Backend, csr: Csr) -> tuple[Csr, int | None]:
    """Return the transpose, and the length of its longest row if that was found on the way."""
    xp, shape, entries = backend.xp, csr.shape[::-1], len(csr.indices)
    if backend.limits.is_cpu:
        return assemble(backend, shape, csr.indices, entry_rows(backend, csr), csr.data), None
    if entries >= SHORT_COLUMNS * shape[0]:
        order = primitives.sort_order(backend, csr.indices, shape[0])
        gather = partial(primitives.gather, backend, positions=order)
        indptr = primitives.count_below(backend, gather(csr.indices), shape[0] + 1)
        return Csr(shape, indptr, gather(entry_rows(backend, csr)), gather(csr.data)), None

    cells, ranks = xp.zeros(shape[0] + 2, np.int64), xp.empty(entries, np.int32)
    ranking = csr.indices, cells[1:], ranks, cells[-1:]
    backend.run("rank_in_columns", (), entries, *ranking, grain=primitives.FOLDING)
    backend.accumulate(indptr := cells[:-1])
    moved = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, csr.data.dtype))
    # With few entries to an item, at least its loads are coalesced.
    moving = csr.shape[0], csr, ranks, moved
    backend.run("move_to_columns", (csr.data.itemsize,), entries, *moving, grain=ENTRIES)
    del ranks, ranking, moving
    longest = primitives.last(backend, cells)
    return sort_rows(backend, Unsorted.of(moved)._replace(longest=longest)), longest


def adjoint(backend: Backend, csr: Csr) -> Csr:
    return transpose(backend, conjugate(backend, csr) if csr.data.dtype.kind == "c" else csr)


def conjugate(backend: Backend, csr: Csr) -> Csr:
    return csr._replace(data=conjugate_values(backend, csr.data))


def conjugate_values(backend: Backend, values: Array) -> Array:
    """Return the conjugates of complex values."""
    words = as_words(values)
    result = backend.xp.empty(len(words), words.dtype)
    backend.run(
        "negate_odd_words", (words.dtype,), len(words), words, result, grain=primitives.LIGHT
    )
    return result.view(values.dtype)
