"""LSMR. `_kernels/solvers/lsmr.cuh` has its steps."""

from __future__ import annotations

from typing import Any

from .._base.checks import check_count, check_real
from .._base.types import Array
from .._interop import takes_tensors
from ._loop import Loop
from ._solve import Method, Run, Solve
from ._state import States, Status, Struct, status_of
from ._sweeps import shifted
from ._system import System

STATE = Struct(
    "LsmrState",
    (
        "f8 damp inverse_conlim r_norm a_norm condition x_norm",
        "f8 alpha beta alpha_bar zeta zeta_bar rho rho_bar c_bar s_bar",
        "f8 beta_dd beta_d rho_d tau_tilde theta_tilde damped",
        "f8 frobenius largest_rho smallest_rho h_bar_factor x_factor h_factor",
        "? started has_rotated",
    ),
)
ITERATION_LIMIT = 7  # as a value of `istop`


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

    def settings() -> dict[str, Any]:
        return {
            "damp": check_real("damp", damp),
            "atol": check_real("atol", atol),
            "btol": check_real("btol", btol),
            "conlim": check_real("conlim", conlim),
            "maxiter": check_count("maxiter", maxiter, least=0),
        }

    system = System("lsmr", A, b, x0, None, settings, least_squares=True)
    damp, atol, btol, conlim, limit = system.settings.values()
    limit = max(min(system.whole_shape), 1) if limit is None else limit
    rule = {"rtol": btol, "atol": atol, "inverse_conlim": 1 / conlim if conlim > 0 else 0.0}
    with Solve.of(system, with_adjoint=True) as solve:
        (state,) = solve.in_safe_units(
            lambda: prepare(solve)(
                limit=limit, damp=abs(solve.like_A(damp)), uses_scipy_rule=True, **rule
            )
        )
        x, units = solve.solution(), solve.units
    reason = ITERATION_LIMIT if status_of(state) == Status.NOT_FINITE else int(state["reason"])
    steps, condition = int(state["iteration"]), float(state["condition"])
    r_norm, x_norm = shifted(state["r_norm"], units.b), shifted(state["x_norm"], units.x)
    gradient = shifted(state["residual"], units.b + units.A)
    norm = shifted(state["a_norm"], units.A)
    if show and system.ranks.rank == 0:
        print(
            f"lsmr: istop = {reason}, itn = {steps}, normr = {r_norm:.4e}, "
            f"normar = {gradient:.4e}, normA = {norm:.4e}, condA = {condition:.4e}, "
            f"normx = {x_norm:.4e}"
        )
    return x, reason, steps, r_norm, gradient, norm, condition, x_norm


def prepare(solve: Solve) -> Run:
    """An iteration is 2 products, 3 passes over a vector like b and 10 over one like x."""
    solve.allocate_states(STATE)
    x, u, adjoint = solve.x, solve.empty(len(solve.b)), solve.adjoint
    assert adjoint is not None
    v, h, h_bar = solve.empty(), solve.empty(), solve.empty()
    product = solve.empty(max(len(u), len(x)))
    Av, Atu = product[: len(u)], product[: len(x)]
    left, right = solve.sweeps.reduction("LsmrLeft", len(u)), solve.reduction("LsmrRight")
    update = solve.reduction("LsmrUpdate", deferred=True)

    def second_half() -> None:
        # alpha v = A.H u - beta v
        adjoint(u, Atu)
        right(Atu, v, v)
        # Two plane rotations give the factors with which h_bar, x and h follow v.
        update(h_bar, x, h, v, h_bar, x, h)

    def iteration() -> None:
        # beta u = A v - alpha u, which is Golub and Kahan's bidiagonalisation
        solve.A(v, Av)
        left(Av, u, u)
        second_half()

    loop = Loop(solve, iteration)

    def run(**fields: Any) -> States:
        solve.start(u, **fields)
        solve.sweeps.clear(v, h, h_bar)
        second_half()
        return loop()

    return run


METHOD = Method(prepare)
