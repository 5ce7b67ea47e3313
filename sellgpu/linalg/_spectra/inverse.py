"""The inverses that `eigs` and `eigsh` need if the user gives none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from ..._base.types import Array, DType
from ..._matrix import SELLMatrix
from .. import _krylov
from .._by_name import HOST_LU
from .._foreign import BackendFunction
from .._preconditioners.diagonal import square_share
from .._preconditioners.host_lu import factorise, may_fit
from .._products import BoundOperator
from .._share import Distributed, Share
from .._sweeps import shifted
from .operands import Operands
from .pencil import Pencil
from .row_sizes import equilibrating_factors

SMALL = 20_000  # unknowns; up to here the factors of a mesh, even in 3-D, cost less than the solves
USELESS = 1e-2  # A solve that leaves this share of its right-hand side has failed.
NO_INVERSE = 1e-2  # over the root of the dimension: the same for an inverse that the user gives
MARGIN = 100  # by which a solve is more accurate than the eigenpairs are to be
TRIAL_ITERATIONS = 3000  # which the automatic choice shares out among all that it tries
REGULARISATION = 4  # times eps and a row's size; it is added to the diagonal of a singular matrix
NEARLY_SINGULAR = 256  # times eps, below which rounding may change the sign of an eigenvalue

Inverse: TypeAlias = Callable[[Array], Array]  # from the right-hand side to the solution
EXPLICIT = np.ndarray, SELLMatrix  # the matrices whose entries can be factorised


class SolveError(RuntimeError):
    """An iterative solve has failed, perhaps because its matrix is singular."""


class InnerSystem:
    """The matrix that each Lanczos step solves with: `A - sigma * M`, or with no sigma M.

    Like `sigma`, it is in the scaled units of the pencil.
    """

    def __init__(self, operands: Operands, pencil: Pencil, sigma: complex | None) -> None:
        self._operands, self._pencil, self._sigma = operands, pencil, sigma
        self._space = pencil.space
        self._name, self._matrix = ("Minv", "M") if sigma is None else ("OPinv", "A - sigma * M")
        self._exponent = pencil.A.exponent - (pencil.value_exponent if sigma is None else 0)

    def inverse(self) -> BoundOperator:
        """Returns the user's inverse, or else the one that suits the matrix."""
        operands, solve, exponent = self._operands, None, self._exponent
        if self._name in operands.operators:
            inverse = operands.bind(self._name)
        else:
            names = "M" if self._sigma is None else "AM" if self._sigma else "A"
            parts = [operands.operators[name] for name in names if name in operands.operators]
            if operands.ranks.size > 1 or not all(isinstance(a, EXPLICIT) for a in parts):
                solve, exponent = self._matrix_free(parts)
            elif self._space.length > SMALL and all(isinstance(a, SELLMatrix) for a in parts):
                solve = self._try_iterations(square_share(self._sum(parts)).own)
            solve = solve or self._factorise(self._sum(parts, on_host=True))
            function = BackendFunction(solve, operands.shape, operands.dtype)
            inverse = BoundOperator(self._name, function, operands)
        inverse.exponent = -exponent
        return inverse

    def _sum(self, parts: list[Any], on_host: bool = False) -> Any:
        """Returns the matrix in the user's units, as a lazy operator or as a matrix on the host."""
        first, *rest = (a.tocsr() if on_host and isinstance(a, SELLMatrix) else a for a in parts)
        if not self._sigma:
            return first
        identity = scipy.sparse.eye_array(first.shape[0]) if on_host else first**0
        return (
            first - scaled_shift(self._sigma, self._pencil.value_exponent) * (rest or [identity])[0]
        )

    def _matvec(self, x: Array) -> Array:
        A, M, empty = self._pencil.A, self._pencil.M, self._space.backend.xp.empty
        Mx = x
        if M and self._sigma != 0:
            M(x, Mx := empty(len(x), x.dtype))
        if self._sigma is None:
            return Mx
        A(x, out := empty(len(x), x.dtype), 1, Mx, -self._sigma)
        return out

    @cached_property
    def _row_sizes(self) -> Array:
        of_A, of_M = self._pencil.rows_of_A, self._pencil.rows_of_M
        m = of_M.diagonal if of_M else 1
        return m if self._sigma is None else of_A.diagonal + abs(self._sigma) * m

    @cached_property
    def _factors(self) -> Array | None:
        return equilibrating_factors(self._row_sizes, self._space)

    def _scaled(self, x: Array) -> Array:
        if self._factors is None:
            return x
        self._space.multiply(self._factors, x, out := self._space.backend.xp.empty(len(x), x.dtype))
        return out

    def _matrix_free(self, parts: list[Any]) -> tuple[Inverse, int]:
        """Returns `minres` on the equilibrated matrix, and the exponent of that matrix's units."""
        operands, scaled = self._operands, self._scaled
        can_be_recorded = operands.ranks.size == 1 and all(map(operands.is_native, parts))
        if can_be_recorded and self._factors is None:
            return self._iterations(self._sum(parts)), self._exponent

        def matvec(x: Array) -> Array:
            return scaled(self._matvec(scaled(x)))

        matrix = BackendFunction(matvec, operands.shape, operands.dtype, is_equilibrated=True)
        solve = self._iterations(matrix)
        return lambda b: scaled(solve(scaled(b))), 0

    def _factorise(self, matrix: Any) -> Inverse:
        """Returns a solver by LU. It equilibrates first, or pivoting would lose the small rows."""
        space, sizes, settings = self._space, self._row_sizes, self._operands.settings
        if self._factors is None:
            sizes = np.full(len(sizes), sizes.max() or 1)
        sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min())
        factors = np.exp2(-np.round((np.log2(sizes) + self._exponent) / 2))
        scaling = scipy.sparse.diags_array(factors)
        # A shift on an eigenvalue is the best one for that value, but M alone must be definite.
        least = 0 if self._sigma is None else REGULARISATION * space.eps * wanted_side(settings)
        addends = [0, least, 8 * least] if least else [0]
        diagonal = np.arange(len(sizes), dtype=np.int32)
        matrix = (scaling @ matrix @ scaling).astype(space.dtype)
        solve = factorise(matrix, diagonal, addends)
        is_one_sided = least and settings["which"] in ("LA", "SA")
        if solve and is_one_sided and _is_nearly_singular(solve, len(sizes), space.dtype):
            # Otherwise rounding would decide on which side of the shift such a value lies.
            solve = factorise(matrix, diagonal, addends[1:])
        if solve is None:
            raise RuntimeError(f"{self._matrix} is exactly singular")
        return lambda b: factors * solve((factors * space.backend.to_host(b)).astype(space.dtype))

    def _options(self, matrix: Any) -> dict[str, Any]:
        operands, space = self._operands, self._space
        if operands.ranks.size > 1:
            matrix = _OnRanks(operands.share._replace(operator=matrix))
        return {
            "A": matrix, "x0": None, "M": None, "restart": None,
            "method": "minres" if self._pencil.is_hermitian else "auto",
            "rtol": max(operands.settings["tol"] / MARGIN, space.eps), "atol": 0.0,
            "maxiter": 20 * space.dimension + 100, "callback": None, "progress": False,
        }  # fmt: skip

    def _try_iterations(self, matrix: SELLMatrix) -> Inverse | None:
        """Returns the solver that `krylov` chooses in a trial, or None if LU would do better.

        On a mesh in two dimensions, the cost of LU grows as that of `sqrt(n)` iterations.
        """
        space, b = self._space, self._space.noise()
        root, can_factorise = math.sqrt(space.length), may_fit(matrix, space.dtype)
        limit = int(3 * root) if can_factorise else TRIAL_ITERATIONS
        trial: dict[str, Any] = {"method": "auto", "M": "auto", "maxiter": limit}
        result, cache = _krylov.run(b=b, **self._options(matrix) | trial)
        # Noise has only 1 / root of the hardest eigenvector, and later solves have all of it.
        is_accurate = result.outcome == "converged" or (
            10 * root * result.residual <= USELESS * space.norm(b)
        )
        is_quick = result.iterations <= root and result.preconditioner != HOST_LU
        if can_factorise and not (is_accurate and is_quick):
            return None
        choice = {} if result.outcome == "iteration limit" else _krylov.what_solved(result, cache)
        return self._iterations(matrix, **choice)

    def _iterations(self, matrix: Any, **choice: Any) -> Inverse:
        options = self._options(matrix) | choice

        def solve(b: Array) -> Array:
            (result, _), norm = _krylov.run(b=b, **options), self._space.norm(b)
            if result.outcome != "rounding limit" and not result.residual <= USELESS * norm:
                raise SolveError(
                    f"{result.method} cannot solve with {self._matrix}: it ends as "
                    f"'{result.outcome}', with a relative residual of {result.residual / norm:.1e}."
                    f" If that matrix is not singular, pass its inverse as {self._name}, for "
                    "example by SciPy's splu"
                )
            return result.x

        return solve

    def check_given_inverse(self) -> None:
        """Raises if the user has given an inverse that is plainly not that of the matrix."""
        name, space = self._name, self._space
        if name not in self._operands.operators:
            return
        # A right-hand side in the range of the matrix keeps x small, even if that is singular.
        self.inverse()(b := self._matvec(self._scaled(x := space.noise())), x)
        space.add(1, self._matvec(x), -1, b, x)
        left, whole = space.norm(self._scaled(x)), space.norm(self._scaled(b))
        most = max(NO_INVERSE, 10 * self._operands.settings["tol"]) / math.sqrt(space.dimension)
        if not left < most * whole:
            raise ValueError(
                f"{name} is not the inverse of {self._matrix}: a solve with it leaves a relative "
                f"residual of {left / whole if whole else 1:.1e}. A and M must be the matrices "
                f"that it inverts; if {name} holds some unknowns at 0, remove those from all three"
            )


def _is_nearly_singular(solve: Inverse, length: int, dtype: DType) -> bool:
    """Whether an equilibrated matrix has an eigenvalue near eps, by inverse iteration."""
    x = np.random.default_rng(0).standard_normal(length).astype(dtype)
    with np.errstate(all="ignore"):
        for _ in range(2):
            x = solve(x / np.linalg.norm(x))
        return not np.linalg.norm(x) * np.finfo(dtype).eps * NEARLY_SINGULAR < 1


def scaled_shift(sigma: complex, exponent: int) -> complex:
    """Returns `sigma * 2 ** exponent`, which is a float if it is real."""
    real, imaginary = shifted(sigma.real, exponent), shifted(sigma.imag, exponent)
    return complex(real, imaginary) if imaginary else real


def wanted_side(settings: Mapping[str, Any]) -> int:
    """Returns -1 if only eigenvalues below the shift are wanted first, and otherwise 1."""
    is_reversed = settings.get("mode", "normal") != "normal" and settings["sigma"] < 0
    return -1 if settings["which"] in ("SR", "LA" if is_reversed else "SA") else 1


class _OnRanks(Distributed):
    """Presents each rank's part of an operator to `krylov` as one distributed matrix."""

    def __init__(self, share: Share) -> None:
        self._share = share
