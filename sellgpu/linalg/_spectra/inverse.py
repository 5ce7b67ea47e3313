"""Applies inv(A - sigma M) or inv(M), for `eigs` and `eigsh`, if the user gives no such operator.

Iterations or a factorisation are chosen as a `Solver` would, for as many solves as are expected.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from ..._base.types import Array
from .._by_name import DIRECT
from .._context import SolverContext
from .._foreign import BackendFunction
from .._options import Options
from .._preconditioners.direct import direct
from .._products import BoundOperator
from .._result import KrylovResult
from .._share import Distributed, Share
from .inner_system import InnerSystem, wanted_side

SOLVES_PER_BASIS_VECTOR = {"OPinv": 4, "Minv": 20}  # that are expected
FAILED_RESIDUAL = 1e-2  # A solve that leaves this fraction of its right-hand side has failed.
# A shift seems singular if a solve takes this many times the first one's iterations, and some more.
ITERATION_FACTOR, EXTRA_ITERATIONS = 10, 100
STABLE = 16  # times eps: the backward error up to which factors need no refinement
REGULARISATION = 4  # times eps and a row's size; it is added to the diagonal of a singular matrix
NEARLY_SINGULAR = 256  # times eps, below which rounding may change the sign of an eigenvalue
SINGULAR_NORM = 1e7  # Inaccurate factors with a larger inverse have had to replace a zero pivot.


class SolveError(RuntimeError):
    """An iterative solve has failed, perhaps because its matrix is singular."""


def inverse_of(system: InnerSystem, may_move_shift: bool) -> BoundOperator:
    """Returns the user's inverse, or else the one that suits the matrix.

    With `may_move_shift`, a failing solve raises `SolveError` and tries no more.
    """
    operands = system.operands
    if system.name in operands.operators:
        return system.given_inverse()
    names = ["M"] if system.sigma is None else ["A", "M"] if system.sigma else ["A"]
    known = operands.distributed if operands.ranks.size > 1 else operands.operators
    parts = [known.get(name) for name in names if name in operands.operators]
    if not all(isinstance(a, np.ndarray | Distributed) or operands.is_native(a) for a in parts):
        return _matrix_free(system, may_move_shift)
    if isinstance(matrix := system.sum(parts), np.ndarray):
        factorise = partial(_dense_factors, system)
        return _by_factors(system, matrix, factorise(matrix), factorise)
    context, name = _choose(system, matrix, "auto", "auto", may_move_shift)
    if name == DIRECT:
        return _by_factors(system, matrix, context.preconditioner(DIRECT), direct)
    return system.bind(partial(_solve, system, context), system.exponent)


def _matrix_free(system: InnerSystem, may_move_shift: bool) -> BoundOperator:
    """Returns iterations on the equilibrated matrix, with no preconditioner."""
    operands, scaled = system.operands, system.scaled
    matrix: Any = BackendFunction(
        lambda x: scaled(system.matvec(scaled(x))),
        operands.shape,
        operands.dtype,
        is_equilibrated=True,
    )
    if operands.ranks.size > 1:
        matrix = _OnRanks(operands.share._replace(operator=matrix))
    method = "minres" if system.pencil.is_hermitian else "auto"
    context, _ = _choose(system, matrix, method, None, may_move_shift)
    return system.bind(lambda b: scaled(_solve(system, context, scaled(b))), 0)


def _choose(
    system: InnerSystem, matrix: Any, method: str, M: str | None, may_move_shift: bool
) -> tuple[SolverContext, str | None]:
    """Returns a context that has made its choice, and the name of its preconditioner."""
    space = system.space
    options = Options(method, M, system.rtol, maxiter=20 * space.dimension + 100)
    solves = SOLVES_PER_BASIS_VECTOR[system.name] * system.operands.settings["ncv"]
    context = SolverContext(matrix, options, solves)
    if method != "auto":
        return context, M
    # This b makes the system consistent even if the matrix is singular. It is weak along the
    # eigenvectors of small eigenvalues, so the tolerance is tight.
    b = system.matvec(system.scaled(space.random_vector()))
    context.options = options._replace(rtol=space.eps**0.75)
    first = _checked(system, context, b if M else system.scaled(b))
    if may_move_shift and first.iterations and first.method:
        limit = ITERATION_FACTOR * first.iterations + EXTRA_ITERATIONS
        options = Options(first.method, first.preconditioner, system.rtol, 0, limit, first.restart)
    context.options = options
    return context, first.preconditioner


def _solve(system: InnerSystem, context: SolverContext, b: Array) -> Array:
    return _checked(system, context, b).x


def _checked(system: InnerSystem, context: SolverContext, b: Array) -> KrylovResult:
    result = context.solve(b)
    if result.outcome in ("converged", "rounding limit"):
        return result
    if not result.residual <= FAILED_RESIDUAL * (norm := system.space.norm(b)):
        raise SolveError(
            f"{result.method} cannot solve with {system.label}: it ends as '{result.outcome}', "
            f"with a relative residual of {result.residual / norm:.1e}. If that matrix is not "
            f"singular, pass its inverse as {system.name}, for example by SciPy's splu"
        )
    return result


def _by_factors(
    system: InnerSystem, matrix: Any, factors: Any, factorise: Callable[..., Any]
) -> BoundOperator:
    """Returns the plain solves with the factors if they are stable, and else refined ones.

    Stable solves need no residual check of their own, since the eigenpairs get one.
    """
    settings, eps = system.operands.settings, system.space.eps
    error, norm = _error_and_norm(system, inverse := system.bind(factors, system.exponent))
    is_singular = error > STABLE * eps and norm > SINGULAR_NORM
    if system.sigma is None and (is_singular or norm * eps > 1):
        raise RuntimeError("M is exactly singular")
    # Rounding must not decide on which side of the shift a value lies.
    is_one_sided = system.sigma is not None and settings["which"] in ("LA", "SA", "LR", "SR")
    if is_singular or (is_one_sided and norm * eps * NEARLY_SINGULAR > 1):
        # A shift on an eigenvalue is the best one for that value, so it stays within rounding.
        least = REGULARISATION * eps * wanted_side(settings) * system.nonzero_row_sizes
        addend = np.ldexp(least, system.exponent).astype(np.finfo(matrix.dtype).dtype)
        matrix = matrix + scipy.sparse.diags_array(addend)
        error, _ = _error_and_norm(
            system, inverse := system.bind(factorise(matrix), system.exponent)
        )
    while error > STABLE * eps:
        refined = system.bind(partial(_refined, system, inverse), 0)
        if not (less := _error_and_norm(system, refined)[0]) < error / 4:
            break
        inverse, error = refined, less
    return inverse


def _refined(system: InnerSystem, inverse: BoundOperator, b: Array) -> Array:
    """Solves with one step of iterative refinement."""
    inverse(b, x := system.space.backend.xp.empty(len(b), b.dtype))
    system.space.add(-1, residual := system.matvec(x), 1, b, residual)
    inverse(residual, x, 1, x)
    return x


def _error_and_norm(system: InnerSystem, inverse: BoundOperator) -> tuple[float, float]:
    """Returns the backward error of a solve, and the norm of the inverse by the power method.

    Both are those of the equilibrated matrix.
    """
    space, roots = system.space, np.sqrt(system.nonzero_row_sizes)
    scale, inverse_scale = (
        space.backend.asarray(x.astype(space.dtype)) for x in (roots, 1 / roots)
    )
    z, b, x = space.random_vector(), space.zeros(), space.zeros()
    for _ in range(2):
        space.normalise(z)
        space.multiply(scale, z, b)
        inverse(b, x)
        space.multiply(scale, x, z)
        if not 0 < (norm := space.norm(z)) < math.inf:
            return math.inf, math.inf
    space.add(1, system.matvec(x), -1, b, b)
    space.multiply(inverse_scale, b, b)
    return space.norm(b) / norm, norm


def _dense_factors(system: InnerSystem, a: Array) -> BackendFunction:
    """Returns LAPACK's LU. It equilibrates first, or pivoting would lose the small rows."""
    s = np.exp2(-np.round((np.log2(system.nonzero_row_sizes) + system.exponent) / 2))
    getrf, to_host = scipy.linalg.get_lapack_funcs("getrf", (a,)), system.space.backend.to_host
    *factors, _ = getrf((s[:, None] * a * s).astype(a.dtype))

    def solve(b: Array) -> Array:
        scaled = (s * to_host(b)).astype(a.dtype)
        return s * scipy.linalg.lu_solve(factors, scaled, check_finite=False)

    return BackendFunction(solve, a.shape, a.dtype)


class _OnRanks(Distributed):
    """Presents each rank's part of an operator to the solver as one distributed matrix."""

    def __init__(self, share: Share) -> None:
        self._share = share
