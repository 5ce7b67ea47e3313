"""Converts input values to a matrix's dtype, and refuses those that it cannot hold."""

from __future__ import annotations

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import Array, DType, natural_type, real_type
from .arrays import Csr

ROUNDS_TO_INFINITY = 2.0**128 - 2.0**103  # the least double that overflows a float32


def as_words(array: Array) -> Array:
    """View contiguous numbers as unsigned words: one for a real number, and two for a complex."""
    return array.view(f"u{array.itemsize >> (array.dtype.kind == 'c')}")


def as_values(backend: Backend, data: Array, dtype: DType | None) -> Array:
    """Return `data` in a type that is wide enough to sum it in, before it is rounded to `dtype`.

    With no `dtype`, the user has not asked for rounding, so an integer that needs it is refused.
    """
    if dtype is not None:
        return backend.asarray(data, np.result_type(natural_type(data.dtype), real_type(dtype)))
    if data.dtype.kind in "iu" and data.itemsize == 8:
        kernel = ("find_inexact", (data.dtype.name,), data.size, data)
        if (entry := primitives.find(backend, *kernel)) is not None:
            integer = primitives.element(backend, data.reshape(-1), entry)
            raise ValueError(
                f"the matrix holds the integer {integer}, which float64 cannot; to round it, "
                "pass dtype='float64' where the matrix is made, or convert it with astype(float)"
            )
    return backend.asarray(data, natural_type(data.dtype))


def in_double(backend: Backend, csr: Csr) -> Csr:
    return csr._replace(data=backend.asarray(csr.data, np.result_type(csr.data.dtype, np.float64)))


def cast(backend: Backend, data: Array, dtype: DType, option: str) -> Array:
    """Return `data` as `dtype`, which the user asked for with `option`."""
    if data.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"{option}={dtype} would drop the imaginary parts of a complex matrix")
    if data.dtype.kind in "fc" and not np.can_cast(data.dtype, dtype):
        check_overflow(backend, data, f"{option}={dtype}")
    return backend.asarray(data, dtype)


def may_overflow(backend: Backend, data: Array, dtype: DType) -> bool:
    """Return whether adding these numbers to a finite value of `dtype` might overflow.

    It is false during the capture of a CUDA graph too, where `widened` has refused wider numbers.
    """
    if not data.size or np.can_cast(data.dtype, dtype) or backend.capturing():
        return False
    limits = np.finfo(dtype)
    harmless = float(limits.max) * float(limits.epsneg) / 2 / data.size
    return _first_large(backend, data, harmless) is not None


def check_overflow(backend: Backend, data: Array, limit: str) -> None:
    """Refuse a double that single precision would make infinite. `limit` names that type."""
    if (entry := _first_large(backend, data, ROUNDS_TO_INFINITY)) is not None:
        raise ValueError(f"the value {primitives.element(backend, data, entry)} overflows {limit}")


def _first_large(backend: Backend, data: Array, limit: float) -> int | None:
    """Return the position of the first number with a finite part of magnitude `limit` or more."""
    parts = data.view(np.float64)
    part = primitives.find(backend, "find_large", (), len(parts), parts, float(limit))
    return None if part is None else part * parts.itemsize // data.itemsize
