"""All that solves with one matrix share: the choice, the preconditioner and the prepared method."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base.arrays import is_sparse
from .._base.locks import Guard
from .._operators.orientations import Orientation
from . import _attempts
from ._ageing import Ageing
from ._attempts import METHODS, RESTARTED, Attempt, Block, Choice, Column, Observers, PreparedChoice
from ._auto import Stage, plan, review, tentative
from ._budget import Tally
from ._by_name import DIRECT, PreconditionerCache
from ._earlier_solutions import EarlierSolutions
from ._follow_up import FollowUp
from ._foreign import oriented
from ._options import Options
from ._products import version_of
from ._result import KrylovResult, result_of
from ._share import Distributed, share_of
from ._system import System

AS_GIVEN = Orientation()


class SolverContext:
    """The state behind `krylov`, `Solver` and `spsolve`, for one matrix and its transposes."""

    def __init__(
        self, A: Any, options: Options, solves: int = 1, replaces_direct: bool = False
    ) -> None:
        """`solves` is how many are expected, which decides what set-up is worth its cost.

        With `replaces_direct`, an ill-conditioned matrix is solved beyond the tolerance.
        """
        self.A, self.options = A, options
        self._tally, self._replaces_direct = Tally(solves), replaces_direct
        self.solves_each_part = replaces_direct  # to the tolerance, if some are not coupled
        shape: Any = getattr(A, "shape", ())
        method = options.method if isinstance(options.method, str) else None
        is_oblong = len(shape) == 2 and shape[0] != shape[1]
        self.is_least_squares = method == "lsmr" or (method == "auto" and is_oblong)
        self.successful: Stage | None = None  # Its choice has solved the latest system.
        self._guard = Guard()
        self._preconditioners: PreconditionerCache  # from the first solve on
        self._version: object = None  # of A, at the latest solve
        # That solve's system without its vectors, after all that it was made for.
        self._checked: tuple[object, Options, System] | None = None
        self._ageing = Ageing()
        self._follow_up = FollowUp()
        self._prepared: dict[Orientation, PreparedChoice] = {}
        self._earlier: dict[Orientation, EarlierSolutions] = {}

    def solve(
        self,
        b: Any,
        x0: Any = None,
        orientation: Orientation = AS_GIVEN,
        recycles: bool = False,
        rtol: float | None = None,
    ) -> KrylovResult:
        """Solves with A in that orientation. If it `recycles`, earlier solutions give the start.

        `rtol` replaces the tolerances of the options.
        """
        with self._guard.lock:
            system = self._system(b, x0, orientation, rtol)
            with system.backend.activate(), system.progress_bar(self.options.progress) as bar:
                # What a solve works in is put back only if it ends well. So an error leaves nothing
                # half changed, and a callback that solves too gets memory of its own.
                earlier = None
                if recycles and x0 is None and system.columns == 1 and not self.is_least_squares:
                    earlier = self._earlier.pop(orientation, None) or EarlierSolutions()
                blocks = _attempts.split_into_blocks(system)
                if earlier:
                    blocks = [earlier.started(blocks[0])]
                observers = Observers(self.options.callback, bar)
                blocks, choice, attempts = self._search(system, blocks, orientation, observers)
                if self.solves_each_part and choice.preconditioner != DIRECT:
                    blocks = [self._followed_up(block, orientation, attempts) for block in blocks]
                if earlier and blocks[0].columns[0].is_solved:
                    earlier.add(blocks[0])
                    self._earlier[orientation] = earlier
                x = _attempts.joined_x(system, [block.system.x0 for block in blocks])
                return result_of(x, _columns(blocks), choice, attempts)

    def preconditioner(self, name: str) -> Any:
        """Returns the one of that name, which is at hand if the latest solve has used it."""
        return self._preconditioners.get(name)

    def _system(self, b: Any, x0: Any, orientation: Orientation, rtol: float | None) -> System:
        """Checks what is new in the input."""
        key = orientation, rtol, version_of(share_of(self.A).operator)
        if self._checked:
            old_key, options, system = self._checked
            if key == old_key and options is self.options and system.takes(b, x0):
                return system.changed(b=b, x0=x0)
        options = self.options if rtol is None else self.options._replace(rtol=rtol, atol=0.0)
        system = self._new_system(b, x0, orientation, options)
        self._checked = key, self.options, system.changed(b=None, x0=None)
        return system

    def _new_system(self, b: Any, x0: Any, orientation: Orientation, options: Options) -> System:
        """Checks the input, converts sparse matrices once, and notes any new values of A."""
        is_least_squares = self.is_least_squares
        system = System(
            "krylov", oriented(self.A, orientation), b, x0, options.M,
            lambda: options.checked(is_least_squares), options.callback, is_least_squares,
            takes_blocks=True,
        )  # fmt: skip
        if is_sparse(self.A) and orientation == AS_GIVEN:
            self.A = system.A
        if is_sparse(options.M):
            self.options = self.options._replace(M=system.M)
        version = version_of(share_of(self.A).operator)
        if not hasattr(self, "_preconditioners"):
            A = self.A if orientation != AS_GIVEN or isinstance(self.A, Distributed) else system.A
            self._preconditioners = PreconditionerCache(system, A, options.hints)
        elif any(system.ranks.gather(version is not self._version)):
            self._preconditioners.forget_matrix()
            self._follow_up = FollowUp()
            if system.M_name:
                self._ageing.is_stale, self._tally = True, Tally(1)
        self._version = version
        system.settings = {**system.settings, "replaces_direct": self._replaces_direct}
        return system

    def _search(
        self,
        system: System,
        blocks: list[Block],
        orientation: Orientation,
        observers: Observers,
        is_tentative: bool = False,
    ) -> tuple[list[Block], Choice, list[Attempt]]:
        """Makes attempts, each from the best x so far, until none can gain more."""
        asked, limit = self._asked(system), _attempts.iteration_limit(system)
        attempts: list[Attempt] = []
        rates: dict[Choice, float] = {}  # digits per iteration, of the choices that have gained any
        best: Choice | None = None  # the last choice that has changed x, or else the first

        stages = self._stages(asked, blocks[0].system if blocks else system, attempts)
        for stage in tentative(stages, attempts) if is_tentative else stages:
            if (choice := stage.choice(rates)) is None:
                continue
            before, patience = _columns(blocks), stage.patience_with(choice)
            prepared, refusal = self._prepare(
                choice, orientation, asked.preconditioner == "auto" and not stage.is_hinted
            )
            if prepared:
                try:
                    blocks = _attempts.attempt_on_each(
                        system, blocks, prepared, patience, observers
                    )
                    self._prepared[orientation] = prepared
                except MemoryError as error:  # such as for the basis of gmres
                    if best is None:
                        raise
                    refusal = f"refused: {error}"
            del prepared  # so that the cache frees its M before it builds the next
            after = _columns(blocks)
            attempts.append(_attempts.summarise(choice, before, after, refusal))
            has_changed_x = not refusal and any(map(Column.differs_from, after, before))
            if has_changed_x or not (refusal or best):
                best = choice
            is_solved = all(column.is_solved for column in after)
            if has_changed_x and is_solved:
                is_same = self.successful and self.successful.default == choice
                self.successful = self.successful if is_same else Stage(choice, stage.patience)
                self._ageing.note(before, after, system.settings["rtol"])
                self._tally.add(len(after), attempts[-1].iterations)
            if best and not any(column.may_improve(limit) for column in after):
                break
            if rate := _attempts.rate_of_gain(before, after):
                rates[choice] = rate

        assert best is not None
        return blocks, best, attempts

    def _followed_up(
        self, block: Block, orientation: Orientation, attempts: list[Attempt]
    ) -> Block:
        """Makes a solved block as accurate as `FollowUp` can, and adds to `attempts`."""

        def search(start: Block, is_tentative: bool) -> Block:
            (found,), _, made = self._search(
                start.system, [start], orientation, Observers(), is_tentative
            )
            attempts.extend(made)
            return found

        if self.is_least_squares or not all(column.is_solved for column in block.columns):
            return block
        if self._replaces_direct and (prepared := self._prepared.get(orientation)):
            block = self._follow_up.lower_residual(block, prepared, search)
        return self._follow_up.finish_small_parts(block, self._preconditioners, search)

    def _asked(self, system: System) -> Choice:
        if self.is_least_squares:
            return Choice("lsmr")
        method, restart = system.settings["method"], system.settings["restart"]
        return Choice(method, system.M_name, restart if method in (*RESTARTED, "auto") else None)

    def _stages(self, asked: Choice, system: System, attempts: list[Attempt]) -> Iterator[Stage]:
        """Yields what solved the latest system, renewed as far as needed, and then a new plan."""
        cache, solves = self._preconditioners, max(self._tally.to_come, system.columns)
        if self.successful and (iterations := self._tally.mean_if_due()) is not None:
            better = review(asked, self.successful, iterations, cache, solves)
            if better != self.successful:
                self._forget_preconditioner()
            self.successful = better
        if not (ageing := self._ageing).is_new:
            if self.successful and ageing.fits_within(_attempts.iteration_limit(system)):
                if ageing.is_worth_keeping:
                    yield self.successful._replace(patience=ageing.patience)
                self._prepared.clear()
                if ageing.may_refresh and cache.refresh():
                    ageing.note_refresh()
                    yield self.successful._replace(patience=ageing.patience)
            self._forget_preconditioner()
            if self.successful:  # Its method may not suit the new values.
                self.successful = self.successful.leaving_half()
        if self.successful and "auto" in asked:
            yield self.successful
            self.successful = None
        yield from plan(asked, system, cache, solves, attempts)

    def _forget_preconditioner(self) -> None:
        self._prepared.clear()
        self._preconditioners.clear()
        self._ageing = Ageing()

    def _prepare(
        self, choice: Choice, orientation: Orientation, is_automatic: bool
    ) -> tuple[PreparedChoice | None, str]:
        """Returns the choice with its M, or else why an automatic choice could not have that."""
        if any(prepared.choice != choice for prepared in self._prepared.values()):
            self._prepared.clear()
        if orientation in self._prepared:
            return self._prepared.pop(orientation), ""
        if not self.successful or self.successful.default != choice:
            self._ageing = Ageing()
        try:
            M = self._preconditioners.get(choice.preconditioner, is_bounded=is_automatic)
        except (ValueError, MemoryError) as error:
            if not is_automatic:
                raise
            return None, f"refused: {error}"
        # The M of a Hermitian method is its own adjoint.
        is_complex = np.dtype(getattr(M, "dtype", None) or complex).kind == "c"
        is_adjoint = orientation.conjugated == orientation.transposed or not is_complex
        if not (METHODS[choice.method].needs_symmetry and is_adjoint):
            M = oriented(M, orientation, or_itself=True)
        return PreparedChoice(choice, M), ""


def _columns(blocks: list[Block]) -> list[Column]:
    return [column for block in blocks for column in block.columns]
