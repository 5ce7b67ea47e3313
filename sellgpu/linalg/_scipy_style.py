"""What `cg`, `minres`, `bicgstab` and `gmres` share: SciPy's iterates, and then the check."""

from __future__ import annotations

from collections.abc import Callable

from .._base.types import Array
from ._correction import PreparedMethod
from ._equilibration import EQUAL
from ._refinement import SOLVED, refine
from ._residual_check import ResidualCheck
from ._solve import Method, Solve, Watch
from ._state import State, States, Status, status_of
from ._system import System
from ._units import Units


def solve_with_info(
    system: System,
    method: Method,
    limit: int,
    callback: Callable[[Array], object] | None,
    after_first_run: Callable[[State, Units], None] | None = None,
) -> tuple[Array, int]:
    """Runs the method as SciPy would, and refines an x that fails the residual check.

    It returns x and SciPy's `info`: 0 on success, negative on a breakdown that SciPy has a number
    for, and otherwise the limit.
    """
    rtol, atol = system.settings["rtol"], system.settings["atol"]
    with Solve.of(system) as solve:
        solve.watch = _calling_back(system, callback)
        states = solve.run_with_rescaling(
            lambda: method.prepare(solve)(limit=limit, rtol=rtol, atol=solve.like_b(atol))
        )
        if after_first_run:
            after_first_run(states[0], solve.units)
        if not _may_pass(states[0], rtol):
            return solve.solution(), limit
        if _is_inverted_by_M(solve, method, states[0]):
            return solve.solution(), 0
        check, limits = ResidualCheck(solve, max(rtol, 0), atol), [min(limit, 2**52)]
        refined = refine(check, PreparedMethod(method), limits, solve.watch, first_run=states)
        outcome, (last,) = refined.courses[0].outcome, refined.states
        is_numbered = outcome == "breakdown" and last["reason"] < 0
        info = 0 if outcome in SOLVED else int(last["reason"]) if is_numbered else limit
        return solve.solution(refined.x), info


def _calling_back(system: System, callback: Callable[[Array], object] | None) -> Watch | None:
    """Returns the watch for SciPy's usual callback, which other ranks may have if this has none."""
    seen = 0

    def watch(solve: Solve, states: States) -> None:
        nonlocal seen
        before, seen = seen, int(states["iteration"][0])  # which starts anew with each run
        if seen > before:
            with system.sharing_errors():
                if callback is not None:
                    x = solve.solution()
                    callback(solve.backend.copy(x) if x is solve.x else x)  # it may keep that

    return watch if system.has_callback else None


def _may_pass(state: State, rtol: float) -> bool:
    """As in SciPy, the iteration limit is a failure, unless it came below the rounding level."""
    if rtol < 0:  # which asks for all the iterations, and for no success
        return status_of(state) == Status.CONVERGED
    if status_of(state) == Status.ITERATION_LIMIT:
        return state["residual"] <= state["epsilon"] * state["b_norm"]
    return status_of(state) != Status.NOT_FINITE


def _is_inverted_by_M(solve: Solve, method: Method, state: State) -> bool:
    """Whether one iteration has solved a system whose A is a user's function.

    SciPy then takes at most three products, which leaves none to estimate the rows' norms with. But
    an M that has itself given x equilibrates the residual.
    """
    A, aim, sweeps = solve.system.A, state["atol"], solve.sweeps
    is_function = hasattr(A, "matvec") and not solve.system.is_native(A)
    is_one_step = (status_of(state), state["iteration"]) == (Status.CONVERGED, 1)
    if not (is_function and solve.M and is_one_step):
        return False
    Mb, difference = solve.preconditioned(solve.b, solve.empty()), solve.empty()
    sweeps.step("LinearSum", len(Mb), 1, -1)(Mb, solve.x, difference)
    of_difference, of_Mb = sweeps.norm_table([difference, Mb])[:, 0]
    if not of_difference <= of_Mb / 2:
        return False
    if method.tests_both_norms:
        return True
    solve.A(solve.x, r := solve.empty(), -1, solve.b)
    of_r, of_Mr = sweeps.norm_table([r, solve.preconditioned(r, solve.empty())])[:, 0]
    return of_r <= aim and of_Mr * state["b_norm"] <= EQUAL * aim * of_Mb
