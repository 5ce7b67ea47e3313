"""`krylov`: any of the solvers, held to the true residual."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from .._base.checks import bad_value, check_tolerance
from .._base.types import Array
from . import _bicgstab, _cg, _gmres, _lsmr, _minres
from ._judge import Judge
from ._solve import Solve
from ._state import HISTORY, State, Status
from ._sweeps import shifted
from ._system import System, stopping_rule

Outcome = Literal["converged", "iteration limit", "stagnated", "breakdown", "not finite"]

# Each takes a solve, a limit, rtol and atol.
METHODS: dict[str, Callable[..., State]] = {
    "cg": _cg.run,
    "minres": _minres.run,
    "bicgstab": _bicgstab.run,
    "gmres": _gmres.run,
    "lsmr": lambda solve, limit, rtol, atol: _lsmr.run(solve, limit, atol=atol),
}
PROGRESS = 0.9  # a restart is worth it if the run before left less than this of the residual


@dataclass(frozen=True)
class KrylovResult:
    """What `krylov` found.

    Attributes
    ----------
    x : ndarray
        The solution found, of the same kind as `b`. Its residual is never above the start's.
    outcome : {"converged", "iteration limit", "stagnated", "breakdown", "not finite"}
        "converged" only if the true residual meets the tolerance.
    iterations : int
        The iterations of all runs together.
    residual : float
        ``norm(b - A @ x)``, computed from `x`; for "lsmr", ``norm(A.H @ (b - A @ x))``.
    history : numpy.ndarray
        The method's estimate of `residual`, at the start and after each iteration.
    """

    __module__ = "sellgpu.linalg"

    x: Array
    outcome: Outcome
    iterations: int
    residual: float
    history: Array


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
    progress: bool = False,
) -> KrylovResult:
    """Solve ``A x = b``, and check the answer.

    When the method stops, the true residual ``b - A @ x`` is computed. If that is still too large,
    the method starts again from `x`, for as long as this helps. If a run has made matters worse,
    a better iterate from before its end is taken. The units of `A`, `b` and `M` do not matter.

    Each method's formula and paper are given with the function of its name.

    Parameters
    ----------
    A : SELLMatrix, sparse matrix or operator
        Square, unless the method is "lsmr".
    b : array_like
        A NumPy or CuPy vector.
    x0 : array_like, optional
        The first guess; by default 0.
    method : {"gmres", "cg", "minres", "bicgstab", "lsmr"}
        "cg" needs a Hermitian positive definite `A`, and "minres" a Hermitian one. "lsmr" solves
        the least-squares problem.
    M : SELLMatrix, sparse matrix or operator, optional
        An approximate inverse of `A`. Not for "lsmr".
    rtol, atol : float
        The aim is ``norm(b - A @ x) <= max(rtol * norm(b), atol)``. For "lsmr" both norms are taken
        after a product with ``A.H``.
    maxiter : int, optional
        The most iterations in all; by default 10 times the length of `x`.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    KrylovResult
        The iterate, the outcome and the residuals.
    """
    is_lsmr = isinstance(method, str) and method == "lsmr"

    def settings() -> dict[str, Any]:
        if not isinstance(method, str) or method not in METHODS:
            raise bad_value("method", method, f"one of {list(METHODS)}")
        if is_lsmr and M is not None:
            raise ValueError("M is not supported with method='lsmr'")
        return {"method": method} | stopping_rule(check_tolerance("rtol", rtol), atol, maxiter)

    system = System("krylov", A, b, x0, M, settings, least_squares=is_lsmr)
    limit = system.iteration_limit(10)
    with Solve.of(system, with_adjoint=is_lsmr) as solve:
        solve.choose_units(may_drop_x0=True)
        unit = solve.units.b + (solve.units.A if is_lsmr else 0)  # that of a residual
        with closing(_Log(solve, unit, method, progress)) as log:
            judge = Judge(solve, system.settings["rtol"], shifted(system.settings["atol"], -unit))
            outcome, residual = _run_until_true(solve, method, judge, limit, log)
        with np.errstate(over="ignore", under="ignore"):
            history = np.ldexp(log.residuals, unit)
        x = solve.solution()
        return KrylovResult(x, outcome, log.iterations, shifted(residual, unit), history)


def _run_until_true(
    solve: Solve, method: str, judge: Judge, limit: int, log: _Log
) -> tuple[Outcome, float]:
    residual, before, status = judge.at_start, math.inf, Status.RUNNING
    log.residuals.append(residual)
    while True:
        if not math.isfinite(residual) or not math.isfinite(judge.at_zero):
            return "not finite", residual
        if residual <= judge.aim:
            return "converged", residual
        if status == Status.NOT_FINITE:
            return "not finite", residual
        if log.iterations >= limit:
            return "iteration limit", residual
        if residual > PROGRESS * before:
            return "breakdown" if status == Status.BREAKDOWN else "stagnated", residual
        # After a miss, aim lower: the method's estimate has proved hopeful.
        target = judge.aim if status == Status.RUNNING else judge.aim / 4
        run = partial(METHODS[method], solve, rtol=0.0, atol=target)
        start, before = None if solve.x_is_zero else solve.backend.copy(solve.x), residual
        with log.watching() as first:
            status = run(limit - log.iterations)["status"]
        residual = judge.residual()
        if not judge.accepts(residual, before):
            status = status if math.isfinite(residual) else Status.NOT_FINITE
            residual = _go_back(solve, judge, run, start, before, log.residuals[first:])


def _go_back(
    solve: Solve,
    judge: Judge,
    run: Callable[[int], State],
    start: Array | None,
    at_start: float,
    estimates: list[float],
) -> float:
    """Sets x to the best iterate found of a run that ended worse than it began at `start`.

    Keeping each iterate would slow every solve. So the run is repeated up to its lowest estimate,
    and then, since late estimates can be false, up to the lowest in the first half of that, and so
    on. This costs at most twice the run. It returns the residual.
    """
    best, least = start, at_start
    promises = np.nan_to_num(estimates, nan=math.inf, posinf=math.inf)
    while promises.size and promises.min() < PROGRESS * least:
        iterations = int(promises.argmin()) + 1
        solve.reset_x(start)
        run(iterations)
        if judge.accepts(residual := judge.residual(), least):
            best, least = solve.backend.copy(solve.x), residual
        promises = promises[: iterations // 2]
    solve.reset_x(best)
    return least


class _Log:
    """Collects the residuals of all runs, and shows them multiplied by `2 ** unit`."""

    def __init__(self, solve: Solve, unit: int, method: str, progress: bool) -> None:
        self.residuals: list[float] = []
        self._solve, self._unit, self._bar = solve, unit, None
        solve.keep_history()
        with solve.ranks.all_or_none():
            if progress and solve.ranks.rank == 0:
                from tqdm.auto import tqdm

                self._bar = tqdm(desc=method)

    @property
    def iterations(self) -> int:
        return len(self.residuals) - 1

    @contextmanager
    def watching(self) -> Iterator[int]:
        """Logs one run, and gives the place in `residuals` of its first iteration."""
        first = len(self.residuals)

        def watch(state: State) -> None:
            seen, done = len(self.residuals) - first, int(state["iteration"])
            assert done - seen <= HISTORY
            self.residuals += self._solve.history(seen + 1, done).tolist()
            if self._bar is not None:
                latest = shifted(self.residuals[-1], self._unit)
                self._bar.set_postfix_str(f"residual {latest:.2e}", refresh=False)
                self._bar.update(done - seen)

        self._solve.watch = watch
        try:
            yield first
        finally:
            self._solve.watch = None

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
