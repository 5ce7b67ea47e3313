"""Conjugate gradients. `_kernels/solvers/cg.cuh` has its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.types import Array
from .._interop import takes_tensors
from ._by_name import with_named_M
from ._loop import Loop
from ._scipy_style import solve_with_info
from ._solve import Method, Run, Solve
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
    M : SELLMatrix, sparse matrix, operator, function or str, optional
        An approximate inverse of `A`, Hermitian and positive definite too.
        A str is the name of one to make, as for `krylov`.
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
    system = with_named_M(system, A, "cg")
    return solve_with_info(system, METHOD, system.iteration_limit(10), callback)


def prepare(solve: Solve) -> Run:
    """An iteration is a product and 8 passes over a vector, or 10 if its dot product is not fused.

    M adds a product with a dot product of its own.
    """
    solve.allocate_states(STATE)
    x, r, p, q = solve.x, solve.empty(), solve.empty(), solve.empty()
    z = q if solve.M else r  # q is free between iterations
    multiply = solve.with_dot(solve.A, "CgAlpha")
    residual = solve.reduction("CgResidual", deferred=solve.M is not None)
    precondition = solve.with_dot(solve.M, "CgRho") if solve.M else solve.reduction("CgRho")
    advance = solve.step("CgAdvance")

    def step() -> None:
        multiply(p, q)  # q = A p, and alpha = rho / (p . q)
        residual(r, q, r)  # r -= alpha q

    def turn() -> None:
        if solve.M:
            precondition(r, z)  # z = M r, and the next rho = r . z
        advance(x, p, z, x, p)  # x += alpha p, and p = z + (next rho / rho) p

    # If an iteration ends with its step, the last one is spared a product with M. But x is then a
    # step behind at each poll, and on ranks the step's sum would need a message of its own.
    turns_first = solve.has_costly_M and solve.ranks.size == 1 and not solve.system.has_callback
    halves = (turn, step) if turns_first else (step, turn)

    def iteration() -> None:
        for half in halves:
            half()

    loop = Loop(solve, iteration)

    def run(**fields: Any) -> States:
        solve.start(r, tests_start=True, x_is_behind=turns_first, **fields)
        if turns_first:
            solve.sweeps.clear(p)
            states = loop()
            advance(x, p, z, x, p)
            return states
        precondition(r, z)
        solve.backend.assign(p, z)
        return loop()

    return run


METHOD = Method(prepare, needs_symmetry=True)
