"""Checks the values that a user gives for a matrix that has a type already."""

from __future__ import annotations

import numpy as np

from .._backends import Backend
from .._base.types import Array, DType, natural_type, real_type
from .values import as_values


def rounding_type(given: DType, dtype: DType) -> DType | None:
    """Return the type to round new values to, or None for integers that float64 must hold."""
    return None if given.kind in "iu" and real_type(dtype) == np.float64 else dtype


def widened(backend: Backend, values: Array, dtype: DType) -> Array:
    """Return them plain, flat and no narrower than `dtype`. The back end must be active."""
    backend.check_device("values", values)
    if values.dtype.kind == "c" != dtype.kind:
        raise ValueError(f"values is complex, and a {dtype} matrix has no imaginary parts")
    if rounding_type(values.dtype, dtype) is None and not backend.capturing():
        values = as_values(backend, backend.asarray(values), None)
    # Sums are taken before anything is rounded, as in a conversion.
    return backend.asarray(values, np.result_type(natural_type(values.dtype), dtype)).reshape(-1)
