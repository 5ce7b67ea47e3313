"""The inverses that `eigsh` needs if the user gives none: by `krylov`, or by the host's factors."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, splu

from ..._base.types import Array, DType
from ..._matrix import SELLMatrix
from .. import _krylov
from .._by_name import HOST_LU
from .._preconditioners.diagonal import square_share
from .._preconditioners.host_lu import may_fit
from .._share import Distributed, Share
from .operands import Operands, Product, seeds_from
from .scales import MOST_SWEEPS, inverse_root
from .space import Space

SMALL = 20_000  # unknowns; up to here the factors of a mesh, even in 3-D, cost less than the solves
USELESS = 1e-2  # a solve that leaves this share of its right-hand side has failed
MARGIN = 100  # by which a solve is more accurate than the eigenpairs are to be
TRIAL_ITERATIONS = 3000  # which the automatic choice shares out among all that it tries
NUDGE = 4  # times eps, which is added to the diagonal of an equilibrated, singular matrix
MATRICES = {"Minv": "M", "OPinv": "A - sigma * M"}

# A Hermitian sum: the factor of each operator, by its name. None stands for the identity.
Terms: TypeAlias = dict[str | None, float]


class SolveError(RuntimeError):
    """Iterations have failed to solve with a matrix, which may be singular."""


def inverse_of(
    name: str,
    operands: Operands,
    space: Space,
    terms: Terms,
    factors: Callable[[], Array | None],
) -> Product:
    """Returns the product that the user could have given under that name.

    `factors` returns those that equilibrate the sum, for iterations that have no preconditioner.
    """
    terms = {term: factor for term, factor in terms.items() if factor}
    operators = [operands.operators[term] for term in terms if term]
    is_explicit = all(isinstance(a, np.ndarray | SELLMatrix) for a in operators)
    is_dense = any(isinstance(a, np.ndarray) for a in operators)
    if not is_explicit or operands.ranks.size > 1:
        return _Solves(name, operands, space, terms, factors())
    if space.length > SMALL and not is_dense:
        solves = _Solves(name, operands, space, terms)
        if solves.find_method():
            return solves
    parts = {None: scipy.sparse.eye_array(space.length)} | operands.operators
    on_host = [f * _on_host(parts[term]) for term, f in terms.items()]
    # A shift on an eigenvalue is the best one for that value, but a mass matrix must be definite.
    nudge = NUDGE * space.eps * wanted_side(operands.settings) if name == "OPinv" else 0
    addends = [0, nudge, 8 * nudge] if nudge else [0]
    if nudge and operands.settings["which"] in ("LA", "SA"):
        del addends[0]  # or rounding would decide on which side of the shift such a value lies
    solve = _factorise(MATRICES[name], on_host, space.dtype, addends)
    return Product(name, operands, LinearOperator(operands.shape, solve, dtype=space.dtype))


def wanted_side(settings: Mapping[str, Any]) -> int:
    """Returns -1 if only eigenvalues below the shift are wanted first, and otherwise 1."""
    is_reversed = settings["mode"] != "normal" and settings["sigma"] < 0
    return -1 if settings["which"] == ("LA" if is_reversed else "SA") else 1


def _on_host(a: Any) -> Any:
    return a.tocsr() if isinstance(a, SELLMatrix) else a


def _factorise(
    name: str, terms: list[Any], dtype: DType, addends: Sequence[float]
) -> Callable[[Array], Array]:
    """Returns a solver for the sum of the terms, with the first addend that makes it regular.

    The sum is equilibrated first, since pivots that are chosen by their units lose the small rows.
    """
    factors = _equilibrate(scipy.sparse.csr_array(sum(map(abs, terms))))
    scaling = scipy.sparse.diags_array(factors)
    matrix = (scaling @ sum(terms) @ scaling).astype(dtype)
    identity = scipy.sparse.eye_array(len(factors), dtype=dtype)
    for addend in addends:
        if solve := _lu(matrix + addend * identity if addend else matrix):
            return lambda b: factors * solve((factors * b).astype(dtype))
    raise RuntimeError(f"{name} is exactly singular")


def _equilibrate(sizes: Any) -> Array:
    """Returns powers of two that scale a symmetric CSR matrix to rows with largest entries near 1.

    This is Ruiz's iteration ("A scaling algorithm to equilibrate both rows and columns norms in
    matrices", 2001). An empty row gets the largest factor of any.
    """
    sizes.eliminate_zeros()
    factors, is_filled = np.ones(sizes.shape[0]), np.diff(sizes.indptr) > 0
    for _ in range(MOST_SWEEPS if sizes.nnz else 0):
        largest = np.maximum.reduceat(
            sizes.data * factors[sizes.indices], sizes.indptr[:-1][is_filled]
        )
        steps = np.exp2(np.round(np.log2(inverse_root(largest * factors[is_filled]))))
        if (steps == 1).all():
            break
        factors[is_filled] *= steps
    return np.where(is_filled, factors, factors[is_filled].max() if sizes.nnz else 1)


def _lu(matrix: Any) -> Callable[[Array], Array] | None:
    """Returns None if a pivot is zero."""
    if isinstance(matrix, np.ndarray):
        *factors, zero_pivot = scipy.linalg.get_lapack_funcs("getrf", (matrix,))(matrix)
        return None if zero_pivot else partial(scipy.linalg.lu_solve, factors, check_finite=False)
    # SuperLU can crash if the pattern alone is singular, so the whole diagonal is stored.
    entries, diagonal = matrix.tocoo(), np.arange(matrix.shape[0], dtype=np.int32)
    places = np.r_[entries.row, diagonal], np.r_[entries.col, diagonal]
    values = np.r_[entries.data, np.zeros(len(diagonal), matrix.dtype)]
    with suppress(RuntimeError):
        return splu(scipy.sparse.csc_array((values, places), matrix.shape)).solve
    return None


class _Solves(Product):
    def __init__(
        self,
        name: str,
        operands: Operands,
        space: Space,
        terms: Terms,
        factors: Array | None = None,
    ) -> None:
        """With `factors`, it solves the system whose rows and columns are multiplied by them."""
        super().__init__(name, operands, None)
        operators = operands.operators
        matrix: Any
        if factors is None and all(operands.is_native(operators[term]) for term in terms if term):
            matrix = sum(f * (operators[t] if t else operators["A"] ** 0) for t, f in terms.items())
        else:
            matrix = _ForeignSum(operands, space, terms, factors)
        if operands.ranks.size > 1:
            matrix = _OnRanks(operands.share._replace(operator=matrix))
        self._space, self._factors = space, factors
        self._options: dict[str, Any] = {
            "A": matrix, "x0": None, "method": "minres", "M": None, "restart": None,
            "rtol": max(operands.settings["tol"] / MARGIN, space.eps), "atol": 0.0,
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
        is_sound = result.outcome == "converged" or (
            10 * root * result.residual <= USELESS * space.norm(b)
        )
        is_quick = result.iterations <= root and result.preconditioner != HOST_LU
        if has_choice and not (is_sound and is_quick):
            return False
        if result.outcome != "iteration limit":
            self._options |= {"A": matrix} | _krylov.what_solved(result, named)
        return True

    def _multiply(self, x: Array, shape: tuple[int, ...]) -> Array:
        x = _scaled(x, self._factors, self._space)
        (result, _), norm = _krylov.run(b=x, **self._options), self._space.norm(x)
        if result.outcome != "rounding limit" and not result.residual <= USELESS * norm:
            raise SolveError(
                f"{result.method} cannot solve with {MATRICES[self.name]}: it ends as "
                f"'{result.outcome}', with a relative residual of {result.residual / norm:.1e}. If "
                f"that matrix is not singular, pass its inverse as {self.name}, for example by "
                "SciPy's splu"
            )
        return _scaled(self._space.backend.asarray(result.x), self._factors, self._space)


class _ForeignSum:
    """A sum of operators of any kind, for arrays where the back end has them."""

    def __init__(
        self, operands: Operands, space: Space, terms: Terms, factors: Array | None
    ) -> None:
        self._factors = factors
        self.shape, self.dtype, self._space = operands.shape, operands.dtype, space
        self._terms = [(operands.product(t) if t else None, f) for t, f in terms.items()]

    def matvec(self, x: Array) -> Array:
        backend = self._space.backend
        x = _scaled(backend.asarray(x), self._factors, self._space)
        total, term = backend.xp.zeros(len(x), self.dtype), backend.xp.empty(len(x), self.dtype)
        for product, factor in self._terms:
            if product:
                product(x, term)
            self._space.add(1, total, factor, term if product else x, total)
        return _scaled(total, self._factors, self._space)


def _scaled(x: Array, factors: Array | None, space: Space) -> Array:
    if factors is None:
        return x
    space.multiply(factors, x, out := space.backend.xp.empty(len(x), space.dtype))
    return out


class _OnRanks(Distributed):
    def __init__(self, share: Share) -> None:
        self._share = share
