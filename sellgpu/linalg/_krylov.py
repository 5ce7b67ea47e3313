"""`krylov`: any of the solvers, held to the true residual."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.types import Array
from .._interop import takes_tensors
from ._context import SolverContext
from ._options import Options
from ._result import KrylovResult


@takes_tensors
def krylov(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    method: str = "gmres",
    M: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    restart: int | None = None,
    callback: Callable[[Array], object] | None = None,
    progress: bool = False,
    coordinates: Any = None,
    gradient: Any = None,
) -> KrylovResult:
    """Solve ``A x = b``, and check the answer.

    When the method stops, the true residual ``b - A @ x`` is computed. It must be small both as it
    is and with the rows of `A` equilibrated, so that a penalty or a field in other units cannot
    hide the rest. Nor may it hide a large error in a region that is nearly insulated. Otherwise the
    method goes on with a correction to `x`, for as long as this helps.
    The units of `A`, `b` and `M` do not matter.

    With ``method="auto", M="auto"`` it starts with what is cheap for such a matrix, and moves on to
    something stronger whenever the residual falls too slowly. It factorises as soon as that is
    expected to be faster. For many solves with one matrix, use `Solver`.

    Each method's formula and paper are given with the function of its name.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Square, unless the method is "lsmr" or "auto".
    b : array_like
        A NumPy or CuPy array of shape ``(n,)``, or ``(n, k)`` for k systems. These share each
        product with `A` and `M`, but stop one by one. ``(n, 1)`` is taken as a vector.
    x0 : array_like, optional
        The first guess, with as many columns as `b`; by default 0.
    method : {"gmres", "fgmres", "cg", "minres", "bicgstab", "lsmr", "auto"}
        "cg" needs a Hermitian positive definite `A`, and "minres" a Hermitian one. "fgmres" lets
        `M` vary, as an inner solve does. "lsmr" solves the least-squares problem; "auto" takes it
        if `A` is not square.
    M : SELLMatrix, sparse matrix, operator, function or str, optional
        An approximate inverse of `A`, which is not for "lsmr"; or "auto"; or the name of one to
        make: "jacobi", "block_jacobi", "chebyshev", "multigrid", "ilu", "field_split",
        "auxiliary_space", "direct" or "splu". A name may give the function's integer argument, as
        in "ilu(fill=2)" or "multigrid(block_size=3)".
    rtol, atol : float
        The aim is ``norm(b - A @ x) <= max(rtol * norm(b), atol)``. For "lsmr" both norms are taken
        after a product with ``A.H``.
    maxiter : int, optional
        The most iterations in all; by default 10 times the length of `x`.
    restart : int, optional
        The iterations in a cycle of "gmres" or "fgmres"; by default 20, or more under "auto". The
        other methods have no use for it.
    callback : callable, optional
        Called with a copy of `x` after each iteration, or after each cycle of "gmres" or "fgmres",
        at the cost of a wait for the device.
    progress : bool, default False
        Show a progress bar.
    coordinates : array_like, optional
        For ``M="auto"``, of shape ``(nodes, 2)`` or ``(nodes, 3)``. With `gradient` they are those
        of the vertices. Otherwise they are those of a solid's nodes, whose unknowns are numbered
        node by node, and give `multigrid` its rigid-body modes.
    gradient : sparse matrix or SELLMatrix, optional
        For ``M="auto"`` on edge elements: the discrete gradient, as `auxiliary_space` takes it.

    Returns
    -------
    KrylovResult
        The iterate, the outcome and the residuals.
    """
    options = Options(
        method, M, rtol, atol, maxiter, restart, callback, progress, coordinates, gradient
    )
    return SolverContext(A, options).solve(b, x0)
