"""The order in which a user's matrix held its values, for ``order="given"``."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array
from .arrays import Csr
from .transposes import transpose
from .triplets import Terms, index_type


@dataclass(frozen=True, eq=False)
class GivenOrder:
    """A map from the `data` of an input matrix to the entries of its canonical CSR form.

    It stores a short description of the map, which `locate` expands. Pickles hold its fields.

    ==========  ====================================================================================
    `kind`      `arrays`
    ==========  ====================================================================================
    "sorted"    none: value i is entry i
    "entries"   the entry that each value is added to
    "terms"     the value that each entry takes, as in `Terms`
    "bsr"       the row pointers and column indices of the blocks
    "dia"       the offsets of the diagonals
    ==========  ====================================================================================
    """

    shape: tuple[int, ...]  # of `data`
    kind: str = "sorted"
    arrays: tuple[Array, ...] = ()
    transposed: bool = False  # The map is to the entries of the transpose, as for a CSC matrix.

    @classmethod
    def of_triplets(cls, backend: Backend, rows: Array, columns: Array, csr: Csr) -> GivenOrder:
        """Return the order of the triplets that were summed into `csr`."""
        entries, are_sorted = _find_triplets(backend, rows, columns, csr)
        return cls(rows.shape) if are_sorted else cls(rows.shape, "entries", (entries,))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)

    def flipped(self) -> GivenOrder:
        """Return the order of the same values for the transposed matrix."""
        return replace(self, transposed=not self.transposed)

    def moved(self, move: Any) -> GivenOrder:
        """Return a copy with `move` applied to each array."""
        return replace(self, arrays=tuple(map(move, self.arrays)))

    def may_be_mistaken(self, nnz: int) -> bool:
        """Return whether `differs` can be true. This does not read the pattern."""
        return self.transposed or (self.kind != "sorted" and self.size == nnz)

    def differs(self, backend: Backend, within: Csr) -> bool:
        """Return whether this order and CSR order make different matrices of `nnz` values.

        If `data` had duplicates or padding, such an array cannot be `data` itself. It can still be
        that of the matrix after `sum_duplicates()`.
        """
        nnz = len(within.indices)
        order = self if self.size == nnz else GivenOrder((nnz,), transposed=self.transposed)
        terms, positions = order.locate(backend, within, add=False)
        if positions is None:
            positions = primitives.arange(backend, nnz)
        index = terms.terms.dtype
        pair = (nnz, terms.terms, backend.asarray(positions, index), False)
        return primitives.find(backend, "find_difference", (index,), *pair) is not None

    def locate(self, backend: Backend, within: Csr, add: bool) -> tuple[Terms, Array | None]:
        """Return each entry's terms, and its position in `within` if the order is transposed."""
        if not self.transposed:
            return self._terms(backend, within), None
        numbers = primitives.arange(backend, len(within.indices))
        pattern = transpose(backend, within._replace(data=numbers))
        return self._terms(backend, pattern), pattern.data

    def _terms(self, backend: Backend, pattern: Csr) -> Terms:
        nnz, index = len(pattern.indices), index_type(self.size)
        if self.kind == "sorted":
            return Terms(primitives.arange(backend, nnz, index))
        if self.kind == "terms":
            return Terms(backend.asarray(self.arrays[0]))
        entries = self.entries(backend, pattern)
        order = primitives.sort_order(backend, entries, nnz + 1)
        starts = primitives.count_below(
            backend, primitives.gather(backend, entries, order), nnz + 1
        )
        terms = backend.copy(order[: primitives.last(backend, starts)], index)
        return Terms(terms, backend.copy(starts, index) if len(terms) > nnz else None)

    def entries(self, backend: Backend, pattern: Csr) -> Array:
        """Return the entry that each value is added to, unless the kind is "sorted" or "terms"."""
        if self.kind == "entries":
            return backend.asarray(self.arrays[0])
        arrays = [backend.to_host(backend.asarray(a)).astype(np.int64) for a in self.arrays]
        if self.kind == "bsr":
            rows, columns = _block_triplets(self.shape, *arrays)
        else:
            rows, columns = _diagonal_triplets(self.shape, pattern.shape, *arrays)
            if np.count_nonzero(rows >= 0) > len(pattern.indices):
                raise ValueError(
                    "order='given' cannot serve a DIA matrix with zeros on its diagonals, since "
                    "those are not entries; pass the matrix itself, or use order='csr'"
                )
        return _find_triplets(backend, backend.asarray(rows), backend.asarray(columns), pattern)[0]


def _find_triplets(backend: Backend, rows: Array, columns: Array, csr: Csr) -> tuple[Array, bool]:
    """Return each triplet's entry, and whether triplet i is entry i throughout.

    A triplet with a negative row gets the number of entries.
    """
    nnz = len(csr.indices)
    entries = backend.xp.empty(len(rows), np.int32 if nnz < 2**31 else np.int64)
    moved = primitives.find(
        backend, "find_triplets", (rows.dtype, entries.dtype), len(rows),
        rows, columns, csr, nnz, entries,
    )  # fmt: skip
    return entries, moved is None and len(rows) == nnz


def _block_triplets(shape: tuple[int, ...], indptr: Array, indices: Array) -> list[Array]:
    _, height, width = shape
    block_rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    rows = block_rows[:, None, None] * height + np.arange(height)[:, None]
    columns = indices[:, None, None] * width + np.arange(width)
    return [np.broadcast_to(side, shape).ravel() for side in (rows, columns)]


def _diagonal_triplets(
    shape: tuple[int, ...], matrix_shape: tuple[int, int], offsets: Array
) -> list[Array]:
    """Return the row and the column of each value of a DIA matrix. Padding gets a negative row."""
    columns = np.broadcast_to(np.arange(shape[1]), shape)
    rows = columns - offsets[:, None]
    rows[(rows >= matrix_shape[0]) | (columns >= matrix_shape[1])] = -1
    return [rows.ravel(), columns.ravel()]
