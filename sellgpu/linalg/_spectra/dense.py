"""Small eigenproblems, which `eigsh` and `lobpcg` leave to LAPACK as SciPy's do."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from ..._base.types import Array
from .accuracy import ROUNDING, PencilBounds, least_accuracy, unresolved
from .operands import Operands
from .probes import check_dense, examine, not_definite


def solve_densely(
    operands: Operands, mass_name: str, subset: tuple[int, int] | None = None
) -> tuple[Array, Array]:
    """Returns on the host all pairs, or those from one index to another, in ascending order.

    LAPACK's errors are relative to the largest eigenvalue, so each value is checked as any other.
    """
    A, M = (check_dense(name, operands.dense(name)) for name in ("A", mass_name))
    try:
        values, vectors = scipy.linalg.eigh(A, M, subset_by_index=subset)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(not_definite(mass_name)) from error
    residuals = A @ vectors - (vectors if M is None else M @ vectors) * values
    if count := _count_unresolved(operands, mass_name, values, vectors, residuals):
        advice = "Ask eigsh for fewer values, with a sigma near them"
        raise np.linalg.LinAlgError(unresolved(count, advice))
    return values, vectors


def _count_unresolved(
    operands: Operands, mass_name: str, values: Array, vectors: Array, residuals: Array
) -> int:
    space = operands.space(len(vectors))
    A, M = (operands.product(a) if a in operands.operators else None for a in ("A", mass_name))
    assert A is not None
    bounds = PencilBounds(space, examine(A, space).scales, examine(M, space).scales if M else None)
    # The bounds are in the units of the scaled products.
    of_M, count = M.exponent if M else 0, 0
    values = np.ldexp(values.astype(float), of_M - A.exponent)
    vectors = vectors.astype(space.wide) * 2.0 ** (of_M // 2)
    residuals = residuals.astype(space.wide) * 2.0 ** (of_M // 2 - A.exponent)
    rounding = (ROUNDING + len(vectors)) * space.eps
    for value, x, residual in zip(values, vectors.T, residuals.T, strict=True):
        bound, enough = bounds.of(value, x, residual, 1), least_accuracy(space.eps) * abs(value)
        count += not (bound.error < enough or bound.resolves(value, enough, rounding, space.eps))
    return count
