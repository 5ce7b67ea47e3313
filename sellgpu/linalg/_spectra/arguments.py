"""The checks of the arguments that `eigs` and `eigsh` have in common."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from ..._base.arrays import is_cupy
from ..._base.checks import bad_value, check_count, check_real
from .operands import Operands


def check_arguments(
    operands: Operands,
    k: Any,
    sigma: Any,
    ncv: Any,
    maxiter: Any,
    tol: Any,
    is_hermitian: bool = True,
) -> dict[str, Any]:
    """Returns the settings of the restarted method."""
    operands.check_square()
    if (v0 := operands.arrays.get("v0")) is not None:
        operands.check_vector("v0", v0 if is_hermitian else v0.real, operands.shape[0])
    if "OPinv" in operands.operators and sigma is None:
        raise ValueError("OPinv is the inverse of A - sigma * M, and so needs sigma")
    if "Minv" in operands.operators and ("M" not in operands.operators or sigma is not None):
        raise ValueError("Minv is only for a problem that has M and no sigma")
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k <= 0:
        raise bad_value("k", k, "an integer greater than 0")
    # The last value may bring its conjugate.
    most, name = (k, "k") if is_hermitian else (k + 1, "k + 1")
    n = operands.whole_shape[0]
    size = min(check_count("ncv", ncv) or max(2 * k + 1, 20), n)
    if size <= most < n:
        raise ValueError(f"ncv must be greater than {name}, which is {most}, not {ncv}")
    return {
        "k": int(k),
        "ncv": int(size),
        "maxiter": check_count("maxiter", maxiter),
        "tol": max(check_real("tol", tol), 0),
    }


def allow_all_pairs(operands: Operands, A: Any, is_hermitian: bool = True) -> None:
    """Warns that LAPACK finds all pairs. As in SciPy, that is an error unless A is dense."""
    k, n, M = operands.settings["k"], operands.whole_shape[0], operands.operators.get("M")
    ours, dense, less = ("eigsh", "eigh", "") if is_hermitian else ("eigs", "eig", " - 1")
    if not (isinstance(A, np.ndarray) or is_cupy(A)) or not (
        M is None or hasattr(M, "toarray") or not hasattr(M, "matvec")
    ):
        raise TypeError(
            f"k must be less than the order of A{less}, which is {n - bool(less)}, not {k}; for "
            f"all eigenvalues use scipy.linalg.{dense} on dense arrays"
        )
    message = f"k >= N{less}, so {ours} uses scipy.linalg.{dense}"
    warnings.warn(message, RuntimeWarning, stacklevel=5)
