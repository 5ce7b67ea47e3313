"""The inverses that `eigsh` needs if the user gives none: by `minres` or, if small, by factors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, splu

from ..._base.types import Array
from ..._matrix import SELLMatrix
from ..._operators.algebra import converter_of
from .._krylov import krylov
from .._share import Distributed, Share
from .operands import Operands, Product
from .space import Space

SMALL = 20_000  # unknowns; up to here the factors of a mesh, even in 3-D, cost less than the solves
USELESS = 1e-2  # a solve that leaves this share of its right-hand side has failed
MARGIN = 100  # by which a solve is more accurate than the eigenpairs are to be
MATRICES = {"Minv": "M", "OPinv": "A - sigma * M"}

# A Hermitian sum: the factor of each operator, by its name. None stands for the identity.
Terms: TypeAlias = dict[str | None, float]


def inverse_of(name: str, operands: Operands, space: Space, terms: Terms, tol: float) -> Product:
    """Returns the product that the user could have given under that name."""
    terms = {term: factor for term, factor in terms.items() if factor}
    operators = [operands.operators[term] for term in terms if term]
    is_explicit = all(isinstance(a, np.ndarray | SELLMatrix) for a in operators)
    is_dense = any(isinstance(a, np.ndarray) for a in operators)
    if not is_explicit or operands.ranks.size > 1 or (space.length > SMALL and not is_dense):
        return _Solves(name, operands, space, terms, tol)
    parts = {None: scipy.sparse.eye_array(space.length)} | operands.operators
    on_host = ((f, parts[term]) for term, f in terms.items())
    matrix: Any = sum(f * (a.tocsr() if isinstance(a, SELLMatrix) else a) for f, a in on_host)
    solve = _factorise(MATRICES[name], matrix.astype(space.dtype))
    return Product(name, operands, LinearOperator(matrix.shape, solve, dtype=space.dtype))


def _factorise(name: str, matrix: Any) -> Callable[[Array], Array]:
    if isinstance(matrix, np.ndarray):
        *factors, zero_pivot = scipy.linalg.get_lapack_funcs("getrf", (matrix,))(matrix)
        if not zero_pivot:
            return partial(scipy.linalg.lu_solve, factors, check_finite=False)
    else:
        with suppress(RuntimeError):
            return splu(matrix.tocsc()).solve
    raise RuntimeError(f"{name} is exactly singular")


class _Solves(Product):
    def __init__(
        self, name: str, operands: Operands, space: Space, terms: Terms, tol: float
    ) -> None:
        super().__init__(name, operands, None)
        operators = operands.operators
        matrix: Any
        if all(operands.is_native(operators[term]) for term in terms if term):
            matrix = sum(f * (operators[t] if t else operators["A"] ** 0) for t, f in terms.items())
        else:
            matrix = _ForeignSum(operands, space, terms)
        if operands.ranks.size > 1:
            matrix = _OnRanks(operands.share._replace(operator=matrix))
        self._space = space
        self._solve = partial(
            krylov,
            matrix,
            method="minres",
            M=_jacobi(operands, terms),
            rtol=max(tol / MARGIN, space.eps),
            maxiter=20 * space.dimension + 100,
        )

    def _multiply(self, x: Array, shape: tuple[int, ...]) -> Array:
        result, norm = self._solve(x), self._space.norm(x)
        if not result.residual <= USELESS * norm:
            raise RuntimeError(
                f"minres cannot solve with {MATRICES[self.name]}: it ends as '{result.outcome}', "
                f"with a relative residual of {result.residual / norm:.1e}. If that matrix is not "
                f"singular, pass its inverse as {self.name}, for example by SciPy's splu"
            )
        return self._space.backend.asarray(result.x)


def _jacobi(operands: Operands, terms: Terms) -> Any:
    """Returns a positive definite preconditioner, if the diagonal is known and has one sign."""
    operators = {term: operands.operators[term] for term in terms if term}
    if operands.ranks.size > 1 or not all(isinstance(a, SELLMatrix) for a in operators.values()):
        return None
    diagonal: Any = sum(f * (operators[t].diagonal().real if t else 1) for t, f in terms.items())
    if not (np.all(diagonal > 0) or np.all(diagonal < 0)):
        return None
    inverse = (abs(diagonal).min() / abs(diagonal)).astype(np.finfo(operands.dtype).dtype)
    return converter_of(next(iter(operators.values())))(scipy.sparse.diags_array(inverse))


class _ForeignSum:
    """A sum of operators of any kind, for arrays where the back end has them."""

    def __init__(self, operands: Operands, space: Space, terms: Terms) -> None:
        self.shape, self.dtype, self._space = operands.shape, operands.dtype, space
        self._terms = [(operands.product(t) if t else None, f) for t, f in terms.items()]

    def matvec(self, x: Array) -> Array:
        backend = self._space.backend
        x = backend.asarray(x)
        total, term = backend.xp.zeros(len(x), self.dtype), backend.xp.empty(len(x), self.dtype)
        for product, factor in self._terms:
            if product:
                product(x, term)
            self._space.add(1, total, factor, term if product else x, total)
        return total


class _OnRanks(Distributed):
    def __init__(self, share: Share) -> None:
        self._share = share
