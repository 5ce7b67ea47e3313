"""Judges the norms of one right-hand side's residual, by the tolerance and by rounding errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._base.types import Array

AIM_SLACK = 10  # A run aims within this of the tolerance, so that it seldom misses a bound.
# A loose tolerance has few digits to spare, so a weighting's slack is cut until it allows a
# relative residual of at most `SLACK_RESIDUAL`, but never below `LEAST_SLACK`.
LEAST_SLACK, SLACK_RESIDUAL = 4, 1e-6
ERROR_SLACK = 256  # times the tolerance, which an estimated error of x may reach
FLUKE = 100  # A residual this many times below its rounding error may be small only by chance.
NEAR_ROUNDING = 4  # A residual within this factor of its rounding error can hardly be lowered.
STABLE = 64  # A backward stable solver leaves a residual within this factor of its rounding error.
SIGNIFICANT = 0.1  # x is meaningful only if rounding errors are under this fraction of norm(b).


def allowed_error(tolerance: float) -> float:
    """Returns the relative error that x may have. It keeps half the tolerance's digits."""
    return min(ERROR_SLACK * tolerance, math.sqrt(tolerance))


class Weighting(NamedTuple):
    """A weighted norm in which the residual must be small, relative to that of b."""

    weights: Array | None  # as doubles in the equations' order; None is ones
    slack: float = 1
    damping: Array | None = None  # factors that scale down the largest rows of b first
    penalty_inverses: Array | None = None  # They give the penalised unknowns, which add to b.
    ends_at_rounding: bool = False  # whether a norm that is mostly rounding error passes anyway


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

    @property
    def backward_error(self) -> float:
        """In units of eps: the largest ratio of a norm to its rounding error."""
        return max(
            (n / error for n, error in zip(self.norms, self.rounding, strict=True) if error),
            default=0,
        )

    def with_hidden_error(self, aim: float, roundings: float) -> Residuals:
        # In a region of a few rows, their rounding errors may add up to more than that estimate.
        is_near = roundings <= (NEAR_ROUNDING if self.backward_error <= NEAR_ROUNDING else 1)
        return self._replace(is_converged=False, is_near_rounding=is_near, hidden_aim=aim)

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
        most_backward_error: float,
        is_least_squares: bool,
    ) -> None:
        """`limit` bounds the plain norm, and is that `ratio` to the norm of b."""
        self.most_backward_error, self._is_least_squares = most_backward_error, is_least_squares
        self.ratio = ratio
        self.aims: list[float] = []
        self._rules: list[tuple[float, float, float, bool]] = []
        most_slack = max(LEAST_SLACK, SLACK_RESIDUAL / ratio) if ratio else math.inf
        for weighting, size in zip(weightings, sizes_of_b, strict=True):
            if self._rules:
                # Skip a weighted test if the weighted norm of b is 0, or the tolerance not finite.
                limit = ratio * size if size and math.isfinite(ratio * size) else math.inf
            aim = min(weighting.slack, AIM_SLACK, most_slack / 2) * limit
            # On a singular system x can grow until its residual is mostly rounding error, and small
            # only by luck. So that error must be near the aim, or leave half of the digits of b.
            most_rounding = max(FLUKE * aim, epsilon**0.5 * size)
            bound = min(weighting.slack, most_slack) * limit
            self._rules.append((bound, most_rounding, size, weighting.ends_at_rounding))
            self.aims.append(aim)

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
            within.append(is_within and not norm > self.most_backward_error * error)
            if self._is_least_squares:  # A heavy row's errors spread over all normal equations.
                is_near &= is_significant
            all_are_near &= within[-1] or is_near
            any_is_significant |= is_significant
        is_near_rounding = all_are_near and any_is_significant
        return Residuals(norms, rounding, noise, within, all(within), is_near_rounding)
