"""Scaling and norms of a CSR matrix (`_kernels/csr/entrywise.cuh`)."""

from __future__ import annotations

import numpy as np

from .._backends import Backend
from .._backends.protocol import ROW_WALKS
from .._base.types import Array
from .arrays import Csr, on_entries

RUN = 256  # values that one thread sums, in a norm of all the values


def scaled(backend: Backend, a: Csr, factors: Array) -> Csr:
    """Return `a * factors`, elementwise, for plain factors of shape (1, 1), (M, 1) or (1, N)."""
    dtype = factors.dtype
    a = a._replace(data=backend.asarray(a.data, dtype))
    products = backend.xp.empty(len(a.data), dtype)
    strides = (int(length > 1) for length in factors.shape)
    on_entries(backend, "scale_entries", (dtype,), a, factors, *strides, products)
    return a._replace(data=products)


def row_norms(backend: Backend, a: Csr, p: float) -> Array:
    """Return `numpy.linalg.norm(a, p, axis=1)` in double precision. No power overflows."""
    norms = backend.xp.empty(a.shape[0], np.float64)
    backend.run(
        "take_row_norms", (a.data.dtype,), len(norms),
        a.shape[1], a.indptr, a.data, float(p), norms, grain=ROW_WALKS,
    )  # fmt: skip
    return norms


def frobenius_norm(backend: Backend, a: Csr) -> float:
    """Return the 2-norm of all the values, as a tree of norms of runs. This waits."""
    values = a.data
    while len(values):
        starts = backend.asarray(np.append(np.arange(0, len(values), RUN), len(values)))
        values = row_norms(backend, Csr((len(starts) - 1, RUN), starts, None, values), 2)
        if len(values) == 1:
            return backend.to_host(values).item()
    return 0.0
