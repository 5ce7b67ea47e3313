"""What `sellgpu inspect` says about the symmetry, the diagonal and the rows of a matrix.

Each is judged entry by entry or row by row. A tolerance taken from the whole matrix would let one
large entry, such as a penalty for a boundary condition, hide what the others are like.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._matrix import SELLMatrix
from ..linalg._preconditioners.properties import ROUNDINGS, properties_of


def symmetry(A: SELLMatrix) -> str:
    """Return the word for the symmetry of a square matrix."""
    properties = properties_of(A)
    if properties.is_hermitian:
        return "Hermitian" if A.dtype.kind == "c" else "symmetric"
    return "complex symmetric" if properties.is_symmetric else "not symmetric"


def diagonal_signs(a: Any) -> dict[str, int]:
    """Count the diagonal entries of each sign. One that is complex or NaN has no sign."""
    diagonal = a.diagonal()
    is_real = abs(diagonal.imag) <= ROUNDINGS * np.finfo(a.dtype).eps * abs(diagonal.real)
    real = diagonal.real[is_real]
    counts = {"positive": real > 0, "negative": real < 0, "zero": real == 0, "other": ~is_real}
    return {sign: int(np.count_nonzero(which)) for sign, which in counts.items()}


def dominant_rows(a: Any) -> dict[str, int]:
    """Count the rows whose diagonal entry outweighs the rest, equals it, or does neither.

    They are equal if only rounding sets them apart, as in a row of a Laplacian. A zero on the
    diagonal is never dominant.
    """
    sizes = abs(a).astype(np.float64)
    diagonal = sizes.diagonal()
    sizes.data[np.arange(a.shape[0]).repeat(np.diff(sizes.indptr)) == sizes.indices] = 0
    with np.errstate(all="ignore"):
        ratios = sizes.sum(axis=1) / diagonal
    tolerance = ROUNDINGS * float(np.finfo(a.dtype).eps)
    strictly = int(np.count_nonzero(ratios < 1 - tolerance))
    weakly = int(np.count_nonzero(abs(ratios - 1) <= tolerance))
    return {"strictly": strictly, "weakly": weakly, "not": a.shape[0] - strictly - weakly}


def empty_lines(a: Any) -> dict[str, int]:
    """Count the rows and the columns that hold nothing but zeros, whether stored or not."""
    is_nonzero = a != 0
    used_columns = np.zeros(a.shape[1], bool)
    used_columns[is_nonzero.indices] = True
    return {
        "rows": int(np.count_nonzero(np.diff(is_nonzero.indptr) == 0)),
        "columns": int(np.count_nonzero(~used_columns)),
    }
