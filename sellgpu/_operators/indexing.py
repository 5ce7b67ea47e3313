"""Reads the key of `A[rows, columns]`, with the meaning that it has for SciPy's sparse arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends import Backend
from .._base.arrays import is_cupy

ALL = slice(None)


def rows_and_columns(backend: Backend, shape: tuple[int, int], key: Any) -> list[NDArray[Any]]:
    """Returns the numbers of the rows and of the columns, or raises unless they give a matrix."""
    keys = list(key) if isinstance(key, tuple) else [key]
    gap = next((place for place, k in enumerate(keys) if k is Ellipsis), len(keys))
    given = keys[:gap] + keys[gap + 1 :]
    if len(given) > 2:
        raise IndexError(f"a matrix takes at most 2 indices, not {len(given)}")
    keys[gap : gap + 1] = [ALL] * (2 - len(given))
    rows, columns = (k if isinstance(k, slice) else _as_array(backend, k) for k in keys)

    if isinstance(rows, np.ndarray) and isinstance(columns, np.ndarray):
        # Two arrays broadcast. Only a column against a row selects a submatrix.
        if rows.shape[1:] != (1,) or columns.shape[:-1] not in ((), (1,)) or rows.dtype == bool:
            raise IndexError(
                "two index arrays pick single entries, which A.tocsr() can do. For the submatrix "
                "with those rows and columns, write A[np.ix_(rows, columns)]"
            )
        rows, columns = rows.ravel(), columns.ravel()
    return [_numbers("row", rows, shape[0]), _numbers("column", columns, shape[1])]


def _as_array(backend: Backend, key: Any) -> NDArray[Any]:
    array = backend.to_host(backend.asarray(key)) if is_cupy(key) else np.asarray(key)
    if array.size and array.dtype.kind not in "biu":
        kind = array.dtype if array.ndim else type(key).__name__
        raise IndexError(f"an index must be a slice, integers or a mask, not {kind}")
    if array.ndim == 0:
        raise IndexError(
            f"the index {array} would not give a matrix; write [{array}] for that row or column, "
            "or use A.tocsr()"
        )
    return array


def _numbers(axis: str, key: slice | NDArray[Any], length: int) -> NDArray[Any]:
    if isinstance(key, slice):
        return np.arange(*key.indices(length))
    if key.ndim != 1:
        raise IndexError(f"the {axis} index must have 1 dimension, not the shape {key.shape}")
    if key.dtype == bool:
        if len(key) != length:
            raise IndexError(
                f"the {axis} mask has length {len(key)}, but there are {length} {axis}s"
            )
        return np.flatnonzero(key)
    for extreme in map(int, (key.min(), key.max()) if key.size else ()):
        if not -length <= extreme < length:
            raise IndexError(f"the {axis} index {extreme} is out of range for {length} {axis}s")
    key = key.astype(np.int32)
    return np.where(key < 0, key + length, key)
