"""Asks about a matrix that may be half of a symmetric one, and fills in the other half."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._csr.checks import check_indices

MIRRORS = {"symmetric": np.positive, "hermitian": np.conjugate, "skew-symmetric": np.negative}
SYMMETRIES = ("general", *MIRRORS)


def refuse_one_triangle(a: Any, sides: tuple[str, ...]) -> None:
    """Raise if the sparse matrix `a` has only one of these triangles."""
    if not sides or a.shape[0] != a.shape[1] or a.nnz == 0:
        return
    a = a.tocoo(copy=False)
    # Stored zeros complete a block on the diagonal, and anywhere else they prove nothing.
    patterns = [a.coords, a.nonzero()] if 0 < np.count_nonzero(a.data) < a.nnz else [a.coords]
    for side in sides:
        if any(_is_upper_triangle(*(each if side == "upper" else each[::-1])) for each in patterns):
            hermitian = " or symmetry='hermitian'" * (a.dtype.kind == "c")
            raise ValueError(
                f"the file has only the {side} triangle, and does not say whether the matrix is "
                f"symmetric. Pass symmetry='symmetric'{hermitian} to mirror it, or "
                "symmetry='general' to take it as it is (--symmetry on the command line)"
            )


def completed(a: Any, symmetry: str) -> Any:
    """Return the sparse matrix `a` with the mirror image of each entry that lacks one."""
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"a {symmetry} matrix must be square, not {a.shape[0]} x {a.shape[1]}")
    if a.format in ("csr", "csc"):
        check_indices(a, a.indptr, a.indices)
    if a.dtype.kind in "biu":  # Narrow integers would wrap around in a sum or a negative.
        a = a.astype(np.result_type(a.dtype, np.int64))
    stored = scipy.sparse.csr_array(a.tocoo()).tocoo()
    rows, columns = stored.coords
    images = MIRRORS[symmetry](stored.data)
    opposite = np.ravel(stored.tocsr()[columns, rows]) if stored.nnz else images

    # Whole blocks on the diagonal, as in SBAIJ, have both entries, which rounding may set apart.
    units = np.sqrt(abs(stored.diagonal()))
    scale = np.maximum(abs(images), units[rows] * units[columns])
    tolerance = np.sqrt(np.finfo(units.dtype).eps)
    with np.errstate(all="ignore"):
        differ = (images != 0) & (opposite != 0) & (abs(opposite - images) > tolerance * scale)
    if differ.any():
        at = differ.argmax()
        i, j = rows[at], columns[at]
        clash = f" and {opposite[at]} at ({j}, {i})"
        if i == j:
            clash = f", and the diagonal must be {'real' if symmetry == 'hermitian' else 0}"
        raise ValueError(
            f"the matrix is not {symmetry}: counting from 0, it has {stored.data[at]} at "
            f"({i}, {j}){clash}"
        )
    new = (opposite == 0) & (rows != columns)
    places = np.append(rows, columns[new]), np.append(columns, rows[new])
    return scipy.sparse.coo_array((np.append(stored.data, images[new]), places), a.shape)


def _is_upper_triangle(rows: Any, columns: Any) -> bool:
    """PETSc's SBAIJ keeps whole blocks on the diagonal, so the triangle may be one of blocks."""
    block_size = max(int((rows - columns).max()), 0) + 1
    block_rows, block_columns = rows // block_size, columns // block_size
    if (block_rows > block_columns).any() or (block_rows == block_columns).all():
        return False
    _, entries_in_blocks = np.unique(block_rows[block_rows == block_columns], return_counts=True)
    return bool((entries_in_blocks >= block_size**2).all())
