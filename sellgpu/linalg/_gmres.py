"""Restarted GMRES, and its flexible form. `_kernels/solvers/gmres.cuh` has its steps."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._base.checks import bad_value, check_count
from .._base.indexing import ceil_div
from .._base.types import Array
from .._interop import takes_tensors
from .._steps.sweep import Stage
from ._by_name import with_named_M
from ._loop import Loop
from ._scipy_style import solve_with_info
from ._solve import Method, Run, Solve
from ._state import State, States, Status, Struct, any_runs
from ._sweeps import shifted
from ._system import System, stopping_rule

STATE = Struct(
    "GmresState<W>",
    (
        "i8 length stride projections group_stride next_norm",
        "f8 estimate",
        "i8 cycles size columns",
        "f8 inner_tolerance safety_factor norm first_residual first_estimate norm_ratio",
        "? limits_cycles is_flexible cycle_is_open exhausted",
    ),
)
GROUP = 4  # basis vectors for each job of GmresProject
ALIGNMENT = 32  # elements
# The longest cycle that is recorded as a CUDA graph. A graph does all of a cycle's products,
# however soon the cycle converges, so with a costly M only the product with M is one.
LONGEST_GRAPH = 50


@takes_tensors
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

    Iterate k of a cycle minimises ``norm(M @ (b - A @ x))`` over the cycle's start plus the span of
    ``(M A)^j M r`` for ``j < k``, where ``r`` is the residual at that start (Saad and Schultz,
    "GMRES: a generalized minimal residual algorithm for solving nonsymmetric linear
    systems", 1986).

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
        in the equilibrated system.
    restart : int, default 20
        Iterations per cycle; each keeps a vector.
    maxiter : int, optional
        The most cycles; by default ``10 * N``.
    M : SELLMatrix, sparse matrix, operator, function or str, optional
        An approximate inverse of `A`, applied from the left.
        A str is the name of one to make, as for `krylov`.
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
        0 if `x` meets the aim or is as good as its precision allows, and `maxiter` otherwise.
    """
    kind = "legacy" if callback_type is None else callback_type

    def settings() -> dict[str, Any]:
        if kind not in ("x", "pr_norm", "legacy"):
            raise bad_value("callback_type", kind, "'x', 'pr_norm' or 'legacy'")
        return stopping_rule(rtol, atol, maxiter) | {
            "restart": check_count("restart", restart),
            "callback_type": kind,
        }

    system = System("gmres", A, b, x0, M, settings, callback)
    system = with_named_M(system, A, "gmres")
    if callback_type is None and system.has_callback:
        message = "gmres was called without specifying `callback_type`, and uses 'legacy'"
        with system.ranks.all_or_none():  # a warning may be set to raise
            warnings.warn(message, DeprecationWarning, stacklevel=3)
    limits_cycles = kind != "legacy" or not system.has_callback
    b_norm = 0.0  # which the first run finds; later ones solve for a correction
    exponent = 0

    def report(solve: Solve, state: State) -> None:
        nonlocal b_norm, exponent
        if not b_norm:
            b_norm, exponent = state["b_norm"], solve.units.M
        with system.sharing_errors():
            if callback is not None:
                estimate = state["estimate"] * solve.norm_factors[0] / b_norm
                callback(np.float64(shifted(estimate, exponent)))

    reports = system.has_callback and kind != "x"
    bound = partial(
        prepare,
        restart=system.settings["restart"],
        limits_cycles=limits_cycles,
        report=report if reports else None,
    )
    method = METHOD._replace(prepare=bound, counter="cycles" if limits_cycles else "iteration")
    return solve_with_info(
        system, method, system.iteration_limit(10), None if reports else callback
    )


def prepare(
    solve: Solve,
    restart: int | None = None,
    is_flexible: bool = False,
    limits_cycles: bool = False,
    report: Callable[[Solve, State], None] | None = None,
) -> Run:
    """Iteration j of a cycle is a product and 2 j + 6 passes over a vector; M adds a product.

    The flexible form applies M from the right, and keeps each product with it, so that M may vary
    (Saad, "A flexible inner-outer preconditioned GMRES algorithm", 1993).
    """
    x, b, n, sweeps = solve.x, solve.empty(), len(solve.x), solve.sweeps
    length = min(restart or 20, max(solve.system.whole_shape[1], 1))
    solve.allocate_states(STATE, more_bytes=16 * (length + 1) * (length + 3))  # for its arrays
    M = solve.as_graph(solve.M) if solve.M and solve.has_costly_M else solve.M
    left, right = (None, M) if is_flexible else (M, None)
    stride = (ceil_div(n, ALIGNMENT) | 1) * ALIGNMENT  # odd, to spread the basis over cache sets
    with solve.ranks.all_or_none():  # one rank alone may lack the memory
        Q = solve.empty((length + 1) * stride)
        Z = solve.empty(length * stride) if right else Q
    basis, directions = (list(vectors.reshape(-1, stride)[:, :n]) for vectors in (Q, Z))
    r = solve.empty() if left else basis[0]
    groups = ceil_div(length + 1, GROUP)
    projections = sweeps.reserve_sums(2 * GROUP * groups)
    norm, extend = solve.reduction("GmresNorm"), sweeps.on_states("GmresExtend")
    normalise, orthogonalise, accumulate = (
        sweeps.bind(sweeps.sweeper(n, sums=0), "Gmres" + name)
        for name in ("Normalise", "Orthogonalise", "Accumulate")
    )
    in_groups = sweeps.sweeper(n, sums=2 * GROUP, jobs=groups)
    project = [
        sweeps.bind(
            in_groups, "GmresProject", jobs=k, stage=Stage.LEAVE_SUMS, exchanged=projections
        )
        for k in range(1, groups + 1)
    ]

    def is_cycle_over(j: int) -> bool:
        """Reports the estimate, and says whether the cycle has ended in every column.

        It is False while a CUDA graph is being recorded, so the graph has every step.
        """
        if (states := solve.peek()) is None:
            return False
        if report and solve.watch and j > 0:
            report(solve, states[0])
        return Status.RUNNING not in states["status"][states["cycle_is_open"]].tolist()

    def cycle() -> None:
        # u = M r / |M r| is the first vector of the basis Q. The flexible form has no M here.
        norm(basis[0])
        normalise(basis[0], basis[0])
        for j in range(length + 1):
            last = min(j + 1, length)  # The last round only completes a column of H.
            u, w = basis[j], basis[last]
            # w = M A u, or A z for z = M u, where u has been orthogonalised against Q only once
            if j < length:
                if right:
                    right(u, directions[j])
                solve.A(directions[j], r if left else w)
                if left:
                    left(r, w)
            # Q.H u completes the last column of the Hessenberg matrix H, and Q.H w starts the next.
            project[last // GROUP](u, w, Q)
            sweeps.add_up(2 * GROUP * (last // GROUP + 1))
            extend()
            if is_cycle_over(j):
                break
            # u = (u - Q Q.H u) / norm joins Q, and w = (w - Q Q.H w) / norm is the next u.
            if j < length:
                orthogonalise(u, w, Q)
        # x += Q y, or Z y, where y minimises |beta e_1 - H y|, and r = b - A x
        accumulate(x, Z)
        solve.A(x, r, -1, b)
        norm(r)
        if left and ((states := solve.peek()) is None or any_runs(states)):
            left(r, basis[0])

    per_graph = int(length <= LONGEST_GRAPH and not solve.has_costly_M)
    loop = Loop(solve, cycle, per_graph, length=length)
    settings = {
        "length": length,
        "stride": stride,
        "projections": projections
        + 2 * GROUP * sweeps.sum_type.itemsize * np.arange(solve.columns),
        "group_stride": GROUP * solve.columns,
        "limits_cycles": limits_cycles,
        "is_flexible": right is not None,
    }

    def run(**fields: Any) -> States:
        solve.backend.assign(b, solve.b)  # since a graph must find it in one place
        solve.start(r, tests_start=True, **settings, **fields)
        if left:
            left(b, basis[0])
        norm(basis[0] if left else b)
        if left and not solve.x_is_zero:
            left(r, basis[0])
        return loop()

    return run


METHOD = Method(prepare, tests_both_norms=True)
FLEXIBLE_METHOD = Method(partial(prepare, is_flexible=True))
