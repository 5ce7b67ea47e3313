"""Iterative refinement: a method solves for corrections until every column has an outcome."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .._base.types import Array
from ._conditioning import is_well_conditioned
from ._correction import Correction, PreparedMethod
from ._equilibration import PLAIN
from ._residual_check import SIGNIFICANT, ResidualCheck, Residuals
from ._scaling import Scaling
from ._solve import Method, Watch
from ._state import States, Status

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


class Refined(NamedTuple):
    """The result of `refine`, with an element for each column and in the units of the equations."""

    x: Array
    outcomes: list[Outcome]
    first_norms: Array  # of the true residuals
    final_norms: Array
    estimates: list[list[float]]  # the method's, after each iteration
    states: States  # with which the last run ended, if there was one


class Iterate(NamedTuple):
    """The best x so far."""

    x: Array | None  # None is zeros.
    residuals: Residuals
    least: Array  # the lowest norm of each kind that any accepted iterate has had


class Runs(NamedTuple):
    """Counts and statuses of the method's runs so far, with an array element for each column."""

    made: int
    iterations: Array
    statuses: Array  # with which each column's last run ended
    fruitless: Array  # the number of runs in a row that have made no progress


def refine(
    check: ResidualCheck,
    prepared: PreparedMethod,
    limits: Array,
    watch: Watch | None = None,
    gives_up: Callable[[States], bool] | None = None,
    first_run: States = None,
) -> Refined:
    """Improves the x of `check.equations`, in at most `limits` iterations for each column.

    A *run* is one call of the Krylov method. If a run produced the starting x, `first_run` has
    that run's final states.
    """
    equations, k, states = check.equations, check.equations.columns, first_run
    method, starts_scaled = prepared.method, prepared.scaling is not None
    x = None if equations.x_is_zero else check.without_trivial_columns(equations.x)
    at_start = check.measure(x, is_start=first_run is None)
    best, estimates = Iterate(x, at_start, at_start.norms), [list[float]() for _ in range(k)]
    runs = Runs(0, np.zeros(k, int), np.full(k, Status.CONVERGED), np.zeros(k, int))
    if first_run is not None:
        runs = Runs(1, first_run[method.counter], first_run["status"], runs.fruitless)
    helpful_scaling = None

    while None in (outcomes := _outcomes(check, best.residuals, runs, limits)):
        active = np.array([outcome is None for outcome in outcomes])

        # r = b - A x, and R and C equilibrate A or are the identity.
        scaling = _choose_scaling(check, method, best.residuals, runs, active, starts_scaled)
        start, before = _choose_start(check, best, runs, scaling, active)
        correction = Correction.of_iterate(prepared, start, before, check, scaling)

        # Solve R A C y = R r, as far as the norm that is farthest from its aim needs.
        aims = check.aims / MARGIN ** min(runs.made, 32)
        targets = np.maximum(aims, before.rounding / BELOW_ROUNDING)
        if prepared.M_is_exact and runs.made == 0:  # The check decides whether to refine M @ r.
            targets = before.norms
        left = np.where(active, limits - runs.iterations, 0)
        # On a singular system, rounding errors are outside the range, and a run might never end.
        brief = np.minimum(left, np.maximum(runs.iterations, BRIEF_RUN))
        left = np.where(check.is_near_rounding(before), brief, left)
        states = correction.run(left, targets, watch, gives_up)
        for own, new in zip(estimates, of_run := correction.estimates(), strict=True):
            own += new.tolist()

        # Accept x + C y if its true residual is lower. A slight gain at the end of a correction may
        # be that of an x that grows along the null space of a singular system.
        found, old = check.measure(x := correction.iterate()), best
        is_cut_short = np.array([status in CUT_SHORT for status in states["status"].tolist()])
        gain = np.where(is_cut_short | (runs.made == 0), 1, PROGRESS)
        accepted = active & _is_better(check, found, best.least * gain, at_start)
        best = _replaced(check, best, x, found, accepted)
        has_diverged = np.array([len(e) > 0 and e[-1] / DIVERGED > e.min() for e in of_run])
        if (astray := active & (~accepted | is_cut_short & has_diverged)).any():
            best = _search_run(check, method, correction, targets, best, at_start, astray)

        has_progressed = (best.least < PROGRESS * old.least).any(axis=0)
        helpful_scaling = scaling if has_progressed.any() else helpful_scaling
        del correction  # so that its vectors are free, if the next run needs others
        statuses = np.where(np.isfinite(found.plain), states["status"], Status.NOT_FINITE)
        runs = Runs(
            runs.made + 1,
            runs.iterations + states[method.counter],
            np.where(active, statuses, runs.statuses),
            np.where(has_progressed, 0, runs.fruitless + active),
        )

    x = equations.zeros() if best.x is None else best.x
    if (claimed := np.array([outcome == "rounding limit" for outcome in outcomes])).any():
        limits = np.where(claimed, np.maximum(limits, 1), 0)
        is_true = is_well_conditioned(
            check, x, best.residuals, prepared, helpful_scaling, limits, gives_up
        )
        outcomes = [o if holds else "stagnated" for o, holds in zip(outcomes, is_true, strict=True)]
    final = [outcome for outcome in outcomes if outcome]
    return Refined(x, final, at_start.plain, best.residuals.plain, estimates, states)


def _outcomes(
    check: ResidualCheck, found: Residuals, runs: Runs, limits: Array
) -> list[Outcome | None]:
    """Returns each column's outcome, or None if it is due another run."""
    is_finite = np.isfinite(found.plain) & np.isfinite(check.at_zero.plain)
    if (is_finite & (is_converged := found.is_converged)).all():
        return ["converged"] * len(limits)
    is_near = check.is_near_rounding(found)
    # A method that has met its own aim is not run again for one that is below the rounding error.
    is_out_of_reach = (2 * check.aims < found.rounding) | found.is_within_bounds
    is_final = is_out_of_reach.all(axis=0) & (runs.statuses == Status.CONVERGED) & (runs.made > 0)

    def outcome(j: int) -> Outcome | None:
        status, is_spent = runs.statuses[j], runs.iterations[j] >= limits[j]
        was_abandoned = status == Status.RUNNING
        if not is_finite[j]:
            return "not finite"
        if is_converged[j]:
            return "converged"
        if is_near[j] and (is_final[j] or is_spent or runs.fruitless[j] or was_abandoned):
            return "rounding limit"
        if is_spent and status != Status.NOT_FINITE:
            return "iteration limit"
        # After a fruitless run on the plain or on the scaled system, the other gets one try.
        tries = 2 if check.can_scale else 1
        if runs.fruitless[j] < tries and not (is_spent or was_abandoned):
            return None
        return FAILURES.get(status, "stagnated")

    return [outcome(j) for j in range(len(limits))]


def _choose_scaling(
    check: ResidualCheck,
    method: Method,
    found: Residuals,
    runs: Runs,
    active: Array,
    is_wanted: bool,
) -> Scaling | None:
    """Returns the scaling of the next run, or None for the plain system.

    One `is_wanted` from the start if an earlier solve has needed it.
    """
    is_wanted |= check.equilibration.spread > EXTREME and check.equations.M is None
    is_wanted |= runs.made > 0 and not found.is_within_bounds[1:, active].all()
    if runs.fruitless[active].any():  # so it is the other system's turn
        is_wanted = not is_wanted
    if not (is_wanted and check.can_scale):
        return None
    return Scaling.choose(check.equations, check.equilibration, method.needs_symmetry)


def _choose_start(
    check: ResidualCheck, best: Iterate, runs: Runs, scaling: Scaling | None, active: Array
) -> tuple[Array | None, Residuals]:
    """Returns x and its residuals, with zeros in the columns where a run has left it worse."""
    kind = scaling.weighting if scaling else PLAIN
    is_worse = (best.residuals.norms[kind] > check.at_zero.norms[kind]) & (runs.made > 0)
    if best.x is None or is_worse[active].all():
        return None, check.at_zero
    return check.equations.mixed(is_worse, None, best.x), check.at_zero.where(
        is_worse, best.residuals
    )


def _is_better(check: ResidualCheck, found: Residuals, bounds: Array, start: Residuals) -> Array:
    """Flags the columns that have converged, or in which some kind of norm is within its bound.

    That norm must also be below the start's by more than its noise, or else be small anyway. So an
    x that has grown until its residual is mostly rounding error is not better.
    """
    ceiling = np.maximum(start.norms, SIGNIFICANT * check.at_zero.norms)
    is_real = found.norms + NOISE_MARGIN * found.noise <= ceiling
    return (is_real & (found.norms <= bounds)).any(axis=0) | found.is_converged


def _replaced(
    check: ResidualCheck, best: Iterate, x: Array, found: Residuals, columns: Array
) -> Iterate:
    residuals = found.where(columns, best.residuals)
    x = check.equations.mixed(columns, x, best.x)
    return Iterate(x, residuals, np.fmin(best.least, residuals.norms))


def _search_run(
    check: ResidualCheck,
    method: Method,
    correction: Correction,
    targets: Array,
    best: Iterate,
    start: Residuals,
    columns: Array,
) -> Iterate:
    """Looks for better iterates within a run, in the columns where it has ended badly.

    Keeping each iterate would slow every solve. So the run is repeated up to its lowest estimate,
    and then, since late estimates can be false, up to the lowest in the first half of that, and so
    on. This costs at most twice the run.
    """
    if method.counter != "iteration":  # Its limit could not end the run at a given iterate.
        return best
    estimates = [np.nan_to_num(e, nan=math.inf, posinf=math.inf) for e in correction.estimates()]
    columns = columns & ~check.is_near_rounding(best.residuals)
    limits = np.where(columns, list(map(len, estimates)), 0)
    while True:
        for j, own in enumerate(estimates):
            may_gain = limits[j] and own[: limits[j]].min() < PROGRESS * best.residuals.plain[j]
            limits[j] = own[: limits[j]].argmin() + 1 if may_gain else 0
        if not limits.any():
            return best
        correction.run(limits, targets)
        found = check.measure(x := correction.iterate())
        is_better = (limits > 0) & _is_better(check, found, best.least, start)
        best, limits = _replaced(check, best, x, found, is_better), limits // 2
