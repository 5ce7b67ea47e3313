"""Turns a dense matrix into CSR arrays in a back end's memory."""

from __future__ import annotations

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array, DType, natural_type
from .arrays import MAX_DIMENSION, Csr
from .values import cast


def read_dense(
    backend: Backend, name: str, a: Array, dtype: DType | None, keeps_zeros: bool
) -> Csr:
    """Return a NumPy or CuPy matrix, or a vector as one row. The values may share its memory."""
    if a.ndim > 2:
        raise ValueError(f"{name} must have at most 2 dimensions, not {a.ndim}")
    rows, columns = (1, 1, *a.shape)[-2:]
    if max(shape := (rows, columns)) > MAX_DIMENSION:
        raise ValueError(f"{name} has shape {shape}; the limit is {MAX_DIMENSION} rows or columns")
    values = backend.asarray(a, natural_type(a.dtype)).reshape(-1)
    if dtype is not None:
        values = cast(backend, values, dtype, "dtype")

    # An entry's key is its position in the flat array.
    if keeps_zeros:
        keys = primitives.arange(backend, len(values))
    else:
        flags = backend.xp.empty(len(values), np.uint8)
        backend.run(
            "flag_nonzeros", (values.dtype,), len(flags), values, flags, grain=primitives.LIGHT
        )
        keys = primitives.flagged(backend, flags)
        values = primitives.gather(backend, values, keys)
    indices = backend.xp.empty(len(keys), np.int32)
    backend.run("columns_of_keys", (), len(keys), keys, columns, indices)
    return Csr(shape, primitives.count_below(backend, keys, rows + 1, columns), indices, values)
