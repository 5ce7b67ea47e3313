"""What a solve reports."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.types import Array
from . import _attempts
from ._refinement import SOLVED


@dataclass(frozen=True)
class KrylovResult:
    """What `krylov` found.

    With several right-hand sides, `outcome`, `iterations` and `residual` are NumPy arrays and
    `history` is a tuple, each with an element for every column.

    Attributes
    ----------
    x : ndarray
        The solution found, of the same kind as `b`. It is never worse than the start: its residual
        is lower in the plain or in an equilibrated norm.
    outcome : str
        "converged" if the true residual meets the tolerance, also for the equilibrated system.
        "rounding limit" if the tolerance is out of the precision's reach, and `x` is as good as
        that allows. Otherwise "iteration limit", "stagnated", "breakdown" or "not finite".
    iterations : int
        The iterations of all runs together.
    residual : float
        ``norm(b - A @ x)``, computed from `x`; for "lsmr", ``norm(A.H @ (b - A @ x))``.
    history : numpy.ndarray
        The method's estimate of `residual`, at the start and after each iteration.
    method, preconditioner, restart
        What gave `x`. Pass them to `krylov` as `method`, `M` and `restart` to ask for it directly.
        `preconditioner` is None unless `M` was a name.
    attempts : tuple
        All that was tried, in order. Each has `method`, `preconditioner`, `restart`, `outcome`,
        `iterations` and `residual`, which are those of the worst column. The outcome of a
        preconditioner that could not be made is "refused: " and the reason.
    """

    __module__ = "sellgpu.linalg"

    x: Array
    outcome: Any
    iterations: Any
    residual: Any
    history: Any
    method: str | None = None
    preconditioner: str | None = None
    restart: int | None = None
    attempts: tuple[_attempts.Attempt, ...] = ()

    Attempt = _attempts.Attempt


def result_of(
    x: Array,
    columns: list[_attempts.Column],
    choice: _attempts.Choice,
    attempts: list[_attempts.Attempt],
) -> KrylovResult:
    report: tuple[Any, Any, Any, Any]
    if len(columns) == 1:
        (only,) = columns
        report = only.outcome, only.iterations, only.residual, np.array(only.history)
    else:
        report = (
            np.array([column.outcome for column in columns], str),
            np.array([column.iterations for column in columns], int),
            np.array([column.residual for column in columns], float),
            tuple(np.array(column.history) for column in columns),
        )
    outcome, iterations, residual, history = report
    return KrylovResult(x, outcome, iterations, residual, history, *choice, tuple(attempts))


def solution_of(result: KrylovResult) -> Array:
    """Returns x if every column has been solved, and otherwise raises a `LinAlgError`."""
    if isinstance(result.outcome, str) and result.outcome in SOLVED:
        return result.x
    facts = np.atleast_1d(result.outcome, result.residual, result.iterations)
    for column, (outcome, residual, iterations) in enumerate(zip(*facts, strict=True)):
        if outcome not in SOLVED:
            which = f" of column {column}" * (len(facts[0]) > 1)
            error = np.linalg.LinAlgError(
                f"the solve failed: the outcome{which} is '{outcome}', with a residual of "
                f"{residual:.3g} after {iterations} iterations. {_causes(result, outcome)}. "
                "This error's `result` has the best x, and all that was tried"
            )
            error.result = result  # type: ignore[attr-defined]
            raise error
    return result.x


def _causes(result: KrylovResult, outcome: str) -> str:
    if outcome == "not finite":
        return "A, b, x0 or M may hold a NaN or an infinity, or x or a product may overflow"
    if _attempts.factors_were_used(result.attempts):
        return (
            f"A may be singular, or so ill-conditioned for {result.x.dtype} that even a small "
            "residual says nothing about x"
        )
    return "A may be singular, or need a higher maxiter or another M"
