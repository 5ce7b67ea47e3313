"""BiCGSTAB. `_kernels/solvers/bicgstab.cuh` has its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.types import Array
from .._interop import takes_tensors
from ._by_name import with_named_M
from ._loop import Loop
from ._scipy_style import solve_with_info
from ._solve import Method, Run, Solve
from ._state import States, Status, Struct, any_runs
from ._system import System, stopping_rule

STATE = Struct(
    "BicgstabState<W>",
    ("W rho alpha omega beta", "f8 shadow_norm", "i8 began_at", "? half_is_enough"),
)


@takes_tensors
def bicgstab(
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
    """Solve ``A x = b`` by BiCGSTAB, as `scipy.sparse.linalg.bicgstab` does.

    Residual k is ``(I - w_k A M) ... (I - w_1 A M)`` times that of biconjugate gradients, where
    each ``w`` minimises its norm (van der Vorst, "Bi-CGSTAB: a fast and smoothly converging variant
    of Bi-CG for the solution of nonsymmetric linear systems", 1992). After a breakdown it begins
    again from the iterate that it has reached.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Any square matrix.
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
        An approximate inverse of `A`.
        A str is the name of one to make, as for `krylov`.
    callback : callable, optional
        Called with a copy of `x` after each iteration, at the cost of a wait for the device.

    Returns
    -------
    x : ndarray
        The last iterate, of the same kind as `b`.
    info : int
        0 if `x` meets the aim or is as good as its precision allows, negative on a breakdown that
        it cannot get past, and `maxiter` otherwise.
    """
    system = System("bicgstab", A, b, x0, M, lambda: stopping_rule(rtol, atol, maxiter), callback)
    system = with_named_M(system, A, "bicgstab")
    return solve_with_info(system, METHOD, system.iteration_limit(10), callback)


def prepare(solve: Solve) -> Run:
    """An iteration is 2 products and 18 passes over a vector; M adds 2 products and a pass."""
    solve.allocate_states(STATE)
    x, (r, shadow, p, v, t) = solve.x, (solve.empty() for _ in range(5))
    Mp, Mr = (solve.empty(), solve.empty()) if solve.M else (p, r)
    direction = solve.step("BicgstabDirection")
    half = solve.reduction("BicgstabHalf", deferred=True)
    begin, alpha, omega, update = (
        solve.reduction("Bicgstab" + name) for name in ("Begin", "Alpha", "Omega", "Update")
    )

    def iteration() -> None:
        # p = r + beta (p - omega v), and v = A M p
        direction(r, p, v, p)
        solve.A(solve.preconditioned(p, Mp), v)
        # r -= alpha v, where alpha = rho / (shadow . v)
        alpha(shadow, v)
        half(r, v, r)
        # t = A M r, and omega = (t . r) / (t . t)
        solve.A(solve.preconditioned(r, Mr), t)
        omega(t, r)
        # x += alpha M p + omega M r, r -= omega t, and the next rho = shadow . r
        update(x, Mp, Mr, r, t, shadow, x, r)

    loop = Loop(solve, iteration, per_graph=4)

    def run(**fields: Any) -> States:
        solve.start(r, tests_start=True, **fields)
        solve.sweeps.clear(p, v)
        while True:
            begin(r, shadow)
            states = loop()
            # After a breakdown, restart with a new shadow residual, unless the last restart
            # made no iteration.
            broke = states["status"] == Status.BREAKDOWN
            if any_runs(states) or not (broke & (states["iteration"] > states["began_at"])).any():
                return states

    return run


METHOD = Method(prepare)
