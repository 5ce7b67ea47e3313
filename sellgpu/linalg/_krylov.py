"""`krylov`: any of the solvers, held to the true residual."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base.checks import bad_value, check_count, check_tolerance
from .._base.types import Array
from .._interop import takes_tensors
from . import _attempts
from ._attempts import METHODS, Block, Choice, Column, Observers, attempt
from ._auto import Stage, plan
from ._by_name import PreconditionerCache, parse_name
from ._system import System, stopping_rule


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
        `preconditioner` is None unless `M` was a name, and "splu" is the only one on the host.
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
) -> KrylovResult:
    """Solve ``A x = b``, and check the answer.

    When the method stops, the true residual ``b - A @ x`` is computed. It must be small both as it
    is and with the rows of `A` equilibrated, so that a penalty or a field in other units cannot
    hide the rest. Otherwise the method goes on with a correction to `x`, for as long as this helps.
    The units of `A`, `b` and `M` do not matter.

    With ``method="auto", M="auto"`` it starts with what is cheap for such a matrix, and moves on to
    something stronger whenever the residual falls too slowly. Its last resort is a factorisation on
    the host, of at most 1 GiB.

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
    method : {"gmres", "cg", "minres", "bicgstab", "lsmr", "auto"}
        "cg" needs a Hermitian positive definite `A`, and "minres" a Hermitian one. "lsmr" solves
        the least-squares problem; "auto" takes it if `A` is not square.
    M : SELLMatrix, sparse matrix, operator or str, optional
        An approximate inverse of `A`, which is not for "lsmr"; or "auto"; or the name of one to
        make: "jacobi", "block_jacobi", "chebyshev", "multigrid", "ilu" or "splu". A name may give
        the function's integer argument, as in "ilu(fill=2)" or "multigrid(block_size=3)".
    rtol, atol : float
        The aim is ``norm(b - A @ x) <= max(rtol * norm(b), atol)``. For "lsmr" both norms are taken
        after a product with ``A.H``.
    maxiter : int, optional
        The most iterations in all; by default 10 times the length of `x`.
    restart : int, optional
        The iterations in a cycle of "gmres"; by default 20, or more under "auto". The other methods
        have no use for it.
    callback : callable, optional
        Called with a copy of `x` after each iteration, or after each cycle of "gmres", at the cost
        of a wait for the device.
    progress : bool, default False
        Show a progress bar.

    Returns
    -------
    KrylovResult
        The iterate, the outcome and the residuals.
    """
    return run(A, b, x0, method, M, rtol, atol, maxiter, restart, callback, progress)[0]


def run(
    A: Any,
    b: Any,
    x0: Any,
    method: str,
    M: Any,
    rtol: float,
    atol: float,
    maxiter: int | None,
    restart: int | None,
    callback: Callable[[Array], object] | None,
    progress: bool,
) -> tuple[KrylovResult, PreconditionerCache]:
    """Does what `krylov` does, and also returns the cache with its last preconditioner."""
    name = M if isinstance(M, str) else None
    is_lsmr = isinstance(method, str) and (method == "lsmr" or (method == "auto" and _is_oblong(A)))

    def settings() -> dict[str, Any]:
        if not isinstance(method, str) or method not in (*METHODS, "auto"):
            raise bad_value("method", method, f"one of {[*METHODS, 'auto']}")
        if name not in (None, "auto"):
            parse_name(M)
        if is_lsmr and M is not None and name != "auto":
            raise ValueError("M is not supported with method='lsmr'")
        chosen = {"method": method, "M's name": name, "restart": check_count("restart", restart)}
        return chosen | stopping_rule(check_tolerance("rtol", rtol), atol, maxiter)

    given_M = None if name else M
    system = System("krylov", A, b, x0, given_M, settings, callback, is_lsmr, takes_blocks=True)
    cycle = system.settings["restart"] if method in ("gmres", "auto") else None
    choice = Choice("lsmr") if is_lsmr else Choice(method, name, cycle)
    with system.backend.activate(), system.progress_bar(progress) as bar:
        cache = PreconditionerCache(system, A)
        return _solve(system, choice, cache, Observers(callback, bar)), cache


def _solve(
    system: System, asked: Choice, cache: PreconditionerCache, observers: Observers
) -> KrylovResult:
    """Makes the attempts of a plan, each from the best x so far, until none can gain more."""
    blocks, limit = _attempts.split_into_blocks(system), _attempts.iteration_limit(system)
    made: list[_attempts.Attempt] = []
    rates: dict[Choice, float] = {}  # digits per iteration, of the choices that have gained some
    best: Choice | None = None  # the last choice that has changed x, or else the first

    for stage in plan(asked, blocks[0].system if blocks else system, cache):
        before = _columns(blocks)
        if best and not any(column.may_improve(limit) for column in before):
            break
        if (choice := stage.choice(rates)) is None:
            continue
        M, refusal = _preconditioner(cache, choice, is_automatic="auto" in asked)
        if not refusal:
            try:
                blocks = _attempt_on_each(system, blocks, choice, M, stage, observers)
            except MemoryError as error:  # such as for the basis of gmres
                if best is None:
                    raise
                refusal = f"refused: {error}"
        del M  # so that the cache frees it before it builds the next
        after = _columns(blocks)
        made.append(_attempts.summarise(choice, before, after, refusal))
        if not refusal and (best is None or any(map(Column.differs_from, after, before))):
            best = choice
        if rate := _attempts.rate_of_gain(before, after):
            rates[choice] = rate

    assert best is not None
    x = _attempts.joined_x(system, [block.system.x0 for block in blocks])
    return KrylovResult(x, *_report(_columns(blocks)), *best, tuple(made))


def _preconditioner(
    cache: PreconditionerCache, choice: Choice, is_automatic: bool
) -> tuple[Any, str]:
    """Returns M, or else why an automatic choice could not have it."""
    try:
        return cache.get(choice.preconditioner, is_bounded=is_automatic), ""
    except (ValueError, MemoryError) as error:
        if not is_automatic:
            raise
        return None, f"refused: {error}"


def _attempt_on_each(
    system: System, blocks: list[Block], choice: Choice, M: Any, stage: Stage, observers: Observers
) -> list[Block]:
    if observers.bar is not None:
        observers.bar.set_description_str(choice.method, refresh=False)
    blocks = list(blocks)
    for number, block in enumerate(blocks):
        if not all(column.is_solved for column in block.columns):
            watch = _attempts.watch_of(system, observers, blocks, number)
            blocks[number] = attempt(block, choice, M, stage.patience_with(choice), watch)
    return blocks


def _columns(blocks: list[Block]) -> list[Column]:
    return [column for block in blocks for column in block.columns]


def _report(columns: list[Column]) -> tuple[Any, Any, Any, Any]:
    """Returns the outcome, iterations, residual and history: of one column, or as arrays."""
    outcomes = np.array([column.outcome for column in columns], str)
    iterations = np.array([column.iterations for column in columns], int)
    residuals = np.array([column.residual for column in columns], float)
    histories = tuple(np.array(column.history) for column in columns)
    if len(columns) == 1:
        return outcomes.item(), iterations.item(), residuals.item(), histories[0]
    return outcomes, iterations, residuals, histories


def what_solved(result: KrylovResult, cache: PreconditionerCache) -> dict[str, Any]:
    """Returns the options that let a further solve do the same, with no search or set-up."""
    M = cache.get(result.preconditioner)
    return {"method": result.method, "M": M, "restart": result.restart}


def _is_oblong(A: Any) -> bool:
    shape: Any = getattr(A, "shape", ())
    return len(shape) == 2 and shape[0] != shape[1]
