"""Checks of a sparse input matrix, with errors that name the fault."""

from __future__ import annotations

from typing import Any

from .._base.arrays import is_sparse
from .._base.types import Array, is_supported
from .arrays import MAX_DIMENSION


def check_matrix(a: Any) -> None:
    """Check the kind, the shape and the dtype, without reading an entry."""
    if hasattr(a, "matvec"):
        raise TypeError(
            f"a matrix with stored entries is needed here, not an operator ({type(a).__name__}); "
            "SELLMatrix multiplies out sellgpu's lazy operators, such as A + B, and no others"
        )
    if not is_sparse(a):
        raise TypeError(
            f"a must be a SciPy or cupyx sparse matrix or a SELLMatrix, not {type(a).__name__}; "
            "scipy.sparse.csr_array(a) converts a dense array, and a.to_sparse() a dense tensor"
        )
    if a.ndim != 2:
        raise ValueError(f"a must have 2 dimensions, not {a.ndim}")
    if max(a.shape) > MAX_DIMENSION:
        raise ValueError(f"a has shape {a.shape}; the limit is {MAX_DIMENSION} rows or columns")
    if not is_supported(a.dtype):
        raise TypeError(f"a must hold numbers of at most double precision, not {a.dtype}")


def check_flat(a: Any) -> None:
    """Refuse arrays of several dimensions, which SciPy lets a user assign."""
    indices = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}
    for name in (*indices[a.format], "data") if a.format in indices else ():
        if (array := getattr(a, name)).ndim != 1:
            raise ValueError(f"a.{name} must have 1 dimension, not the shape {array.shape}")


def check_triplets(rows: Array, columns: Array, count: int, shape: tuple[int, int]) -> None:
    if not len(rows) == len(columns) == count:
        raise ValueError(f"a has {len(rows)} rows and {len(columns)} columns for {count} values")
    for indices, size in zip((rows, columns), shape, strict=True):
        if (entry := _first_outside(indices, size)) is not None:
            raise ValueError(
                f"a has an entry in row {rows[entry]}, column {columns[entry]}, "
                f"outside its shape {shape}"
            )


def check_indices(a: Any, indptr: Array, indices: Array) -> int:
    """Check a CSR, CSC or BSR matrix, which SciPy does not. Return how many indices are used."""
    shape, line = (a.shape[::-1], "column") if a.format == "csc" else (a.shape, "row")
    if a.format == "bsr":
        if 0 in a.blocksize:
            raise ValueError(f"a's blocks are empty, with the shape {a.blocksize}")
        shape, line = (shape[0] // a.blocksize[0], shape[1] // a.blocksize[1]), "block row"
    if len(indptr) != shape[0] + 1:
        raise ValueError(f"a.indptr has {len(indptr)} elements for {shape[0]} {line}s")
    if int(indptr[0]) != 0:
        raise ValueError(f"a.indptr must start {line} 0 at 0, not at {indptr[0]}")
    if (falls := indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"a.indptr falls in {line} {int(falls.argmax())}")
    nnz, stored = int(indptr[-1]), min(len(indices), len(a.data))
    if nnz > stored:
        where = int((indptr > stored).argmax()) - 1
        raise ValueError(f"a.indptr passes the {stored} stored entries in {line} {where}")
    if (entry := _first_outside(indices[:nnz], shape[1])) is not None:
        where = int((indptr > entry).argmax()) - 1
        raise ValueError(
            f"a has the index {indices[entry]} in {line} {where}, outside 0 to {shape[1] - 1}"
        )
    return nnz


def _first_outside(indices: Array, size: int) -> int | None:
    if indices.size == 0 or (int(indices.min()) >= 0 and int(indices.max()) < size):
        return None
    return int(((indices < 0) | (indices >= size)).argmax())
