"""Iterative refinement: a method solves for corrections until every column has an outcome."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._base.types import Array
from ._correction import Correction, PreparedMethod
from ._equilibration import PLAIN
from ._null_space_growth import is_well_conditioned
from ._residual_check import ResidualCheck
from ._scaling import Scaling
from ._solve import Method, Watch
from ._state import States, Status
from ._tolerance import SIGNIFICANT, Residuals, Tolerance

Outcome = Literal[
    "converged", "rounding limit", "iteration limit", "stagnated", "breakdown", "not finite"
]
SOLVED = ("converged", "rounding limit")
CUT_SHORT = (Status.RUNNING, Status.ITERATION_LIMIT)
FAILURES: dict[int, Outcome] = {Status.BREAKDOWN: "breakdown", Status.NOT_FINITE: "not finite"}

# If the row weights differ by more, a method with no preconditioner starts on the scaled system.
EXTREME = 2.0**24
PROGRESS = 0.9  # A run has made progress if it has left less than this share of some norm.
MARGIN = 4  # Each further run aims this much lower, since the method's estimate was too low.
BELOW_ROUNDING = 16  # No run aims lower than the rounding error divided by this.
NOISE_MARGIN = 2
DIVERGED = 100  # A run has diverged if its last residual estimate is this many times its lowest.
BRIEF_RUN = 20  # iterations that a run may always take on a residual that is mostly rounding error


class Course:
    """The refinement of one column so far, in the units of the equations.

    A *run* is one call of the Krylov method.
    """

    def __init__(self, tolerance: Tolerance, zero: Residuals, start: Residuals, limit: int) -> None:
        self._tolerance, self._limit = tolerance, limit
        self.zero, self.start, self.best = zero, start, start  # the residuals of these iterates
        # The lowest norm of each kind that any accepted iterate has had.
        self._least = self._before_run = start.norms
        self.estimates: list[float] = []  # the method's residuals, after each iteration
        self.outcome: Outcome | None = None  # while it is due another run
        self.runs = self.iterations = 0
        self.fruitless = 0  # the number of runs in a row that have made no progress
        self.status: int = Status.CONVERGED  # with which its last run ended
        self.has_strayed = False  # whether that run may have passed a better iterate than its last

    def decide(self, can_scale: bool) -> Outcome | None:
        """Returns its outcome, or None if it is due another run."""
        best, status, is_spent = self.best, self.status, self.iterations >= self._limit
        if not (math.isfinite(best.plain) and math.isfinite(self.zero.plain)):
            return "not finite"
        if best.is_converged:
            return "converged"
        was_abandoned = status == Status.RUNNING
        if best.is_near_rounding and (
            is_spent or self.fruitless or was_abandoned or self._is_final
        ):
            return "rounding limit"
        if is_spent and status != Status.NOT_FINITE:
            return "iteration limit"
        # After a fruitless run on the plain or on the scaled system, the other gets one try.
        if self.fruitless < 1 + can_scale and not (is_spent or was_abandoned):
            return None
        return FAILURES.get(status, "stagnated")

    @property
    def _is_final(self) -> bool:
        """A method that has met its own aim is not run again for one below the rounding error."""
        kinds = zip(
            self._tolerance.aims, self.best.rounding, self.best.is_within_bounds, strict=True
        )
        is_out_of_reach = all(is_within or 2 * aim < error for aim, error, is_within in kinds)
        return is_out_of_reach and self.runs > 0 and self.status == Status.CONVERGED

    def next_run(self, before: Residuals) -> tuple[int, float]:
        """Returns its most iterations, and the factor that would take each norm to its aim."""
        left, factor = 0 if self.outcome else self._limit - self.iterations, 1.0
        # On a singular system, rounding errors are outside the range, and a run might never end.
        if before.is_near_rounding:
            left = min(left, max(self.iterations, BRIEF_RUN))
        for aim, norm, error in zip(self._tolerance.aims, *before[:2], strict=True):
            if norm > 0:
                aim = min(aim, self._tolerance.most_backward_error * error / MARGIN)
                target = max(aim / MARGIN ** min(self.runs, 32), error / BELOW_ROUNDING)
                factor = min(factor, target / norm)
        return left, min(factor, before.hidden_aim / before.plain) if before.plain else factor

    def end_run(
        self, found: Residuals, status: int, iterations: int, estimates: list[float]
    ) -> bool:
        """Records a run, and returns whether the iterate that it ended with is accepted."""
        self.has_strayed = False
        if self.outcome:
            return False
        # A slight gain at the end of a correction may be that of an x that grows along the null
        # space of a singular system.
        gain = 1 if status in CUT_SHORT or not self.runs else PROGRESS
        self.runs, self.iterations = self.runs + 1, self.iterations + iterations
        self.status = status if math.isfinite(found.plain) else Status.NOT_FINITE
        self.estimates += estimates
        self.fruitless, self._before_run = self.fruitless + 1, self._least
        is_accepted = self.takes(found, gain)
        has_diverged = bool(estimates) and estimates[-1] / DIVERGED > min(estimates)
        self.has_strayed = not is_accepted or (has_diverged and status in CUT_SHORT)
        return is_accepted

    def takes(self, found: Residuals, gain: float = 1) -> bool:
        """Accepts an iterate that has converged, or has lowered some norm by the factor `gain`.

        That norm must also be below the start's by more than its noise, or else be small anyway. So
        an x that has grown until its residual is mostly rounding error is not accepted.
        """
        kinds = found.norms, found.noise, self._least, self.start.norms, self.zero.norms
        is_lower = any(
            norm <= gain * least and norm + NOISE_MARGIN * noise <= max(start, SIGNIFICANT * zero)
            for norm, noise, least, start, zero in zip(*kinds, strict=True)
        )
        is_mended = found.is_near_rounding and self.best.hides_an_error
        if is_better := found.is_converged or is_lower or is_mended:
            self.best, self._least = found, list(map(min, self._least, found.norms))
            if any(map(lambda now, old: now < PROGRESS * old, self._least, self._before_run)):
                self.fruitless = 0
        return is_better


class Refined(NamedTuple):
    """The result of `refine`."""

    x: Array
    courses: list[Course]  # one for each column
    states: States  # with which the last run ended, if there was one


def refine(
    check: ResidualCheck,
    prepared: PreparedMethod,
    limits: Sequence[int],
    watch: Watch | None = None,
    should_abandon: Callable[[States], bool] | None = None,
    first_run: States = None,
) -> Refined:
    """Improves `check.start`, in at most `limits` iterations for each column.

    If a run produced that start, `first_run` has that run's final states.
    """
    equations, x, states = check.equations, check.start, first_run  # An x of None is zeros.
    method, starts_scaled = prepared.method, prepared.scaling is not None
    courses = list(map(Course, check.tolerances, check.at_zero, check.at_start, limits))
    if first_run is not None:
        for course, state in zip(courses, first_run, strict=True):
            course.runs, course.iterations = 1, int(state[method.counter])
            course.status = int(state["status"])
    scaling = helpful_scaling = None

    while active := _still_active(courses, check.can_scale):
        # r = b - A x, and R and C equilibrate A or are the identity.
        scaling = _choose_scaling(check, method, active, starts_scaled, latest=scaling)
        start, before = _choose_start(check, x, courses, scaling)
        correction = Correction.of_iterate(prepared, start, before, check, scaling)

        # Solve R A C y = R r, as far as the norm that is farthest from its aim needs.
        left, factors = zip(*map(Course.next_run, courses, before), strict=True)
        if prepared.M_is_exact and not active[0].runs:  # The check decides whether to refine M @ r.
            factors = (1.0,) * len(courses)
        states = correction.run(left, factors, watch, should_abandon)

        # Accept x + C y if its true residual is lower.
        found = check.measure(new := correction.iterate())
        ends = states["status"].tolist(), states[method.counter].tolist(), correction.estimates()
        x = equations.mixed(list(map(Course.end_run, courses, found, *ends)), new, x)
        if method.counter == "iteration":  # No other limit could end a run at a given iterate.
            x = _search_run(check, correction, factors, x, courses)
        del correction  # so that its vectors are free, if the next run needs others
        helpful_scaling = helpful_scaling if all(c.fruitless for c in active) else scaling

    x = equations.zeros() if x is None else x
    if any(claims := [course.outcome == "rounding limit" for course in courses]):
        best, most = [course.best for course in courses], np.where(claims, np.maximum(limits, 1), 0)
        holds = is_well_conditioned(check, x, best, prepared, helpful_scaling, most, should_abandon)
        for course in itertools.compress(courses, ~holds):
            course.outcome = "stagnated"
    return Refined(x, courses, states)


def _still_active(courses: list[Course], can_scale: bool) -> list[Course]:
    """Gives the columns their outcomes, and returns those that are due another run."""
    for course in courses:
        course.outcome = course.outcome or course.decide(can_scale)
    return [course for course in courses if not course.outcome]


def _choose_scaling(
    check: ResidualCheck,
    method: Method,
    active: list[Course],
    is_wanted: bool,
    latest: Scaling | None,
) -> Scaling | None:
    """Returns the scaling of the next run, or None for the plain system.

    One `is_wanted` from the start if an earlier solve has needed it. `latest` is the last run's.
    """
    if not check.can_scale:
        return None
    is_wanted |= check.equilibration.spread > EXTREME and check.equations.M is None
    is_wanted |= any(c.runs and not all(c.best.is_within_bounds[1:]) for c in active)
    if any(course.fruitless for course in active):  # so it is the other system's turn
        is_wanted = latest is None
    if not is_wanted:
        return None
    return Scaling.choose(check.equations, check.equilibration, method.needs_symmetry)


def _choose_start(
    check: ResidualCheck, x: Array | None, courses: list[Course], scaling: Scaling | None
) -> tuple[Array | None, list[Residuals]]:
    """Returns x and its residuals, with zeros in the columns where a run has left it worse."""
    if x is None:
        return None, check.at_zero
    kind = scaling.weighting if scaling else PLAIN
    is_worse = [c.runs > 0 and c.best.norms[kind] > c.zero.norms[kind] for c in courses]
    if all(worse or course.outcome for worse, course in zip(is_worse, courses, strict=True)):
        return None, check.at_zero
    before = [c.zero if worse else c.best for worse, c in zip(is_worse, courses, strict=True)]
    return check.equations.mixed(is_worse, None, x), before


def _search_run(
    check: ResidualCheck,
    correction: Correction,
    factors: Sequence[float],
    x: Array | None,
    courses: list[Course],
) -> Array | None:
    """Returns x with any better iterates from within a run, in the columns where it ended badly.

    Keeping each iterate would slow every solve. So the run is repeated up to its lowest estimate,
    and then, since late estimates can be false, up to the lowest in the first half of that, and so
    on. This costs at most twice the run.
    """
    if not any(columns := [c.has_strayed and not c.best.is_near_rounding for c in courses]):
        return x
    estimates = [np.nan_to_num(e, nan=math.inf, posinf=math.inf) for e in correction.estimates()]
    limits = [len(own) * is_due for own, is_due in zip(estimates, columns, strict=True)]
    while True:
        for j, own in enumerate(estimates):
            may_gain = limits[j] and own[: limits[j]].min() < PROGRESS * courses[j].best.plain
            limits[j] = int(own[: limits[j]].argmin()) + 1 if may_gain else 0
        if not any(limits):
            return x
        correction.run(limits, factors)
        tried = zip(limits, courses, check.measure(new := correction.iterate()), strict=True)
        is_better = [limit > 0 and course.takes(found) for limit, course, found in tried]
        x, limits = check.equations.mixed(is_better, new, x), [limit // 2 for limit in limits]
