"""Judges the norms of one right-hand side's residual, by the tolerance and by rounding errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ._equilibration import EQUAL, Weighting

AIM_SLACK = EQUAL  # A run aims within this of the tolerance, so that it seldom misses a bound.
FLUKE = 100  # A residual this many times below its rounding error may be small only by chance.
NEAR_ROUNDING = 4  # A residual within this factor of its rounding error can hardly be lowered.
STABLE = 64  # A backward stable solver leaves a residual within this factor of its rounding error.
SIGNIFICANT = 0.1  # x is meaningful only if rounding errors are under this fraction of norm(b).


class Residuals(NamedTuple):
    """The residual norms of one column of an iterate, with an element for each weighting."""

    norms: Sequence[float]
    rounding: Sequence[float]  # the part of a norm that this precision's rounding errors explain
    noise: Sequence[float]  # the error of a norm, which is larger if a user's operator is inexact
    is_within_bounds: Sequence[bool]
    is_converged: bool
    is_near_rounding: bool  # It misses its bounds only in norms that are mostly rounding error.
    hidden_aim: float = math.inf  # for the plain norm, if that hides a large error in some region

    @property
    def plain(self) -> float:
        return self.norms[0]

    def with_hidden_error(self, aim: float, is_near_rounding: bool) -> Residuals:
        return self._replace(is_converged=False, is_near_rounding=is_near_rounding, hidden_aim=aim)

    @property
    def hides_an_error(self) -> bool:
        return self.hidden_aim < math.inf and not self.is_near_rounding


class Tolerance:
    """The tolerance of one right-hand side, in each weighting.

    It is a ratio to the norm of b. Times a weighting's slack, it gives the *bound* that the
    weighted norm must meet, and the lower *aim* of a method's run.
    """

    def __init__(
        self,
        weightings: Sequence[Weighting],
        sizes_of_b: Sequence[float],
        limit: float,
        ratio: float,
        epsilon: float,
        to_rounding: bool,
        is_least_squares: bool,
    ) -> None:
        """`limit` bounds the plain norm, and is that `ratio` to the norm of b.

        With `to_rounding`, a residual must also be as small as a direct solver leaves it.
        """
        self._to_rounding, self._is_least_squares = to_rounding, is_least_squares
        self.ratio = ratio
        self.aims: list[float] = []
        self._rules: list[tuple[float, float, float, bool]] = []
        for weighting, size in zip(weightings, sizes_of_b, strict=True):
            if self._rules:
                # Skip a weighted test if the weighted norm of b is 0, or the tolerance not finite.
                limit = ratio * size if size and math.isfinite(ratio * size) else math.inf
            aim = min(weighting.slack, AIM_SLACK) * limit
            # On a singular system x can grow until its residual is mostly rounding error, and small
            # only by luck. So that error must be near the aim, or leave half of the digits of b.
            most_rounding = max(FLUKE * aim, epsilon**0.5 * size)
            bound = weighting.slack * limit
            self._rules.append((bound, most_rounding, size, weighting.ends_at_rounding))
            self.aims.append(0.0 if to_rounding else aim)

    def judge(
        self, norms: Sequence[float], rounding: Sequence[float], noise: Sequence[float]
    ) -> Residuals:
        within, all_are_near, any_is_significant = [], True, False
        for norm, error, rule in zip(norms, rounding, self._rules, strict=True):
            bound, most_rounding, size, ends_at_rounding = rule
            is_near, is_significant = norm <= NEAR_ROUNDING * error, error <= SIGNIFICANT * size
            is_within = (norm <= bound and not error > most_rounding) or (
                is_near and ends_at_rounding
            )
            within.append(is_within and (norm <= STABLE * error or not self._to_rounding))
            if self._is_least_squares:  # A heavy row's errors spread over all normal equations.
                is_near &= is_significant
            all_are_near &= within[-1] or is_near
            any_is_significant |= is_significant
        is_near_rounding = all_are_near and any_is_significant
        return Residuals(norms, rounding, noise, within, all(within), is_near_rounding)
