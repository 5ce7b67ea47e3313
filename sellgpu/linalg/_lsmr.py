"""LSMR. `_kernels/solvers/lsmr.cuh` has its steps."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._base.types import Array
from .._interop import takes_tensors
from ._bidiagonal import FIELDS, Summary, checked_settings, prepare_bidiagonal, run_by_scipys_rule
from ._solve import Method, Run, Solve
from ._state import Struct
from ._system import System

STATE = Struct(
    "LsmrState",
    (
        *FIELDS,
        "f8 alpha_bar zeta zeta_bar rho rho_bar c_bar s_bar",
        "f8 beta_dd beta_d rho_d tau_tilde theta_tilde damped",
        "f8 frobenius largest_rho smallest_rho h_bar_factor x_factor h_factor",
    ),
)


@takes_tensors
def lsmr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    maxiter: int | None = None,
    show: bool = False,
    x0: Any = None,
) -> tuple[Array, int, int, float, float, float, float, float]:
    """Minimise ``norm(b - A x)`` by LSMR, as `scipy.sparse.linalg.lsmr` does.

    Iterate k minimises ``norm(A.H @ (b - A @ x))`` over ``x0`` plus the span of
    ``(A.H A)^j A.H r0`` for ``j < k``, where ``r0 = b - A @ x0`` (Fong and Saunders, "LSMR: an
    iterative algorithm for sparse least-squares problems", 2011).

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Of any shape. Its adjoint is used too.
    b : array_like
        A NumPy or CuPy vector.
    damp : float, default 0
        Minimise ``norm(b - A x) ** 2 + (damp * norm(x - x0)) ** 2`` instead.
    atol, btol : float
        The relative errors in `A` and in `b`, at which it stops.
    conlim : float
        It stops if its estimate of the condition number passes this.
    maxiter : int, optional
        The most iterations; by default the smaller dimension of `A`. As in SciPy, 0 returns the
        start with an `istop` of 0.
    show : bool, default False
        Print a summary at the end.
    x0 : array_like, optional
        The first guess; by default 0.

    Returns
    -------
    x : ndarray
        The last iterate, in double precision and of the same kind as `b`.
    istop : int
        Why it stopped: 0, `x0` is a solution; 1, `x` solves ``A x = b``; 2, it solves the
        least-squares problem; 3, `conlim`; 4 to 6, those three at machine precision; 7, none.
    itn : int
        The iterations done.
    normr, normar, norma, conda, normx : float
        Estimates of the norms of ``r``, ``A.H @ r`` and `A`, its condition, and the norm of `x`.
    """
    settings = partial(
        checked_settings, "maxiter", maxiter, damp=damp, atol=atol, btol=btol, conlim=conlim
    )
    system = System("lsmr", A, b, x0, None, settings, least_squares=True)
    with Solve.of(system, with_adjoint=True) as solve:
        summary = Summary.of(run_by_scipys_rule(solve, prepare, min(system.whole_shape)), solve)
        x = solve.solution()
    if show and system.ranks.rank == 0:
        summary.show("lsmr")
    return x, *summary


def prepare(solve: Solve) -> Run:
    """An iteration is 2 products, 3 passes over a vector like b and 10 over one like x."""
    solve.allocate_states(STATE)
    x, h, h_bar = solve.x, solve.empty(), solve.empty()
    step = solve.reduction("LsmrUpdate", deferred=True)

    def update(v: Array) -> None:
        # Two plane rotations give the factors with which h_bar, x and h follow v.
        step(h_bar, x, h, v, h_bar, x, h)

    return prepare_bidiagonal(solve, "LsmrRight", update, h, h_bar)


METHOD = Method(prepare)
