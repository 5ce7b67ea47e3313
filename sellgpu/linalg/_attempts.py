"""One attempt on a system: one method with one preconditioner, from the best x so far."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from .._base.indexing import ceil_div
from .._base.types import Array
from .._steps.sweep import MOST_COLUMNS
from . import _bicgstab, _cg, _gmres, _lsmr, _minres
from ._by_name import DIRECT
from ._correction import PreparedMethod
from ._equations import Binding, Equations
from ._forecast import Forecast, Patience
from ._products import version_of
from ._refinement import SOLVED, Outcome, refine
from ._residual_check import ResidualCheck
from ._solve import Solve, Watch
from ._state import States
from ._sweeps import shifted
from ._system import System

METHODS = {
    "cg": _cg.METHOD,
    "minres": _minres.METHOD,
    "bicgstab": _bicgstab.METHOD,
    "gmres": _gmres.METHOD,
    "fgmres": _gmres.FLEXIBLE_METHOD,
    "lsmr": _lsmr.METHOD,
}
CHECKED = itemgetter("rtol", "atol", "replaces_direct")  # the settings that `ResidualCheck` takes
RESTARTED = ("gmres", "fgmres")


class Choice(NamedTuple):
    """A method and a preconditioner, by the names that `krylov` takes."""

    method: str
    preconditioner: str | None = None
    restart: int | None = None

    def __str__(self) -> str:
        method = f"{self.method}({self.restart})" if self.restart else self.method
        return f"{method} with {self.preconditioner}" if self.preconditioner else method


@dataclass(frozen=True)
class Attempt:
    """One element of `KrylovResult.attempts`. With many columns it describes the worst."""

    # Pickles name the class, and must not name a private module.
    __module__, __qualname__ = "sellgpu.linalg", "KrylovResult.Attempt"

    method: str
    preconditioner: str | None
    restart: int | None
    outcome: str  # as that of a result, or "refused: " and why it could not be made
    iterations: int
    residual: float  # of the best x so far


class Column(NamedTuple):
    """The progress on one right-hand side, in the user's units."""

    outcome: Outcome = "stagnated"
    residual: float = math.nan
    history: tuple[float, ...] = ()  # the estimated residual at the start and after each iteration
    backward_error: float = 0  # in units of eps

    @property
    def iterations(self) -> int:
        return len(self.history) - 1 if self.history else 0

    @property
    def is_solved(self) -> bool:
        return self.outcome in SOLVED

    def may_improve(self, limit: int) -> bool:
        """Whether another attempt might solve it."""
        return not self.is_solved and self.iterations < limit and math.isfinite(self.residual)

    def with_more_iterations(self, iterations: int) -> Column:
        """Counts those of a further solve, during which its residual is shown as constant."""
        return self._replace(history=self.history + self.history[-1:] * iterations)

    def followed_by(self, part: Column, residual: float) -> Column:
        """Adds the solve of a small part of this solved column, which has left that residual."""
        outcome = self.outcome if part.outcome == "converged" else part.outcome
        return self.with_more_iterations(part.iterations)._replace(
            outcome=outcome, residual=residual
        )

    def differs_from(self, earlier: Column) -> bool:
        """Whether an attempt since then has replaced its x."""
        return self.residual != (earlier.residual if earlier.history else self.history[0])


class Block(NamedTuple):
    """Right-hand sides that are solved together, with their progress."""

    system: System  # whose x0 is the best iterate so far
    columns: list[Column]


class Observers(NamedTuple):
    """What the user has asked to be told during a solve. Either may be None."""

    callback: Callable[[Array], object] | None = None
    bar: Any = None  # of tqdm


def split_into_blocks(system: System) -> list[Block]:
    """Returns the right-hand sides in equal blocks, each as large as a sweep allows."""
    if system.columns == system.ranks.size == 1:
        b = system.flat(system.b)
        return [Block(system if b is system.b else system.changed(b=b), [Column()])]
    count = ceil_div(system.columns, MOST_COLUMNS)
    ends = [system.columns * block // max(count, 1) for block in range(count + 1)]
    with system.ranks.all_or_none():
        parts = [system.part(slice(*pair)) for pair in itertools.pairwise(ends)]
    return [Block(part, [Column()] * part.columns) for part in parts]


class PreparedChoice:
    """A choice with its preconditioner, and what its latest attempt has bound and recorded."""

    def __init__(self, choice: Choice, M: Any) -> None:
        self.choice, self.M = choice, M
        self._method = METHODS[choice.method]
        if choice.method in RESTARTED:
            prepare = partial(self._method.prepare, restart=choice.restart)
            self._method = self._method._replace(prepare=prepare)
        self._latest: tuple[object, Binding, PreparedMethod] | None = None

    def bound_for(self, system: System) -> tuple[Binding, PreparedMethod]:
        """Returns what the latest attempt used if that suits the system, and otherwise the new."""
        key = system.vector_kind, version_of(system.A), version_of(system.M)
        suits = self._latest and self._latest[0] == key and not self._latest[1].has_expired
        if not (all(system.ranks.gather(suits)) and self._latest):
            self._latest = None  # first, so that its memory is free
            with system.ranks.all_or_none():
                binding = Binding(system, with_adjoint=self.choice.method == "lsmr")
            self._latest = (
                key,
                binding,
                PreparedMethod(self._method, self.choice[:2] == ("fgmres", DIRECT)),
            )
        return self._latest[1:]


def attempt_on_each(
    system: System,
    blocks: list[Block],
    prepared: PreparedChoice,
    patience: Patience | None,
    observers: Observers,
) -> list[Block]:
    if observers.bar is not None:
        observers.bar.set_description_str(prepared.choice.method, refresh=False)
    blocks = list(blocks)
    for number, block in enumerate(blocks):
        if not all(column.is_solved for column in block.columns):
            watch = _watch_of(system, observers, blocks, number)
            blocks[number] = _attempt(block, prepared, patience, watch)
    return blocks


def _attempt(
    block: Block, prepared: PreparedChoice, patience: Patience | None, watch: Watch | None
) -> Block:
    """Returns the block once each column has an outcome, or `patience` has run out."""
    binding, method = prepared.bound_for(system := block.system.changed(M=prepared.M))
    limit = iteration_limit(system)
    left = [limit - column.iterations for column in block.columns]
    limits = [math.ceil(count * patience.share) for count in left] if patience else left
    should_abandon = patience and Forecast(patience, system.columns).is_too_slow

    check = _checked(equations := Equations.placed(system, binding))
    x, courses, _ = refine(check, method, limits, watch, should_abandon)

    columns = []
    for j, (old, course) in enumerate(zip(block.columns, courses, strict=True)):
        norms = [course.best.plain, course.start.plain, *course.estimates]
        if exponent := equations.norm_exponents[j]:
            norms = [shifted(norm, exponent) for norm in norms]
        (residual, first, *estimates), outcome = norms, course.outcome
        assert outcome is not None
        if outcome == "iteration limit" and len(estimates) < left[j]:  # It had only a share.
            outcome = "stagnated"
        history = (*(old.history or [first]), *estimates)
        columns.append(Column(outcome, residual, history, course.best.backward_error))
    return Block(block.system.changed(x0=equations.users_x(x)), columns)


def _checked(equations: Equations) -> ResidualCheck:
    """Returns the check, which most often shows by its first norms that no scaling is needed."""
    tolerances = CHECKED(equations.system.settings)
    if equations.binding.gain is not None:
        check = ResidualCheck(equations, *tolerances)
        if all(equations.is_like_earlier_solves(of.b[0], of.x[0]) for of in check.first_readings):
            return check
    equations.choose_units(may_drop_x0=True)
    return ResidualCheck(equations, *tolerances)


def residual_norms(system: System) -> list[float]:
    """Returns `norm(b - A @ x0)` for each column."""
    with Equations.of(system.changed(M=None)) as equations:
        equations.A(equations.x, r := equations.empty(), -1, equations.b)
        return equations.sweeps.norm_table([r])[0].tolist()


def iteration_limit(system: System) -> int:
    """Returns the iterations that all attempts share."""
    return min(system.iteration_limit(10), 2**52)


def summarise(choice: Choice, before: list[Column], after: list[Column], refusal: str) -> Attempt:
    """Returns the record of an attempt that has taken the columns from `before` to `after`."""

    def badness(column: Column) -> tuple[bool, bool, float]:
        return not column.is_solved, column.outcome != "converged", column.residual

    worst = max(after, key=badness) if after else Column("converged", 0.0)
    taken = [new.iterations - old.iterations for old, new in zip(before, after, strict=True)]
    return Attempt(*choice, refusal or worst.outcome, max(taken or [0]), worst.residual)


def factors_were_used(attempts: Sequence[Attempt]) -> bool:
    return any(attempt.preconditioner == DIRECT and attempt.iterations for attempt in attempts)


def rate_of_gain(before: list[Column], after: list[Column]) -> float | None:
    """Returns the least gain per iteration among the unsolved columns whose residual has halved."""
    pairs = list(zip(before, after, strict=True))
    taken = max((new.iterations - old.iterations for old, new in pairs), default=0)
    ratios = [
        (old.residual if old.history else new.history[0]) / new.residual
        for old, new in pairs
        if taken and new.residual > 0 and not new.is_solved
    ]
    return min((math.log(ratio) / taken for ratio in ratios if ratio > 2), default=None)


def joined_x(system: System, parts: list[Any]) -> Array:
    """Returns the blocks' iterates as one array, of the kind that b was."""
    backend, device = system.backend, system.device
    if len(parts) == 1:
        return system.moved(parts[0], device)
    x = backend.xp.zeros((system.shape[1], system.columns), system.dtype)
    for number, part in enumerate(parts):
        if part is not None and not isinstance(part, str):
            first = system.columns * number // len(parts)
            backend.assign(x[:, first : first + part.shape[1]], backend.asarray(part))
    return system.moved(x, device)


def _watch_of(
    system: System, observers: Observers, blocks: list[Block], number: int
) -> Watch | None:
    """Returns what moves the progress bar and calls any rank's callback, for one of the blocks."""
    (callback, bar), seen = observers, 0

    def watch(solve: Solve, states: States) -> None:
        nonlocal seen
        advance, seen = int((states["iteration"] - seen).max()), states["iteration"]
        if advance > 0 and bar is not None:
            norms = (states["residual"] * solve.norm_factors).tolist()
            worst = max(map(shifted, norms, solve.norm_exponents))
            bar.set_postfix_str(f"residual {worst:.2e}", refresh=False)
            bar.update(advance)
        if advance > 0 and system.has_callback:
            with system.sharing_errors():
                if callback is not None:
                    parts = [block.system.x0 for block in blocks]
                    parts[number] = solve.backend.copy(solve.users_x())
                    callback(joined_x(system, parts))

    return watch if bar is not None or system.has_callback else None
