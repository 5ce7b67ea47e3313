"""What `lsqr` and `lsmr` share. `_kernels/solvers/bidiagonal.cuh` has its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .._base.checks import check_count, check_real
from .._base.types import Array
from ._loop import Loop
from ._solve import Run, Solve
from ._state import State, States, Status, status_of
from ._sweeps import shifted

FIELDS = (
    "? started has_rotated",
    "f8 damp inverse_conlim alpha beta r_norm a_norm condition x_norm",
)
ITERATION_LIMIT = 7  # as a value of `istop`


def prepare_bidiagonal(
    solve: Solve, right_step: str, update: Callable[[Array], None], *directions: Array
) -> Run:
    """Prepares Golub and Kahan's bidiagonalisation, from the residual of the solve's x.

    `update` is given each v, and makes x and the `directions` follow it. Those start as zeros.
    """
    u, v, adjoint = solve.empty(len(solve.b)), solve.empty(), solve.adjoint
    assert adjoint is not None
    product = solve.empty(max(len(u), len(v)))
    Av, Atu = product[: len(u)], product[: len(v)]
    left, right = solve.sweeps.reduction("BidiagonalLeft", len(u)), solve.reduction(right_step)

    def second_half() -> None:
        # alpha v = A.H u - beta v
        adjoint(u, Atu)
        right(Atu, v, v)
        update(v)

    def iteration() -> None:
        # beta u = A v - alpha u
        solve.A(v, Av)
        left(Av, u, u)
        second_half()

    loop = Loop(solve, iteration)

    def run(**fields: Any) -> States:
        solve.start(u, **fields)
        solve.sweeps.clear(v, *directions)
        second_half()
        return loop()

    return run


def checked_settings(limit_name: str, limit: Any, **numbers: Any) -> dict[str, Any]:
    """Returns SciPy's `damp`, `atol`, `btol` and `conlim`, and its limit of iterations."""
    settings = {name: check_real(name, value) for name, value in numbers.items()}
    return settings | {limit_name: check_count(limit_name, limit, least=0)}


def run_by_scipys_rule(solve: Solve, prepare: Callable[[Solve], Run], default_limit: int) -> State:
    """Runs a method with the system's `checked_settings`."""
    damp, atol, btol, conlim, limit, *_ = solve.system.settings.values()
    rule = {
        "uses_scipy_rule": True, "rtol": btol, "atol": atol,
        "inverse_conlim": 1 / conlim if conlim > 0 else 0.0,
        "limit": max(default_limit, 1) if limit is None else limit,
    }  # fmt: skip
    (state,) = solve.run_with_rescaling(
        lambda: prepare(solve)(damp=abs(solve.like_A(damp)), **rule)
    )
    return state


class Summary(NamedTuple):
    """How a run has ended, in the user's units. The names and their order are those of `lsmr`."""

    istop: int
    itn: int
    normr: float
    normar: float
    norma: float
    conda: float
    normx: float

    @classmethod
    def of(cls, state: State, solve: Solve) -> Summary:
        units = solve.units
        return cls(
            ITERATION_LIMIT if status_of(state) == Status.NOT_FINITE else int(state["reason"]),
            int(state["iteration"]),
            shifted(state["r_norm"], units.b),
            shifted(state["residual"], units.b + units.A),
            shifted(state["a_norm"], units.A),
            float(state["condition"]),
            shifted(state["x_norm"], units.x),
        )

    def show(self, method: str) -> None:
        print(
            f"{method}: istop = {self.istop}, itn = {self.itn}, normr = {self.normr:.4e}, "
            f"normar = {self.normar:.4e}, normA = {self.norma:.4e}, condA = {self.conda:.4e}, "
            f"normx = {self.normx:.4e}"
        )
