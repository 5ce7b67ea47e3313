"""The pattern of the matrix that a rank gave, to which new values refer. It sends no messages."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._backends import Backend
from .._base.types import Array, DType
from .._csr.given_order import GivenOrder
from .._csr.new_values import rounding_type
from .._csr.values import as_values
from .._sell.value_order import ValueOrders
from ._routing import Gather
from ._split import triplets


class GivenPattern:
    """The rows and columns of the given triplets, in their order and with their duplicates."""

    def __init__(self, given: Any, a: Any) -> None:
        """`a` is the user's matrix `given` as a COO array."""
        form, flags = getattr(given, "format", None), np.ones(a.nnz, bool)
        index = scipy.sparse.get_index_dtype(maxval=max(*a.shape, a.nnz))
        if form in ("csr", "csc") and scipy.sparse.issparse(given):  # which takes half the memory
            indices = (a.col if form == "csr" else a.row).astype(index)
            self._a = type(given)((flags, indices, given.indptr.astype(index)), a.shape)
        else:
            coords = tuple(axis.astype(index) for axis in a.coords)
            self._a = scipy.sparse.coo_array((flags, coords), a.shape)
        self._is_by_columns = form == "csc"
        # The triplets of a DIA matrix or a SELLMatrix are not in the order of any `data`.
        shape = (-1, *given.blocksize) if form == "bsr" else -1
        self._order = None
        if form not in ("dia", None):
            self._order = GivenOrder(flags.reshape(shape).shape, "entries")
        self._by_rows: dict[bool, _CsrOrder] = {}

    def triplets(self, transposed: bool = False) -> Any:
        return self._a.tocoo(copy=False).T if transposed else self._a.tocoo(copy=False)

    def reordering(
        self, host: Backend, order: object, shape: tuple[int, ...], transposed: bool
    ) -> Gather | None:
        """Returns the map from flat values to those of the triplets, or None if they need none."""
        if transposed not in self._by_rows:
            self._by_rows[transposed] = self._find_csr_order(host, transposed)
        orders, from_csr = self._by_rows[transposed]
        return from_csr if orders.choose(order, shape, self.triplets) is orders.csr else None

    def _find_csr_order(self, host: Backend, transposed: bool) -> _CsrOrder:
        keys = _keys(self.triplets(transposed))
        if (keys[1:] > keys[:-1]).all():
            return _CsrOrder(_Orders(host, len(keys), self._order, False), None)
        # The first of an entry's duplicates takes its value, and the others take 0.
        firsts, entries = np.unique(keys, return_index=True)[1], np.full(len(keys), -1)
        entries[firsts] = np.arange(nnz := len(firsts))
        # With duplicates, `nnz` values can only be the `data` after `sum_duplicates()`.
        differ = self._order is not None and (nnz == len(keys) or self._is_by_columns != transposed)
        return _CsrOrder(_Orders(host, nnz, self._order, differ), Gather(entries))

    def values_of(self, host: Backend, matrix: Any, dtype: DType, transposed: bool) -> Array:
        """Returns the values of the triplets that add up to a matrix within the pattern."""
        if _is_stored_like(matrix, self._a.T if transposed else self._a):
            return matrix.data
        new, old = triplets("values", matrix), self.triplets(transposed)
        if new.shape != old.shape:
            raise ValueError(f"values has shape {new.shape}, but this rank gave {old.shape}")
        if all(map(np.array_equal, new.coords, old.coords)):
            return new.data
        known, firsts = np.unique(_keys(old), return_index=True)
        entries = np.searchsorted(known, keys := _keys(new))
        if len(outside := np.flatnonzero(np.append(known, -1)[entries] != keys)):
            raise ValueError(
                f"values has an entry in row {new.row[outside[0]]}, column {new.col[outside[0]]}, "
                "where the matrix that this rank gave has none"
            )
        data = as_values(host, host.asarray(new.data), rounding_type(new.dtype, dtype))
        values = np.zeros(old.nnz, data.dtype)
        with np.errstate(all="ignore"):
            np.add.at(values, firsts[entries], data)
        return values


class _Orders(ValueOrders):
    """The rules for `order`, where it is known already whether the two orders differ."""

    def __init__(self, host: Backend, nnz: int, given: GivenOrder | None, differ: bool) -> None:
        super().__init__(host, nnz, given)
        self._differ = differ


class _CsrOrder(NamedTuple):
    """How one orientation takes flat values."""

    orders: ValueOrders
    from_csr: Gather | None


def _is_stored_like(a: Any, pattern: Any) -> bool:
    """Whether `a` has the very index arrays of `pattern`, so that they need no other check."""
    if not scipy.sparse.issparse(a) or a.format != pattern.format:
        return False
    if (a.shape, a.data.shape) != (pattern.shape, pattern.data.shape):
        return False
    names = ("row", "col") if a.format == "coo" else ("indptr", "indices")
    return all(np.array_equal(getattr(a, name), getattr(pattern, name)) for name in names)


def _keys(a: Any) -> Array:
    """Returns numbers that sort triplets by rows. Complex ones sort by their real part first."""
    if math.prod(a.shape) >= 2**63:
        return a.row + 1j * a.col
    return a.row.astype(np.int64) * a.shape[1] + a.col
