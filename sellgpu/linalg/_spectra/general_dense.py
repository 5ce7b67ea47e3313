"""All pairs of a small problem, which `eigs` leaves to LAPACK as SciPy's does."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from ..._base.types import Array
from .accuracy import ROUNDING, UNRESOLVED, least_accuracy
from .operands import Operands
from .pencil import Pencil


def solve_dense_pencil(operands: Operands) -> tuple[Array, Array]:
    """Returns on the host all pairs of any pencil, in LAPACK's order. It checks the finite ones."""
    pencil = Pencil(operands, "M", None, is_hermitian=False)
    A, M = (operands.dense(a) if a in operands.operators else None for a in "AM")
    values, vectors = scipy.linalg.eig(A, M)
    eps, exponent, count = pencil.space.eps, pencil.M.exponent if pencil.M else 0, 0
    for value, x in zip(values.astype(complex), vectors.T.astype(complex), strict=True):
        if np.isfinite(value):
            w, Mx = (
                value * 2.0**-pencil.value_exponent,
                (x if M is None else M @ x) * 2.0**-exponent,
            )
            residual, enough = (
                A @ x * 2.0**-pencil.A.exponent - w * Mx,
                least_accuracy(eps) * abs(w),
            )
            is_plain = np.linalg.norm(residual) < enough * np.linalg.norm(Mx)
            count += not (
                is_plain or pencil.resolves(w, x, Mx, residual, enough, (ROUNDING + len(x)) * eps)
            )
    if count:
        advice = "Ask eigs for fewer values, with a sigma near them"
        raise np.linalg.LinAlgError(UNRESOLVED.format(count, advice))
    return values, vectors
