"""Checks and converts new values for an existing matrix, as in `set_values`."""

from __future__ import annotations

import numpy as np

from .._backends import Backend
from .._base.types import Array, DType, natural_type, real_type
from .values import as_values


def rounding_type(given: DType, dtype: DType) -> DType | None:
    """Return the type to round new values to, or None for integers that float64 must hold."""
    return None if given.kind in "iu" and real_type(dtype) == np.float64 else dtype


def widened(backend: Backend, values: Array, dtype: DType, stored: DType) -> Array:
    """Return `values` as a flat, contiguous array of at least the precision of `dtype`.

    `stored` is the type that they will be rounded to. The back end must be active.
    """
    backend.check_device("values", values)
    if values.dtype.kind == "c" != dtype.kind:
        raise ValueError(f"values is complex, and a {dtype} matrix has no imaginary parts")
    may_be_inexact = rounding_type(values.dtype, dtype) is None and values.itemsize == 8
    may_overflow = values.dtype.kind in "fc" and not np.can_cast(values.dtype, stored)
    if (may_be_inexact or may_overflow) and backend.capturing():
        raise RuntimeError(
            f"{values.dtype} values must be checked before they are stored as {stored}, and a "
            f"captured call cannot wait for that; give it {stored} values"
        )
    if may_be_inexact:
        values = as_values(backend, backend.asarray(values), None)
    # Sums are taken before anything is rounded, as in a conversion.
    return backend.asarray(values, np.result_type(natural_type(values.dtype), dtype)).reshape(-1)
