"""`norm`: the norms of a sparse matrix, and of its rows or columns."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._backends import Backend, backend_for
from .._base.arrays import is_sparse
from .._base.checks import bad_value
from .._base.types import natural_type, real_type
from .._csr.arrays import Csr
from .._csr.checks import check_matrix
from .._csr.entrywise import frobenius_norm, row_norms
from .._csr.reading import read_csr
from .._csr.transposes import transpose
from .._interop import takes_tensors
from .._operators.algebra import Algebra
from .._operators.products import linear_map_of
from ._foreign import gpu_of
from ._spectra.svds import svds

FROBENIUS = (None, "fro", "f")


@takes_tensors
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    """Compute a norm of a matrix, or of each row or column, as SciPy's `norm` does.

    Sums are taken in double precision, and scaled so that no power overflows or underflows.

    Parameters
    ----------
    x : SELLMatrix, lazy operator or sparse matrix
        It is read where it is. A lazy operator is multiplied out, except for its 2-norm.
    ord : {None, "fro", 1, -1, 2, inf, -inf} or float, optional
        As for `numpy.linalg.norm`; by default the Frobenius norm, or the 2-norm of vectors. The
        2-norm of a matrix comes from `svds`. The norms of vectors take any number.
    axis : int or pair of ints, optional
        0 gives the norm of each column, and 1 that of each row. A pair names the axes of the
        matrix's rows and columns.

    Returns
    -------
    scalar or numpy.ndarray
        On the host, in the matrix's precision. The counts of ``ord=0`` are integers.

    Examples
    --------
    >>> import scipy.sparse, sellgpu
    >>> A = sellgpu.SELLMatrix(scipy.sparse.csr_array([[3.0, -4.0], [0.0, 1.0]]))
    >>> sellgpu.linalg.norm(A, axis=1)
    array([5., 1.])
    """
    if not (is_sparse(x) or isinstance(x, Algebra)):
        raise TypeError(
            f"x must be a sparse matrix or an operator of sellgpu's, not a {type(x).__name__}; "
            "numpy.linalg.norm takes dense arrays"
        )
    axes, dtype = _axes(axis, len(x.shape)), real_type(natural_type(x.dtype))
    if len(x.shape) == 1:
        return norm(x.reshape(1, -1), None if axis is None and ord in FROBENIUS else ord, 1)[0]
    if len(axes) == 1:
        if not (ord is None or isinstance(ord, numbers.Real)) or math.isnan(ord or 0):
            raise bad_value("ord", ord, "a real number for the norms of vectors")
        norms = _vector_norms(x, 2 if ord is None else float(ord), axes[0])
        return norms.astype(np.intp if ord == 0 else dtype)

    if ord == 2 and min(x.shape) > 1:
        return dtype.type(svds(x, 1, return_singular_vectors=False)[0].item())
    if ord in (*FROBENIUS, 2):  # which are equal for one row or column
        with (backend := _backend_of(x)).activate():
            return dtype.type(frobenius_norm(backend, _entries(backend, x)))
    if ord == -2:
        raise NotImplementedError("ord=-2 is not supported; use svds(x, 1, which='SM')")
    if ord not in (1, -1, math.inf, -math.inf):
        raise bad_value("ord", ord, "None, 'fro', 1, -1, 2, inf or -inf for the norm of a matrix")
    sums = _vector_norms(x, 1, axes[0] if abs(ord) == 1 else axes[1])
    return dtype.type(sums.max(initial=0) if ord > 0 else sums.min())


def _axes(axis: Any, dimensions: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(dimensions))
    if not isinstance(axis, tuple | numbers.Integral):
        raise TypeError(f"axis must be None, an integer or a tuple of integers, not {axis!r}")
    if not (axes := normalize_axis_tuple(axis, dimensions, "axis")):  # type: ignore[arg-type]
        raise ValueError("axis must name at least one axis")
    return axes


def _vector_norms(x: Any, p: float, axis: int) -> Any:
    with (backend := _backend_of(x)).activate():
        a = _entries(backend, x)
        return backend.to_host(row_norms(backend, a if axis else transpose(backend, a), p))


def _backend_of(x: Any) -> Backend:
    """One pass over a matrix on the host would not repay its transfer to a GPU."""
    return linear_map_of(x).backend if isinstance(x, Algebra) else backend_for(gpu_of(x))


def _entries(backend: Backend, x: Any) -> Csr:
    if isinstance(x, Algebra):
        return linear_map_of(x).entries()
    check_matrix(x)
    return read_csr(backend, x, natural_type(x.dtype))
