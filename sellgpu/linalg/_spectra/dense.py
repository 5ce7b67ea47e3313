"""Small eigenproblems, which `eigsh` and `lobpcg` leave to LAPACK as SciPy's do."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from ..._base.types import Array
from .accuracy import ROUNDING, UNRESOLVED, least_accuracy
from .operands import NOT_DEFINITE, Operands
from .pencil import Pencil


def solve_densely(
    operands: Operands, mass: str, subset: tuple[int, int] | None = None
) -> tuple[Array, Array]:
    """Returns on the host all pairs, or those from one index to another, in ascending order.

    LAPACK's errors are relative to the largest eigenvalue, so each value is checked as any other.
    """
    pencil = Pencil(operands, mass, None)
    A, M = (operands.dense(a) if a in operands.operators else None for a in ("A", mass))
    try:
        values, vectors = scipy.linalg.eigh(A, M, subset_by_index=subset)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(NOT_DEFINITE.format(mass)) from error
    residuals = A @ vectors - (vectors if M is None else M @ vectors) * values

    wide, eps, count = pencil.space.wide, pencil.space.eps, 0
    for value, x, residual in zip(
        np.ldexp(values.astype(float), -pencil.value_exponent),
        vectors.T.astype(wide) * 2.0**-pencil.vector_exponent,
        residuals.T.astype(wide) * 2.0 ** (-pencil.vector_exponent - pencil.A.exponent),
        strict=True,
    ):
        bound, enough = pencil.error_bound(value, x, residual), least_accuracy(eps) * abs(value)
        rounding = (ROUNDING + len(x)) * eps
        count += not (bound.error < enough or bound.resolves(value, enough, rounding, eps))
    if count:
        advice = "Ask eigsh for fewer values, with a sigma near them"
        raise np.linalg.LinAlgError(UNRESOLVED.format(count, advice))
    return values, vectors
