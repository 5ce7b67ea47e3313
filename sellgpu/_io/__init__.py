"""Defines `load` and `save`. The formats are imported on first use, to keep the import quick."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from .. import _backends
from .._base.checks import check_value_type
from .._base.types import DType, StrPath
from .._matrix import SELLMatrix, with_given_order
from .._sell.options import Options, parse_options


def load(
    path: StrPath,
    *,
    dtype: DTypeLike | None = None,
    symmetry: str | None = None,
    petsc_dtype: str | None = None,
    **options: Any,
) -> SELLMatrix:
    """Read a matrix from a file, whose format is told by its content.

    Parameters
    ----------
    path : str or path-like
        A Matrix Market, Harwell-Boeing, SciPy, NumPy, MATLAB, Octave or PETSc binary file, or a
        table of triplets under a size line. It may be compressed with gzip, bzip2 or xz, or be in
        a tar or zip archive. Where a file has several matrices, ``"system.mat:K"`` names one.
    dtype : dtype, optional
        As for `SELLMatrix`.
    symmetry : {"general", "symmetric", "hermitian", "skew-symmetric"}, optional
        Needed for one triangle in a format that cannot mark a symmetric matrix: PETSc's, or
        triplets. "general" adds nothing. The others add each missing mirror image, in any format.
    petsc_dtype : {"float32", "float64", "float128", "complex64", "complex128"}, optional
        The scalar type of the PETSc that wrote the file. Needed for "complex64", for "float128",
        which is rounded to float64, and where the values could be of either of those.
    **options
        As for `SELLMatrix`. They replace those that `save` stored.

    Returns
    -------
    SELLMatrix
        The whole matrix, also where the file is marked as symmetric and has one triangle.

    Raises
    ------
    ValueError
        If the file is broken, ambiguous, of an unknown or newer format, or unpacks to far more
        than its size suggests. The message has the file, the cause and, in a text file, the line.
    MemoryError
        If the header describes a matrix that cannot fit.
    OSError
        If the file cannot be read.

    Examples
    --------
    >>> import scipy.sparse, sellgpu
    >>> sellgpu.save("identity.mtx", scipy.sparse.eye_array(3))
    >>> sellgpu.load("identity.mtx", dtype="float32").diagonal()
    array([1., 1., 1.], dtype=float32)
    """
    from .errors import naming
    from .reading import read_matrix

    value_type = None if dtype is None else check_value_type("dtype", dtype)
    given = parse_options(options)
    a, stored, order = read_matrix(path, symmetry, petsc_dtype)
    chosen = merge_options(given, stored, value_type)
    with naming(os.fsdecode(path)):
        A = SELLMatrix(a, dtype=value_type, **chosen)
    # The counts differ only in a file with duplicates, which `save` never writes.
    return with_given_order(A, order) if order and A.nnz == a.nnz else A


def save(path: StrPath, A: Any) -> None:
    """Write a matrix to a file. If that fails, an older file of that name stays whole.

    Parameters
    ----------
    path : str or path-like
        Ends in ``.npz`` or ``.mtx``. A ``.npz`` file also keeps the dtype and the options that
        were given explicitly. It opens in every later release, and with `scipy.sparse.load_npz`.
    A : SELLMatrix or sparse matrix
        What to write.

    Raises
    ------
    ValueError
        If `path` has another ending.
    OSError
        If the file cannot be written.
    """
    from .writing import write_matrix

    write_matrix(path, A)


def merge_options(given: Options, stored: Options, dtype: DType | None) -> dict[str, Any]:
    """Lay the given options over the stored ones, less a back end or device that is not here."""
    chosen = given.over(stored, dtype)
    if stored.backend is not None or stored.device is not None:
        found = _backends.open_preferred(chosen.backend, chosen.device, chosen.threads)
        if chosen.backend != found.name:
            chosen = replace(chosen, backend=given.backend)
        if chosen.device != found.device:
            chosen = replace(chosen, device=given.device)
    return chosen.given()
