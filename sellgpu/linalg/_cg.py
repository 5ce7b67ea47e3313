"""Conjugate gradients. `_kernels/solvers/cg.cuh` has its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.types import Array
from .._interop import takes_tensors
from ._correction import Method
from ._scipy_style import solve_with_info
from ._solve import Solve
from ._state import States, Struct
from ._system import System, stopping_rule

STATE = Struct("CgState<W>", ("W rho alpha beta", "? x_is_behind"))


@takes_tensors
def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Array], object] | None = None,
) -> tuple[Array, int]:
    """Solve ``A x = b`` by conjugate gradients, as `scipy.sparse.linalg.cg` does.

    Iterate k minimises the error ``e`` in the norm ``sqrt(e.H @ A @ e)`` over ``x0`` plus the span
    of ``(M A)^j M r0`` for ``j < k``, where ``r0 = b - A @ x0`` (Hestenes and Stiefel, "Methods of
    conjugate gradients for solving linear systems", 1952).

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Hermitian and positive definite.
    b : array_like
        A NumPy or CuPy vector.
    x0 : array_like, optional
        The first guess; by default 0.
    rtol, atol : float
        The aim is ``norm(b - A @ x) <= max(rtol * norm(b), atol)``, and a similar relative residual
        in the equilibrated system. The solve continues if the true residual misses that aim.
    maxiter : int, optional
        The most iterations; by default ``10 * N``.
    M : SELLMatrix, sparse matrix or operator, optional
        An approximate inverse of `A`, Hermitian and positive definite too.
    callback : callable, optional
        Called with a copy of `x` after each iteration, at the cost of a wait for the device.

    Returns
    -------
    x : ndarray
        The last iterate, of the same kind as `b`.
    info : int
        0 if `x` meets the aim or is as good as its precision allows, and `maxiter` otherwise.
    """
    system = System("cg", A, b, x0, M, lambda: stopping_rule(rtol, atol, maxiter), callback)
    return solve_with_info(system, METHOD, system.iteration_limit(10), callback)


def run(solve: Solve, limit: Any, atol: Any, rtol: float = 0.0) -> States:
    """An iteration is a product and 8 passes over a vector, or 10 if its dot product is not fused.

    M adds a product with a dot product of its own.
    """
    r = solve.start(STATE, limit=limit, rtol=rtol, atol=atol, tests_start=True)
    x, q = solve.x, solve.empty()
    residual = solve.reduction("CgResidual", deferred=solve.M is not None)
    advance = solve.step("CgAdvance")
    if solve.M:
        precondition, z = solve.with_dot(solve.M, "CgRho"), q  # q is free between iterations
        precondition(r, z)
    else:
        solve.reduction("CgRho")(r, z := r)
    p = solve.backend.copy(z)
    multiply = solve.with_dot(solve.A, "CgAlpha")

    def iteration() -> None:
        multiply(p, q)  # q = A p, and alpha = rho / (p . q)
        residual(r, q, r)  # r -= alpha q
        if solve.M:
            precondition(r, z)  # z = M r, and the next rho = r . z
        advance(x, p, z, x, p)  # x += alpha p, and p = z + (next rho / rho) p

    return solve.iterate(iteration)


METHOD = Method(run, needs_symmetry=True)
