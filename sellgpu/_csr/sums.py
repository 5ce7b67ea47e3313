"""Linear combinations of CSR matrices, and sums of the magnitudes in their rows."""

from __future__ import annotations

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array, DType
from .arrays import Csr, on_rows


def zero_matrix(backend: Backend, shape: tuple[int, int], dtype: DType) -> Csr:
    xp = backend.xp
    return Csr(shape, xp.zeros(shape[0] + 1, np.int64), xp.empty(0, np.int32), xp.empty(0, dtype))


def multiply_magnitudes(
    backend: Backend, a: Csr, x: Array = None, scale: Array = None, onto: Array | None = None
) -> Array:
    """Returns `onto` with `scale * (abs(a) @ x)` added, where None stands for a vector of ones."""
    sums = backend.xp.empty(a.shape[0], np.float64) if onto is None else onto
    on_rows(backend, "add_row_magnitudes", (a.data.dtype,), a, x, scale, onto, sums)
    return sums


def infinity_norm(backend: Backend, csr: Csr) -> float:
    """Return the largest sum of the magnitudes in a row. This waits for the device."""
    return float(backend.to_host(multiply_magnitudes(backend, csr)).max(initial=0))


def add(backend: Backend, a: Csr, factor: complex, b: Csr) -> Csr:
    """Return `a + factor * b`, for values that are both float64 or both complex128.

    An entry that cancels is kept, so the pattern depends only on the patterns of `a` and `b`.
    """
    assert a.data.dtype == b.data.dtype
    xp, rows, dtype = backend.xp, a.shape[0], a.data.dtype
    operands, indptr = (a, complex(factor), b), xp.zeros(rows + 1, np.int64)
    backend.run("add_rows", (dtype,), rows, *operands, Csr(a.shape, indptr, None, None))
    backend.accumulate(indptr)
    entries = primitives.last(backend, indptr)
    total = Csr(a.shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
    if entries:  # An empty array's address may be 0, which the kernel would take for None.
        backend.run("add_rows", (dtype,), rows, *operands, total)
    return total
