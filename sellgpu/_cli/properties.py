"""The properties of a matrix that decide the choice of solver.

Each is judged entry by entry or row by row. A tolerance taken from the whole matrix would let one
large entry, such as a penalty for a boundary condition, hide what the others are like.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._base.types import Array

# Assembly often leaves the two triangles a few roundings apart.
ROUNDINGS = 100


def is_symmetric(a: Any, *, conjugate: bool) -> bool:
    """Return whether a CSR matrix equals its transpose, or its conjugate transpose, but for noise.

    Two mirror entries may differ by the rounding of their own size, or by that of their neighbours,
    since an entry that cancels in assembly is left with nothing but noise. The answer is the same
    for ``D @ a @ D`` with any positive diagonal ``D``, so it does not depend on units.
    """
    if a.shape[0] != a.shape[1]:
        return False
    tolerance = ROUNDINGS * np.finfo(a.dtype).eps
    difference = (a - (a.T.conj() if conjugate else a.T)).tocoo()
    if difference.nnz == 0:
        return True
    i, j = difference.coords
    sizes = abs(a).astype(np.float64)
    sizes = sizes.maximum(sizes.T)
    with np.errstate(all="ignore"):
        unit, coupling = _units_and_couplings(sizes)
        neighbours = np.minimum(coupling[i], coupling[j]) * unit[i] * unit[j]
        allowed = tolerance * np.fmax(sizes[i, j], neighbours)
    return bool((np.isfinite(difference.data) & (abs(difference.data) <= allowed)).all())


def symmetry(a: Any) -> str:
    """Return the word for the symmetry of a square CSR matrix."""
    is_complex = a.dtype.kind == "c"
    if is_symmetric(a, conjugate=True):
        return "Hermitian" if is_complex else "symmetric"
    if is_complex and is_symmetric(a, conjugate=False):
        return "complex symmetric"
    return "not symmetric"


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
    with np.errstate(all="ignore"):
        ratios = _off_diagonal(sizes).sum(axis=1) / sizes.diagonal()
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


def _units_and_couplings(sizes: Any) -> tuple[Array, Array]:
    """Return each unknown's unit, and each row's largest off-diagonal entry in those units.

    The units scale the diagonal to 1, and a row with no diagonal entry takes its unit from its
    neighbours. No coupling counts for more than the diagonal does.
    """
    unit = np.sqrt(sizes.diagonal())
    off_diagonal = _off_diagonal(sizes)

    def largest_in_each_row(units: Array) -> Array:
        scale = scipy.sparse.diags_array(np.where(units > 0, 1 / units, 0))
        return (off_diagonal @ scale).max(axis=1).toarray()

    unit = np.where(unit > 0, unit, largest_in_each_row(unit))
    return unit, np.fmin(largest_in_each_row(unit) / unit, 1)


def _off_diagonal(a: Any) -> Any:
    rest = a.copy()
    rest.data[np.arange(a.shape[0]).repeat(np.diff(a.indptr)) == a.indices] = 0
    return rest
