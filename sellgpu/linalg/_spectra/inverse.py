"""The inverses that `eigsh` needs if the user gives none: by `krylov`, or by the host's factors."""

from __future__ import annotations

import math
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
from .. import _krylov
from .._named import HOST
from .._preconditioners.diagonal import square_share
from .._preconditioners.host_lu import may_fit
from .._share import Distributed, Share
from .operands import Operands, Product, seeds_from
from .space import Space

SMALL = 20_000  # unknowns; up to here the factors of a mesh, even in 3-D, cost less than the solves
USELESS = 1e-2  # a solve that leaves this share of its right-hand side has failed
MARGIN = 100  # by which a solve is more accurate than the eigenpairs are to be
TRIAL_ITERATIONS = 3000  # which the automatic choice shares out among all that it tries
MATRICES = {"Minv": "M", "OPinv": "A - sigma * M"}

# A Hermitian sum: the factor of each operator, by its name. None stands for the identity.
Terms: TypeAlias = dict[str | None, float]


def inverse_of(name: str, operands: Operands, space: Space, terms: Terms, tol: float) -> Product:
    """Returns the product that the user could have given under that name."""
    terms = {term: factor for term, factor in terms.items() if factor}
    operators = [operands.operators[term] for term in terms if term]
    is_explicit = all(isinstance(a, np.ndarray | SELLMatrix) for a in operators)
    is_dense = any(isinstance(a, np.ndarray) for a in operators)
    if not is_explicit or operands.ranks.size > 1:
        return _Solves(name, operands, space, terms, tol)
    if space.length > SMALL and not is_dense:
        solves = _Solves(name, operands, space, terms, tol)
        if solves.find_method():
            return solves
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
        self._options: dict[str, Any] = {
            "A": matrix, "x0": None, "method": "minres", "M": None, "restart": None,
            "rtol": max(tol / MARGIN, space.eps), "atol": 0.0,
            "maxiter": 20 * space.dimension + 100, "callback": None, "progress": False,
        }  # fmt: skip

    def find_method(self) -> bool:
        """Keeps what solves a trial system, or returns False if the host's factors would do better.

        On a mesh in two dimensions, their cost grows as that of `sqrt(n)` iterations.
        """
        space, matrix = self._space, square_share(self._options["A"]).own
        root, has_choice = math.sqrt(space.length), may_fit(matrix, space.dtype)
        space.fill_with_noise(b := space.vector(space.panel(1)), next(seeds_from(None)))
        limit = int(3 * root) if has_choice else TRIAL_ITERATIONS
        trial = {"A": matrix, "method": "auto", "M": "auto", "maxiter": limit}
        result, named = _krylov.run(b=b, **self._options | trial)
        # Noise has only 1 / root of the hardest eigenvector, and later solves have all of it.
        is_sound = (
            result.outcome == "converged" or 10 * root * result.residual <= USELESS * space.norm(b)
        )
        is_quick = result.iterations <= root and result.preconditioner != HOST
        if has_choice and not (is_sound and is_quick):
            return False
        if result.outcome != "iteration limit":
            self._options |= {"A": matrix} | _krylov.what_solved(result, named)
        return True

    def _multiply(self, x: Array, shape: tuple[int, ...]) -> Array:
        (result, _), norm = _krylov.run(b=x, **self._options), self._space.norm(x)
        if not result.residual <= USELESS * norm:
            raise RuntimeError(
                f"{result.method} cannot solve with {MATRICES[self.name]}: it ends as "
                f"'{result.outcome}', with a relative residual of {result.residual / norm:.1e}. If "
                f"that matrix is not singular, pass its inverse as {self.name}, for example by "
                "SciPy's splu"
            )
        return self._space.backend.asarray(result.x)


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
