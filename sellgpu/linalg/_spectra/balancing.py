"""Diagonal scalings that undo the units of a non-Hermitian problem's equations and unknowns.

A field in other units leaves the eigenvalues as they are, but makes them as ill-conditioned as the
units differ, so that a small residual would prove nothing. LAPACK balances a matrix for that
reason. Here the norms of rows and columns are estimated from products (Chen and Demmel, "Balancing
sparse matrices for computing eigenvalues", 2000).
"""

from __future__ import annotations

import copy
import math
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import diags_array

from ..._base.types import Array, DType
from ..._matrix import SELLMatrix
from .._foreign import BackendFunction
from .._placement import common_type
from .._products import BoundOperator
from .._vector_space import VectorSpace
from .estimates import choose_exponent
from .operands import Operands
from .row_sizes import EVEN, RowSizes, geometric_mean, log_spread, row_norms

UNBALANCED = 30  # `norm(A @ x) ** 2 / norm(A @ A @ x)` for a unit x; at most 1 if A is normal
MOST_SWEEPS = 16
LEAST_GAIN = 1.25  # the factor by which a sweep must reduce the Frobenius norm


def balanced(operands: Operands) -> tuple[Operands, Array | None]:
    """Returns the operands of `R A C y = w R M C y`, and the diagonal of C if there is any scaling.

    With S the scaling that equilibrates M, and D the one that balances `S A S`, R is `inv(D) S`
    and C is `S D`.
    """
    space = operands.space(operands.shape[0])
    s = d = ones = np.ones(space.length)
    if "M" in operands.operators:
        masses = RowSizes(_bind(operands, "M", space), space).diagonal
        if log_spread(masses, space) > math.log(EVEN):
            s = _powers_of_two(_without_zeros(masses, space) ** -0.5, space)
    if _is_unbalanced(A := _bind(operands, "A", space), None if s is ones else s, space):
        d = _osborne(A, _adjoint(operands, A, space), s, space)
    if s is ones and d is ones:
        return operands, None
    scaled, sides = copy.copy(operands), {False: (s / d, s * d), True: (1 / (s * d), d / s)}
    scaled.operators = {
        name: _scaled_operator(operands, name, *sides[name.endswith("inv")])
        for name in operands.operators
    }
    return scaled, s * d


def _bind(operands: Operands, name: str, space: VectorSpace) -> BoundOperator:
    choose_exponent(operator := operands.bind(name), space.random_vector(), space.zeros(), space)
    return operator


def _is_unbalanced(A: BoundOperator, s: Array | None, space: VectorSpace) -> bool:
    """Whether `S A S` amplifies noise far more than it amplifies the image of that."""
    x, y, gains = space.random_vector(), space.zeros(), []
    factors = None if s is None else space.backend.asarray(s.astype(space.dtype))
    for _ in range(2):
        if factors is not None:
            space.multiply(factors, x, x)
        A(x, y)
        if factors is not None:
            space.multiply(factors, y, y)
        gains.append(float(space.normalise(y)))
        x, y = y, x
    return gains[0] > UNBALANCED * gains[1]


def _adjoint(operands: Operands, A: BoundOperator, space: VectorSpace) -> BoundOperator | None:
    """Returns the product with `A.H` in the units of A, or None if the operator has none."""
    if operands.ranks.size == 1 or operands.is_native(operands.operators["A"]):
        with suppress(TypeError, NotImplementedError):
            adjoint = operands.bind("A", adjoint=True)
            adjoint.exponent = A.exponent
            adjoint(space.random_vector(), space.zeros())
            return adjoint
    return None


def _osborne(
    A: BoundOperator, adjoint: BoundOperator | None, s: Array, space: VectorSpace
) -> Array:
    """Returns the d for which each row of `inv(D) S A S D` is about as large as its column.

    With no adjoint, it can only make the rows alike.
    """
    best = d = np.ones(space.length)
    least = math.inf
    for _ in range(MOST_SWEEPS):
        rows = row_norms(A, space, space, s * d) * s / d
        space.ranks.add_up(square := np.array([rows @ rows]))
        if not 0 < LEAST_GAIN**2 * square[0] < least:
            break
        best, least, rows = d, square[0], _without_zeros(rows, space)
        columns = row_norms(adjoint, space, space, s / d) * s * d if adjoint else 1 / rows
        # All of d changes at once, so it takes half of Osborne's step.
        d = _powers_of_two(d * (rows / _without_zeros(columns, space)) ** 0.25, space)
    return best


def _without_zeros(sizes: Array, space: VectorSpace) -> Array:
    """Puts a typical size in place of each 0."""
    return np.where(sizes > 0, sizes, geometric_mean(sizes, np.ones(len(sizes)), space) or 1)


def _powers_of_two(factors: Array, space: VectorSpace) -> Array:
    """Rounds them so that scaling is exact, and keeps them and their squares within range."""
    exponents = np.log2(factors / geometric_mean(factors, np.ones(len(factors)), space))
    most = np.finfo(space.dtype).maxexp // 5
    return np.exp2(np.round(exponents).clip(-most, most))


def _scaled_operator(operands: Operands, name: str, left: Array, right: Array) -> Any:
    """Returns `diag(left) @ operator @ diag(right)`. A matrix stays one, for its factors."""
    operator, backend = operands.operators[name], operands.backend
    dtype = common_type(operands, operator)
    if operands.ranks.size == 1 and isinstance(operator, np.ndarray | SELLMatrix):
        L, R = (diags_array(side.astype(np.finfo(dtype).dtype)) for side in (left, right))
        matrix = operator.tocsr() if isinstance(operator, SELLMatrix) else operator
        return operands.in_dtype(dtype).converted(L @ matrix @ R)

    @cache
    def prepare(dtype: DType) -> tuple[Any, ...]:
        typed, sides = operands.in_dtype(dtype), (side.astype(dtype) for side in (left, right))
        return typed.space(len(left)), typed.bind(name), *map(backend.asarray, sides)

    def matvec(x: Array) -> Array:
        space, product, L, R = prepare(x.dtype)
        space.multiply(R, x, scaled := backend.xp.empty(len(x), x.dtype))
        product(scaled, out := backend.xp.empty(len(x), x.dtype))
        space.multiply(L, out, out)
        return out

    return BackendFunction(matvec, operands.shape, dtype)
