"""Restarted GMRES. `_kernels/gmres.cuh` has its steps."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .._format import Array
from ._solve import Control, Solve, Status, count, info, on_each_iterate, tolerance
from ._system import System

PRECONDITIONED_B, FIRST_VECTOR, TRUE_RESIDUAL = range(3)
LONGEST_GRAPH = 50  # a cycle's launches grow with its square


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: str | None = None,
) -> tuple[Array, int]:
    """Solve ``A x = b`` by restarted GMRES, as `scipy.sparse.linalg.gmres` does.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Any square matrix.
    b : array_like
        A NumPy or CuPy vector.
    x0 : array_like, optional
        The first guess; by default 0.
    rtol, atol : float
        It stops when ``norm(b - A @ x) <= max(rtol * norm(b), atol)``.
    restart : int, default 20
        Iterations per cycle; each keeps a vector.
    maxiter : int, optional
        The most cycles; by default ``10 * N``.
    M : SELLMatrix, sparse matrix or operator, optional
        An approximate inverse of `A`, applied from the left.
    callback : callable, optional
        See `callback_type`. It costs a wait for the device in each iteration.
    callback_type : {"x", "pr_norm", "legacy"}, optional
        Call it with `x` after each cycle, or with the relative preconditioned residual after each
        iteration. "legacy" is "pr_norm", and makes `maxiter` count iterations.

    Returns
    -------
    x : ndarray
        The last iterate, of the same kind as `b`.
    info : int
        0 if the rule was met, and `maxiter` otherwise.
    """
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"callback_type must be 'x', 'pr_norm' or 'legacy', not {callback_type!r}")
    if callback and callback_type is None:
        warnings.warn(
            "gmres needs a callback_type; using 'legacy'", DeprecationWarning, stacklevel=2
        )
    system = System(A, b, M)
    limit = count("maxiter", maxiter, 10 * system.shape[0])
    by_cycle = callback_type == "x"
    # Any watcher makes the solve eager, which a callback for each iteration needs too.
    watch = on_each_iterate(callback if by_cycle or not callback else lambda x: None)
    with Solve.of(system, x0, watch) as solve:
        control = run(
            solve,
            limit,
            tolerance("rtol", rtol),
            tolerance("atol", atol),
            restart,
            limits_cycles=not callback or callback_type in ("x", "pr_norm"),
            report=None if by_cycle else callback,
        )
        return solve.solution(), info(control)


def run(
    solve: Solve,
    limit: int,
    rtol: float,
    atol: float,
    restart: int | None = None,
    limits_cycles: bool = False,
    report: Callable[[float], object] | None = None,
) -> Control:
    """Iteration j of a cycle is a product and 4 j + 9 passes over a vector; M adds a product."""
    x = solve.x
    length = min(count("restart", restart, 20), max(len(x), 1))
    basis = [solve.empty() for _ in range(length + 1)]
    r = solve.empty() if solve.M else basis[0]
    hessenberg_bytes = 16 * (length + 1) * (length + 3)
    solve.start(limit, rtol, atol, (length, not limits_cycles), True, hessenberg_bytes, r)
    norm, normalise, project, orthogonalise, accumulate = (
        solve.step("Gmres" + name)
        for name in ("Norm", "Normalise", "Project", "Orthogonalise", "Accumulate")
    )
    norm(solve.preconditioned(solve.b, basis[1]), index=PRECONDITIONED_B)

    def extend(j: int) -> None:
        w = basis[j + 1]
        normalise(basis[j], basis[j])
        solve.A(basis[j], r if solve.M else w)
        solve.preconditioned(r, w)
        project(basis[0], w)
        for k in range(j + 1):
            orthogonalise(w, basis[k], basis[k + 1], w, index=k)

    def cycle() -> None:
        norm(solve.preconditioned(r, basis[0]), index=FIRST_VECTOR)
        for j in range(length):
            extend(j)
            if (control := solve.peek()) is not None:
                is_open, _, estimate, _ = control["reports"]
                if report:
                    report(float(estimate / control["b_norm"]))
                if not is_open or control["status"] != Status.RUNNING:
                    break
        for k in range(0, j + 1, 4):
            accumulate(x, *(basis[min(k + i, j)] for i in range(4)), x, index=k)
        solve.A(x, r, -1, solve.b)
        norm(r, index=TRUE_RESIDUAL)

    return solve.iterate(cycle, per_graph=int(length <= LONGEST_GRAPH), length=length)
