"""Compares and searches the patterns of canonical CSR matrices in a back end's memory."""

from __future__ import annotations

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import Csr, on_entries
from .values import as_words


def are_twins(backend: Backend, a: Csr, b: Csr, conjugated: bool) -> bool:
    """Return whether two matrices are equal bit for bit.

    If one has been `conjugated`, imaginary parts that are zero may differ in sign.
    """
    return have_same_pattern(backend, a, b) and are_same(backend, a.data, b.data, conjugated)


def have_same_pattern(backend: Backend, a: Csr, b: Csr) -> bool:
    return (
        (a.shape, len(a.indices)) == (b.shape, len(b.indices))
        and are_same(backend, a.indptr, b.indptr)
        and are_same(backend, a.indices, b.indices)
    )


def are_same(backend: Backend, first: Array, second: Array, conjugated: bool = False) -> bool:
    """Return whether two arrays of one length are equal, as `are_twins` means it. This waits."""
    first, second = as_words(first), as_words(second)
    pair = (len(first), first, second, conjugated)
    return primitives.find(backend, "find_difference", (first.dtype,), *pair) is None


def find(backend: Backend, wanted: Csr, within: Csr) -> Array:
    """Return the position in `within` of each entry of `wanted`, or -1. Their shapes are equal."""
    positions = backend.xp.empty(len(wanted.indices), np.int64)
    on_entries(backend, "find_entries", (), wanted, within, positions)
    return positions


def require_within(backend: Backend, name: str, given: Csr, A: Csr, equal: bool) -> Array:
    """Return the position in A of each entry of `given`, or raise for one that A lacks.

    With `equal`, also raise for an entry of A that `given` lacks.
    """
    if given.shape != A.shape:
        raise ValueError(f"{name} has shape {given.shape}, but the matrix has {A.shape}")
    positions = find(backend, given, A)
    if (extra := _first_missing(backend, given, positions)) is not None:
        raise ValueError(f"{name} has an entry in {extra}, where the matrix has none")
    if equal and len(positions) != len(A.indices):
        missing = _first_missing(backend, A, find(backend, A, given))
        raise ValueError(f"{name} has no entry in {missing}, where the matrix has one")
    return positions


def spread(backend: Backend, name: str, given: Csr, A: Csr) -> Array:
    """Return the values of `given` in the order of A's entries, with 0 where it has none."""
    positions = require_within(backend, name, given, A, equal=False)
    if len(positions) == len(A.indices):
        return given.data
    values = backend.xp.zeros(len(A.indices), given.data.dtype)
    return primitives.scatter(backend, values, positions, given.data)


def diagonal_extent(shape: tuple[int, int], k: int) -> tuple[int, int, int]:
    """Return the row and the column at which diagonal k starts, and its length."""
    rows, columns = shape
    row, column = min(max(-k, 0), rows), min(max(k, 0), columns)
    return row, column, min(rows - row, columns - column)


def diagonal(backend: Backend, csr: Csr, k: int = 0) -> Array:
    row, column, length = diagonal_extent(csr.shape, k)
    positions = backend.xp.empty(length, np.int64)
    backend.run("find_diagonal", (), len(positions), row, column, csr, positions)
    return primitives.gather(backend, csr.data, positions)


def _first_missing(backend: Backend, csr: Csr, positions: Array) -> str | None:
    if (entry := primitives.first_outside(backend, positions, 0, 2**62)) is None:
        return None
    row = np.searchsorted(backend.to_host(csr.indptr), entry, "right") - 1
    return f"row {row}, column {primitives.element(backend, csr.indices, entry)}"


def entry_rows(backend: Backend, csr: Csr) -> Array:
    """Return the row of each entry."""
    rows = backend.xp.empty(len(csr.indices), np.int32)
    on_entries(backend, "find_rows", (), csr, rows)
    return rows
