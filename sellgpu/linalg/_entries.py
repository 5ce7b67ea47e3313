"""The matrix behind an operator of any kind, for code that needs its entries."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator

from .._base.arrays import is_cupy
from .._matrix import SELLMatrix
from .._operators.algebra import Expression
from .._operators.interface import NoEntries
from ._placement import Placement
from ._preconditioners.diagonal import sparse_square_share
from ._share import Distributed

MATRIX_OPERATOR = type(aslinearoperator(np.eye(1)))  # SciPy's wrapper, whose `A` is the matrix


def unwrapped(A: Any) -> Any:
    return A.A if isinstance(A, MATRIX_OPERATOR) else A


def readable_matrix(placement: Placement, A: Any) -> Any:
    """Returns A as a `SELLMatrix` or a `DistributedMatrix`.

    It is None if the entries cannot be read, or are those of a lazy product that is not sparse.
    """
    if isinstance(A, np.ndarray) or is_cupy(A):
        A = scipy.sparse.csr_array(placement.moved(A, None))
    if isinstance(A := placement.converted(A), Expression):
        with suppress(NoEntries):
            A = sparse_square_share(A).own
    return A if isinstance(A, SELLMatrix | Distributed) else None
