"""The further solves that bring a converged x nearer to the accuracy of a direct solver."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ._attempts import Block, Column, PreparedChoice, residual_norms
from ._by_name import PreconditionerCache
from ._condition_number import estimate_condition
from ._tolerance import LEAST_SLACK, NEAR_ROUNDING, STABLE, allowed_error
from ._uncoupled import Parts

# Solves a block. If the flag says that it may have no solution, not everything is tried.
Search = Callable[[Block, bool], Block]

DOUBTFUL = 1e5  # times the residual; a part with a smaller b may have fewer than five digits


class FollowUp:
    """Those solves for one set of values, with the estimates they keep. All ranks call alike."""

    def __init__(self) -> None:
        self._condition: float | None = None
        self._parts: Parts | None = None

    def lower_residual(self, block: Block, prepared: PreparedChoice, search: Search) -> Block:
        """Solves on with a lower tolerance, if the estimated error of x is too large."""
        system, columns = block
        rtol, eps = system.settings["rtol"], float(np.finfo(system.dtype).eps)
        worst = max(column.backward_error for column in columns)
        if worst <= min(STABLE, max(rtol / eps / STABLE, NEAR_ROUNDING)):  # as a direct solver's
            return block
        if self._condition is None:
            iterations = max(column.iterations for column in columns)
            self._condition = estimate_condition(system, prepared, iterations)
        # The error of x is about the condition number times the backward error.
        if worst * eps <= (needed := allowed_error(rtol) / self._condition):
            return block

        # A relative residual is at least the backward error, so this tolerance is low enough.
        stricter = system.changed(settings={**system.settings, "rtol": needed / LEAST_SLACK})
        unsolved = [column._replace(outcome="stagnated") for column in columns]
        found = search(Block(stricter, unsolved), self._condition == math.inf)
        pairs = zip(columns, found.columns, strict=True)
        if all(column.is_solved for column in found.columns):
            columns = [new._replace(outcome=old.outcome) for old, new in pairs]
            return Block(system.changed(x0=found.system.x0), columns)
        self._condition = 1  # The matrix seems singular, so later solves need not try.
        return Block(
            system,
            [old.with_more_iterations(new.iterations - old.iterations) for old, new in pairs],
        )

    def finish_small_parts(self, block: Block, cache: PreconditionerCache, search: Search) -> Block:
        """Solves again for the uncoupled parts whose b is small."""
        system, columns = block
        if system.x0 is None or cache.matrix is None:
            return block
        self._parts = self._parts or Parts(cache.matrix)
        doubtful = DOUBTFUL * max(column.residual for column in columns)
        # If a part has no solution, a b that is under the tolerance may be only rounding error.
        for least_share, is_last in ((0, False), (system.settings["rtol"], True)):
            if not (small := self._parts.small_ones(system, doubtful, least_share)):
                break
            alone = search(Block(small.system, [Column()] * len(columns)), not is_last)
            if is_solved := all(column.is_solved for column in alone.columns):
                system = system.changed(x0=small.merged(alone.system.x0, system.x0))
            if is_solved or is_last:
                # An attempt on the whole would disturb the small parts, so this only measures it.
                steps = columns, alone.columns, residual_norms(system)
                return Block(system, list(map(Column.followed_by, *steps)))
            columns = [
                old.with_more_iterations(new.iterations)
                for old, new in zip(columns, alone.columns, strict=True)
            ]
        return Block(system, columns)
