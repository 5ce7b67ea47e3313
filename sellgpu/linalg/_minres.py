"""MINRES. `_kernels/solvers/minres.cuh` has its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.checks import check_real
from .._base.types import Array
from .._interop import takes_tensors
from ._by_name import with_named_M
from ._loop import Loop
from ._scipy_style import solve_with_info
from ._solve import Method, Run, Solve
from ._state import State, States, Status, Struct, status_of
from ._sweeps import shifted
from ._symmetry import is_hermitian
from ._system import System, stopping_rule
from ._units import Units

STATE = Struct(
    "MinresState",
    (
        "f8 a_norm condition x_norm first_beta last_beta beta alpha",
        "f8 cosine sine next_delta next_far gamma delta far step remainder gradient",
        "f8 first_residual frobenius largest_gamma smallest_gamma",
    ),
)


@takes_tensors
def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Array], object] | None = None,
    show: bool = False,
    check: bool = False,
) -> tuple[Array, int]:
    """Solve ``A x = b`` by MINRES, as `scipy.sparse.linalg.minres` does.

    Iterate k minimises ``sqrt(r.H @ M @ r)``, with ``r = b - A @ x``, over ``x0`` plus the span of
    ``(M A)^j M r0`` for ``j < k`` (Paige and Saunders, "Solution of sparse indefinite systems of
    linear equations", 1975).

    SciPy's compares the residual with ``norm(A) * norm(x)``, and so can report success while the
    residual is as large as `b`. This one goes on until the true residual meets the tolerance.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Hermitian; it may be indefinite or singular.
    b : array_like
        A NumPy or CuPy vector.
    x0 : array_like, optional
        The first guess; by default 0.
    rtol : float
        The aim is ``norm(b - A @ x) <= rtol * norm(b)``, and a similar relative residual in the
        equilibrated system.
    shift : float, default 0
        Solve ``(A - shift * I) x = b`` instead.
    maxiter : int, optional
        The most iterations; by default ``5 * N``.
    M : SELLMatrix, sparse matrix, operator, function or str, optional
        An approximate inverse of `A`, Hermitian and positive definite.
        A str is the name of one to make, as for `krylov`.
    callback : callable, optional
        Called with a copy of `x` after each iteration, at the cost of a wait for the device.
    show : bool, default False
        Print a summary at the end.
    check : bool, default False
        First test that `A` and `M` are Hermitian.

    Returns
    -------
    x : ndarray
        The last iterate, of the same kind as `b`.
    info : int
        0 if `x` meets the aim or is as good as its precision allows, and `maxiter` otherwise. The
        latter includes a least-squares solution of a system that has no other.
    """

    def settings() -> dict[str, Any]:
        rule = stopping_rule(rtol, 0, maxiter)
        return rule | {"shift": check_real("shift", shift), "check": bool(check)}

    system = System("minres", A, b, x0, M, settings, callback)
    system = with_named_M(system, A, "minres")
    if check:
        with Solve.of(system) as solve:
            solve.choose_units()
            for name, product in (("matrix", solve.A), ("preconditioner", solve.M)):
                if product and not is_hermitian(product, solve):
                    raise ValueError(f"non-symmetric {name}")

    def inspect_first_run(state: State, units: Units) -> None:
        if status_of(state) == Status.BREAKDOWN:
            raise ValueError("indefinite preconditioner")
        if show and system.ranks.rank == 0:
            print(
                f"minres: istop = {state['reason']}, itn = {state['iteration']}, "
                f"rnorm = {shifted(state['residual'], units.b):.4e}, "
                f"Anorm = {shifted(state['a_norm'], units.A + units.M):.4e}, "
                f"Acond = {state['condition']:.4e}, ynorm = {shifted(state['x_norm'], units.x):.4e}"
            )

    return solve_with_info(system, METHOD, system.iteration_limit(5), callback, inspect_first_run)


def prepare(solve: Solve) -> Run:
    """An iteration is a product and 15 passes over a vector; M adds a product and 2 more."""
    solve.allocate_states(STATE)
    x, v, q = solve.x, solve.empty(), solve.empty()
    # Each pair is the older and the last, and the new one overwrites the older.
    lanczos, directions = ([solve.empty(), solve.empty()] for _ in range(2))
    beta, alpha = solve.reduction("MinresBeta"), solve.reduction("MinresAlpha")
    orthogonalise = solve.reduction("MinresLanczos", deferred=solve.M is not None)
    update = solve.reduction("MinresUpdate", deferred=True)
    first = solve.step("MinresFirst")

    def iteration() -> None:
        new, last = lanczos
        # new = A v - (beta / last beta) older, and alpha = v . new
        solve.A(v, q)
        alpha(q, v, new, new)
        # new -= (alpha / beta) last, and the next beta = sqrt(new . M new)
        orthogonalise(new, last, new)
        z = solve.preconditioned(new, q)
        if solve.M:
            beta(new, z)
        # d = (v - far older d - delta last d) / gamma, x += step d, and v = M new / beta
        update(v, *directions, x, z, directions[0], x, v)
        lanczos.reverse()
        directions.reverse()

    loop = Loop(solve, iteration, period=2)  # so that a graph leaves the pairs as they began

    def run(**fields: Any) -> States:
        older, r = lanczos
        solve.start(r, tests_start=True, **fields)
        solve.sweeps.clear(v, older, *directions)
        beta(r, z := solve.preconditioned(r, q))
        first(z, v)
        return loop()

    return run


METHOD = Method(prepare, needs_symmetry=True)
