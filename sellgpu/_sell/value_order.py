"""Decides which order a flat array of values is in, or asks the user."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import scipy.sparse

from .._backends import Backend, open_named
from .._base.checks import bad_value, listed
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.given_order import GivenOrder

ORDERS = ("csr", "given")


def check_order(order: object) -> None:
    if order is not None and not (isinstance(order, str) and order in ORDERS):
        raise bad_value("order", order, listed(ORDERS))


class ValueOrders:
    """The two orders in which one orientation of a matrix takes flat values."""

    def __init__(self, backend: Backend, nnz: int, given: GivenOrder | None) -> None:
        """`given` is None if the matrix was not made from an array of values that the user has."""
        self._backend, self._nnz, self.given = backend, nnz, given
        self.csr = GivenOrder((nnz,))
        self._differ = None if given and given.may_be_mistaken(nnz) else False

    def flipped(self) -> ValueOrders:
        return ValueOrders(self._backend, self._nnz, self.given and self.given.flipped())

    def choose(
        self, order: object, shape: tuple[int, ...], pattern: Callable[[], Csr]
    ) -> GivenOrder:
        """Return the order of values of that shape, which is `self.csr` if they need no map."""
        check_order(order)
        given, nnz = self.given, self._nnz
        fits_given = given is not None and shape in (given.shape, (given.size,))
        if order == "given":
            if given is None:
                raise ValueError(
                    "order='given' is not available, since this matrix does not know the order of "
                    "the values that it was made from; use order='csr', or an Assembler's refill"
                )
            if not fits_given:
                raise ValueError(
                    f"with order='given', values must have shape {given.shape}, like the data that "
                    f"the matrix was made from, not {shape}"
                )
            return self.csr if given.kind == "sorted" and not given.transposed else given
        if order is None and (self._is_ambiguous(pattern) if shape == (nnz,) else fits_given):
            raise ValueError(
                "values can be in two orders here, since the data that the matrix was made from "
                "is not in that of A.tocsr().data. Pass order='given' for the order of that data, "
                "or order='csr' for the order of A.tocsr().data, where each row's columns ascend"
            )
        if shape != (nnz,):
            raise ValueError(f"values must have shape ({nnz},), one for each entry, not {shape}")
        return self.csr

    def _is_ambiguous(self, pattern: Callable[[], Csr]) -> bool:
        if self._differ is None:
            assert self.given
            with (backend := self._backend).activate():
                if backend.capturing():  # Comparing the orders would wait for the device.
                    return True
                self._differ = self.given.differs(backend, pattern())
        return self._differ


def as_matrix(backend: Backend, order: GivenOrder, within: Csr) -> scipy.sparse.csr_array:
    """Return the matrix of ones that takes values in that order to those of the CSR entries."""
    terms, positions = order.locate(backend, within, add=False)
    codes, nnz = backend.to_host(terms.terms), len(within.indices)
    sign = codes.dtype.type(1 << (8 * codes.itemsize - 1))
    starts = np.arange(nnz + 1) if terms.starts is None else backend.to_host(terms.starts)
    rows = np.arange(nnz) if positions is None else backend.to_host(positions)
    places = np.repeat(rows, np.diff(starts.astype(np.int64))), (codes & ~sign).astype(np.int64)
    weights = np.where(codes & sign, np.float32(-1), np.float32(1))
    return scipy.sparse.csr_array((weights, places), (nnz, order.size))


def to_entries(given: GivenOrder, a: scipy.sparse.csr_array) -> Array | None:
    """Return the entry of `a` that each value is added to, in an array shaped like the values.

    The entries are counted by columns if `given` is transposed. It is None for an order that
    flips signs or gives values to what is no entry. Files hold this, unless the kind is "sorted".
    """
    if given.kind == "terms":
        terms = given.arrays[0]
        return np.argsort(terms).reshape(given.shape) if (terms < a.nnz).all() else None
    a = a.T.tocsr() if given.transposed else a
    pattern = Csr(a.shape, a.indptr.astype(np.int64), a.indices.astype(np.int32), None)
    try:
        return given.entries(open_named("cpu", None, None), pattern).reshape(given.shape)
    except ValueError:  # A DIA matrix had zeros on its diagonals.
        return None


def from_entries(entries: Array | None, transposed: bool, nnz: int) -> GivenOrder:
    """Check what `to_entries` returned, and undo it. None stands for sorted values."""
    if entries is None:
        return GivenOrder((nnz,), transposed=transposed)
    flat = entries.ravel().astype(np.int64)
    if ((flat < 0) | (flat > nnz)).any() or not np.bincount(flat, minlength=nnz)[:nnz].all():
        raise ValueError("the stored order of the values does not fit the matrix")
    index = np.int32 if nnz < 2**31 else np.int64
    return GivenOrder(entries.shape, "entries", (flat.astype(index),), transposed)


def to_state(backend: Backend, given: GivenOrder | None) -> dict[str, Any] | None:
    """Return it as a pickle holds it: plain numbers and NumPy arrays."""
    if given is None:
        return None
    with backend.activate():
        return asdict(given.moved(lambda a: backend.to_host(backend.asarray(a))))
