"""LSQR. `_kernels/solvers/lsqr.cuh` has its steps."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from .._base.types import Array
from .._interop import takes_tensors
from ._bidiagonal import FIELDS, Summary, checked_settings, prepare_bidiagonal, run_by_scipys_rule
from ._solve import Run, Solve
from ._state import Struct
from ._system import System

# The fields mirror the C++ struct of this name, which explains them.
STATE = Struct(
    "LsqrState",
    (
        *FIELDS,
        "f8 last_alpha rho_bar phi_bar gradient damped w_squares d_squares",
        "f8 c_right s_right z z_squares over_rho x_factor w_factor",
    ),
)


@takes_tensors
def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> tuple[Array, int, int, float, float, float, float, float, float, Array]:
    """Minimise ``norm(b - A x)`` by LSQR, as `scipy.sparse.linalg.lsqr` does.

    Iterate k minimises that norm over ``x0`` plus the span of ``(A.H A)^j A.H r0`` for ``j < k``,
    where ``r0 = b - A @ x0`` (Paige and Saunders, "LSQR: an algorithm for sparse linear equations
    and sparse least squares", 1982).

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
    iter_lim : int, optional
        The most iterations; by default twice the number of columns of `A`.
    show : bool, default False
        Print a summary at the end.
    calc_var : bool, default False
        Estimate the diagonal of ``inv(A.H @ A + damp ** 2 * I)``.
    x0 : array_like, optional
        The first guess; by default 0.

    Returns
    -------
    x : ndarray
        The last iterate, in double precision and of the same kind as `b`.
    istop : int
        Why it stopped: 0, `x0` is a solution; 1, `x` solves ``A x = b``; 2, it solves the
        least-squares problem; 3, `conlim`; 4 to 6, those three at machine precision; 7,
        `iter_lim` was reached.
    itn : int
        The iterations done.
    r1norm, r2norm : float
        Estimates of the norm of ``r = b - A @ x``, without and with the term of `damp`.
    anorm, acond, arnorm, xnorm : float
        Estimates of the Frobenius norm of `A`, its condition, and the norms of ``A.H @ r`` and
        ``x - x0``. All but the last include `damp`.
    var : ndarray
        With `calc_var`, that diagonal, summed over the directions searched. Otherwise zeros.
    """
    settings = partial(
        checked_settings, "iter_lim", iter_lim, damp=damp, atol=atol, btol=btol, conlim=conlim
    )
    system = System("lsqr", A, b, x0, None, settings, least_squares=True)
    with Solve.of(system, with_adjoint=True) as solve:
        variances = solve.zeros()
        method = partial(prepare, variances=variances if calc_var else None)
        state = run_by_scipys_rule(solve, method, 2 * system.whole_shape[1])
        x, end = solve.solution(), Summary.of(state, solve)
        if calc_var:
            variances = solve.to_user(solve.sweeps.shift(variances, -2 * solve.units.A))
        real_parts = solve.backend.asarray(variances.view(np.float64)[:: variances.itemsize // 8])
        variances = system.moved(real_parts, system.device)
    if show and system.ranks.rank == 0:
        end.show("lsqr")
    # r1norm^2 = r2norm^2 - (damp * xnorm)^2, which is negative only by rounding.
    penalty = abs(system.settings["damp"]) * end.normx
    r1norm = math.sqrt(max(end.normr - penalty, 0)) * math.sqrt(end.normr + penalty)
    return (
        x, end.istop, end.itn, r1norm if penalty else end.normr, end.normr,
        end.norma, end.conda, end.normar, end.normx, variances,
    )  # fmt: skip


def prepare(solve: Solve, variances: Array | None = None) -> Run:
    """An iteration is 2 products, 3 passes over a vector like b and 8 over one like x."""
    solve.allocate_states(STATE)
    x, w = solve.x, solve.empty()
    step = solve.reduction("LsqrUpdate", deferred=True)

    def update(v: Array) -> None:
        # x += phi / rho * w, and then w = v - theta / rho * w
        step(x, w, v, x, w)

    if variances is None:
        return prepare_bidiagonal(solve, "LsqrRight", update, w)
    add_squares = solve.step("LsqrVariance")

    def update_all(v: Array) -> None:
        # variances += abs(w / rho) ** 2
        add_squares(variances, w, variances)
        update(v)

    return prepare_bidiagonal(solve, "LsqrRight", update_all, w, variances)
