"""`aslinearoperator`: a dense or sparse matrix as an operator of ours."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse.linalg
from numpy.typing import DTypeLike

from .._backends import open_named
from .._base.arrays import as_operand, is_cupy, is_sparse, plain_view
from .._base.checks import check_value_type
from .._csr.dense import read_dense
from .._interop import takes_tensors
from .._matrix import SELLMatrix, from_csr
from .._sell.options import parse_options
from ._foreign import gpu_of
from ._share import Distributed


@takes_tensors
def aslinearoperator(A: Any, *, dtype: DTypeLike | None = None, **options: Any) -> Any:
    """Make an operator of a dense or sparse matrix, whose arithmetic stays on the device.

    Parameters
    ----------
    A : ndarray, tensor, sparse matrix or operator
        A matrix is copied, and a dense vector is one row. A `LinearOperator` is returned as it is,
        and any other object with `shape` and `matvec` is wrapped as SciPy does.
    dtype, **options
        Those of `SELLMatrix`, for a matrix.

    Returns
    -------
    LinearOperator
        For a matrix, a `SELLMatrix`. It stores every element of a dense one, so that
        ``set_values(new.ravel())`` can replace them.

    Examples
    --------
    A sparse matrix plus one of rank 1, which is not multiplied out:

    >>> import numpy as np, scipy.sparse, sellgpu
    >>> U = sellgpu.linalg.aslinearoperator(np.ones((3, 1)))
    >>> (sellgpu.SELLMatrix(scipy.sparse.eye_array(3)) + U @ U.T) @ np.ones(3)
    array([4., 4., 4.])
    """
    if is_sparse(A):
        return SELLMatrix(A.reshape(1, -1) if A.ndim == 1 else A, dtype=dtype, **options)
    if isinstance(A, np.ndarray) or is_cupy(A):
        value_type = None if dtype is None else check_value_type("dtype", dtype)
        chosen, dense = parse_options(options), plain_view(as_operand("A", A))
        with (backend := open_named(chosen.backend, chosen.device, chosen.threads)).activate():
            csr = read_dense(backend, "A", dense, value_type, keeps_zeros=True)
            return from_csr(csr, chosen, backend)
    if dtype is not None or options:
        raise TypeError(f"dtype and options apply only to a matrix, not to a {type(A).__name__}")
    if isinstance(A, Distributed) or gpu_of(A) is not None:  # SciPy's wrapper would break these.
        return A
    return scipy.sparse.linalg.aslinearoperator(A)
