"""Turns any sparse matrix into checked, canonical CSR arrays in a back end's memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
import scipy.sparse

from .. import _primitives as primitives
from .._backends import Backend
from .._base.arrays import is_cupy
from .._base.types import Array, DType
from .arrays import Csr
from .checks import check_flat, check_indices, check_triplets
from .given_order import GivenOrder
from .pattern import entry_rows
from .transposes import transpose
from .triplets import assemble
from .values import as_values, cast


def read_csr(backend: Backend, a: Any, dtype: DType | None) -> Csr:
    """Return `a` as canonical CSR arrays. They may share its memory, so never write to them."""
    return read_with_order(backend, a, dtype)[0]


def read_with_order(
    backend: Backend, a: Any, dtype: DType | None
) -> tuple[Csr, Callable[[], GivenOrder]]:
    """As `read_csr`. It also returns a function that finds the order of `a.data`."""
    check_flat(a)
    if a.format == "dok":
        a = a.tocoo()  # Its data is in the order of `a.values()`.
    if a.format == "bsr":
        check_indices(a, a.indptr, a.indices)
    # Duplicates are summed before anything is rounded.
    if a.format in ("csr", "csc", "coo"):
        csr, find_order = _read(backend, a, dtype)
    else:
        converted = a.tocsc() if is_cupy(getattr(a, "data", None)) else a.tocsr()
        csr = _read(backend, converted, dtype)[0]
        find_order = partial(_order_of_other_format, backend, a, len(csr.indices))
    if dtype is not None:
        csr = csr._replace(data=cast(backend, csr.data, dtype, "dtype"))
    return csr, find_order


def _read(backend: Backend, a: Any, dtype: DType | None) -> tuple[Csr, Callable[[], GivenOrder]]:
    shape = (int(a.shape[0]), int(a.shape[1]))
    data = backend.asarray(a.data)
    if a.format == "coo":
        rows, columns = _read_triplets(backend, a, shape)
        return _sum(backend, shape, rows, columns, as_values(backend, data, dtype))

    by_rows = a.format == "csr"
    csr, is_canonical = _read_pattern(backend, a, shape if by_rows else shape[::-1])
    csr = csr._replace(data=as_values(backend, data[: len(csr.indices)], dtype))
    find_order: Callable[[], GivenOrder] = partial(GivenOrder, csr.data.shape)
    if not is_canonical:
        csr, find_order = _sum(backend, csr.shape, entry_rows(backend, csr), csr.indices, csr.data)
    if by_rows:
        return csr, find_order
    return transpose(backend, csr), lambda: find_order().flipped()


def _sum(
    backend: Backend, shape: tuple[int, int], rows: Array, columns: Array, data: Array
) -> tuple[Csr, Callable[[], GivenOrder]]:
    csr = assemble(backend, shape, rows, columns, data)
    return csr, partial(GivenOrder.of_triplets, backend, rows, columns, csr._replace(data=None))


def _order_of_other_format(backend: Backend, a: Any, nnz: int) -> GivenOrder:
    def copied(array: Array) -> Array:
        return np.array(backend.to_host(backend.asarray(array)) if is_cupy(array) else array)

    if a.format == "dia":
        return GivenOrder(a.data.shape, "dia", (copied(a.offsets),))
    if a.format == "bsr":
        blocks = int(a.indptr[-1])
        arrays = copied(a.indptr), copied(a.indices[:blocks])
        return GivenOrder((blocks, *a.blocksize), "bsr", arrays)
    return GivenOrder((nnz,))  # LIL keeps its rows sorted.


def _read_triplets(backend: Backend, a: Any, shape: tuple[int, int]) -> list[Array]:
    coordinates = [
        backend.asarray(axis, primitives.position_type(a.row, a.col)) for axis in (a.row, a.col)
    ]
    for axis, size in zip(coordinates, shape, strict=True):
        if len(axis) != len(a.data) or primitives.first_outside(backend, axis, 0, size) is not None:
            check_triplets(a.row, a.col, len(a.data), shape)  # It names the fault.
    return coordinates


def _read_pattern(backend: Backend, a: Any, shape: tuple[int, int]) -> tuple[Csr, bool]:
    """Return the checked pattern, and whether it is canonical: sorted, with no duplicates."""
    if len(a.indptr) != shape[0] + 1:
        _refuse(a)
    index = primitives.position_type(a.indptr, a.indices)
    indptr, indices = backend.asarray(a.indptr, index), backend.asarray(a.indices, index)
    xp, stored = backend.xp, min(len(indices), len(a.data))
    indptr64, found = xp.empty(len(indptr), np.int64), primitives.findings(backend, 4)
    indices32 = indices if index == np.int32 else xp.empty(stored, np.int32)
    backend.run(
        "check_pattern", (index,), max(len(indptr), stored // 4),
        *shape, stored, indptr, indices, indptr64, indices32, found, grain=primitives.FOLDING,
    )  # fmt: skip
    fault, nnz, descents, descents_at_starts = backend.to_host(found).tolist()
    if fault != primitives.NOTHING:
        _refuse(a)
    return Csr(shape, indptr64, indices32[:nnz], None), descents == descents_at_starts


def _refuse(a: Any) -> NoReturn:
    check_indices(a, a.indptr, a.indices)  # It names the fault.
    raise ValueError("a's indices are broken, or were changed while they were read")


def to_scipy(backend: Backend, csr: Csr) -> Any:
    indptr, indices, data = map(backend.to_host, csr[1:])
    index = np.int32 if len(data) < 2**31 else np.int64
    result = scipy.sparse.csr_array(
        (data, indices.astype(index, copy=False), indptr.astype(index, copy=False)), csr.shape
    )
    result.has_canonical_format = True
    return result
