"""The Krylov-Schur method (Stewart, "A Krylov-Schur algorithm for large eigenproblems", 2001).

Like the Lanczos method of `search.py`, it makes one or more runs, and the last looks for further
copies of repeated values. Here the vectors that it locks are no eigenvectors, but an orthonormal
basis Q of their span, with `OP Q = Q T` for a T in Schur form.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from .accuracy import CheckedPairs, least_accuracy
from .restarts import (
    ATTEMPTS,
    FAR_SMALLER,
    NONE,
    OUTLYING,
    TIGHTER,
    RestartedMethod,
    count_to_keep,
    room_for,
)
from .schur import SchurForm
from .selection import MultiplicityTest, PlaneSelection

# Each Schur form leaves some eps of noise in the estimates, the more so in a cluster. So they need
# only fall to this share of the rounding errors.
ESTIMATE_SHARE = 1 / 8
ILL_CONDITIONED = (
    "No convergence ({}/{} converged): the other values are too ill-conditioned for this "
    "precision. Their residuals are small, but they differ by up to {:.1g} of their size between "
    "two runs. They may be defective, as the zeros of a directed graph often are. Ask for fewer "
    "values, or scale the unknowns so that the matrix is nearer to normal"
)
NO_FORM = SchurForm(np.empty((0, 0)), np.empty((0, 0)))


class Eigenpairs(NamedTuple):
    """Eigenpairs whose vectors are combinations of the first in the basis."""

    values: Array  # in the terms of the user's problem
    ritz_values: Array
    weights: Array  # a column for each pair
    failure: str | None = None  # why they are too few
    lacks_precision: bool = False  # whether that is the cause

    def at(self, positions: Array) -> Eigenpairs:
        values, ritz_values = self.values[positions], self.ritz_values[positions]
        weights = self.weights[:, positions]
        return self._replace(values=values, ritz_values=ritz_values, weights=weights)


class ArnoldiResult(NamedTuple):
    """The outcome of one restarted Arnoldi run, before its pairs are checked."""

    form: SchurForm  # of the vectors that are now first in the basis
    candidates: Array  # the values that may have further copies
    has_ended: bool  # whether the estimates have converged within the limit
    cycles: int  # of extending and restarting


@dataclass
class KrylovSchur(RestartedMethod):
    """Finds the `k` pairs that `selection` ranks first, and the conjugate of the last."""

    # Takes the Ritz values, the weights of their vectors, the norm of OP and the relative error of
    # the decomposition.
    check: Callable[[Array, Array, float, float], CheckedPairs]
    selection: PlaneSelection
    # Takes all Ritz values and the wanted ones in each cycle, and raises if the shift must move.
    check_shift: Callable[[Array, Array], None] | None = None

    def run(self, start: Array | None) -> Eigenpairs:
        """Finds the pairs, and then any missing copies. It overwrites `start`."""
        if start is not None:
            self._perturb(start)
        latest, earlier = self._arnoldi(NO_FORM, start), None
        self._retry_cycles = self._retry_limit(latest.cycles)
        if latest.has_ended and self._condition() * least_accuracy(self._eps) > 1:
            earlier, latest = self._last_cycle[0].values, self._arnoldi(NO_FORM, None)
        found, latest = self._verify(latest)
        if earlier is not None and not found.failure:
            found = self._confirm(found, earlier)
        for _ in range(self.k):  # Each run but the last finds a copy.
            candidates = self._copy_candidates(latest)
            if found.failure or self.krylov.is_exhausted or not candidates.size:
                break
            locked, latest = latest.form, self._arnoldi(latest.form, None, candidates)
            if not latest.has_ended:
                return found._replace(failure=self._cut_short())
            if latest.form is not locked:
                found, latest = self._verify(latest)
        return found

    def _arnoldi(
        self,
        locked: SchurForm,
        start: Array | None,
        candidates: Array = NONE,
        limit: int | None = None,
    ) -> ArnoldiResult:
        """Restarts until the wanted pairs seem to have converged, and puts their span first.

        If it looks for copies of some `candidates` and finds none, it returns `locked` itself.
        """
        krylov, count, dimension = self.krylov, len(locked.T), self.krylov.space.dimension
        far_below = FAR_SMALLER * abs(locked.values).max(initial=0)
        is_retry = limit is not None
        krylov.begin(locked.T, start, is_careful=is_retry or any(abs(candidates) < far_below))
        size = room_for(self.k + 1, self.ncv, dimension) if count else self.ncv
        copies = MultiplicityTest(candidates, krylov.H, dimension)
        limit, self._active_norm = limit or self._most_cycles, 0.0
        for cycle in range(1, limit + 1):
            # OP V[:, :-1] = V H
            krylov.extend(size + 1)
            copies.update(krylov.H)
            # H[:-1] = Z T Z.H
            form, order = self._schur_form(count)
            is_locked, is_wanted = np.arange(len(order)) < count, form.whole_blocks(order[: self.k])
            wanted, new = form.values[is_wanted], form.values[is_wanted & ~is_locked]
            if self.check_shift and wanted.size:
                self.check_shift(form.values, wanted)
            # The wanted Schur vectors V Z have the residual V[:, -1] b, with b = H[-1] Z.
            estimates = abs(krylov.H[-1] @ form.restricted(is_locked | is_wanted).Z[:, count:])
            pending = (estimates > self._residual_target(wanted)).sum()
            keep_searching = bool(copies.values.size and not new.size)
            self._report(max(self.k - pending, 0), estimates, keep_searching)
            has_ended = not (pending or keep_searching)
            # Spurious Ritz values may still come and go after the last copy is ruled out.
            has_given_up = (
                candidates.size and not copies.values.size and cycle >= self._retry_cycles
            )
            if has_ended or has_given_up or cycle == limit or krylov.is_exhausted:
                break
            # V, H = [V Z, V[:, -1]], [T; b], for the wanted values and some of the next best
            active = order[order >= count]
            kept = count_to_keep(len(new), len(active), cycle)
            kept -= form.whole_blocks(active[:kept]).sum() == len(active)  # or no room is left
            copies.restart(self._restart(form, is_locked | form.whole_blocks(active[:kept]), count))
        if candidates.size and not (has_ended and new.size):
            return ArnoldiResult(locked, NONE, not copies.values.size, cycle)
        self._last_cycle = form, is_wanted
        form = self._extract(form.restricted(is_wanted))
        return ArnoldiResult(form, np.r_[copies.values, new], has_ended, cycle)

    def _schur_form(self, locked: int) -> tuple[SchurForm, Array]:
        """Returns H's Schur form, and the positions of its values from the most wanted on."""
        H = self.krylov.H
        # LAPACK may choose another Z on another rank's processor.
        form = self.krylov.space.ranks.gather(SchurForm.of(H[:-1], locked))[0]
        values, columns = form.values, np.linalg.norm(H[:, locked:], axis=0)
        self._active_norm = np.r_[self._active_norm, abs(values[locked:]), columns].max()
        self._norm = max(self._norm, self._active_norm)
        # A locked value gives way only to one that is plainly better.
        margins = np.where(np.arange(len(values)) < locked, self._resolution(values), 0)
        return form, self.selection.ranking(values, margins)

    def _residual_target(self, wanted: Array) -> float:
        """Returns the residual that every Schur vector must reach, since eigenvectors mix them."""
        norm = min(self._active_norm, OUTLYING * self.median_row)
        least = abs(wanted).min(initial=self._norm)
        return max(self._target * least, ESTIMATE_SHARE * self._rounding() * norm)

    def _restart(self, form: SchurForm, kept: Array, locked: int) -> Array:
        """Keeps the span of the flagged values, and the last vector. Returns the weights."""
        (T, Z), H = form.restricted(kept), self.krylov.H
        weights = np.zeros((len(Z) + 1, len(T) + 1), Z.dtype)
        weights[:-1, :-1], weights[-1, -1] = Z, 1
        self.krylov.restart(weights, np.vstack([T, H[-1] @ Z]), unchanged=locked)
        return weights

    def _extract(self, wanted: SchurForm) -> SchurForm:
        """Leaves only these Schur vectors in the basis, and returns their form."""
        (T, Z), krylov = wanted, self.krylov
        last = np.zeros(len(T), T.dtype)
        if krylov.inverts and T.size:
            # OP Q inv(T) = Q + V[:, -1] b inv(T) is a step of inverse iteration for free.
            last = np.linalg.lstsq(T.T, krylov.H[-1] @ Z, rcond=self._eps**0.5)[0]
        krylov.restart(np.vstack([Z, last]))
        form = SchurForm(T, np.eye(len(T), dtype=T.dtype))
        return form.with_real_copies(self._negligible(form))

    def _verify(self, latest: ArnoldiResult) -> tuple[Eigenpairs, ArnoldiResult]:
        """Checks true residuals, and restarts from the pairs that fail."""
        most_locked = attempts = 0
        while True:
            form, ranks = latest.form, self.krylov.space.ranks
            weights = ranks.gather(form.eigenvectors(self._negligible(form)))[0]
            checked = self.check(form.values, weights, self._norm, self._rounding())
            pairs = Eigenpairs(checked.values, form.values, weights)
            amplification = self._amplification(pairs.ritz_values) if self.krylov.inverts else 1
            passes, locks = self._judge(checked, amplification)
            if passes.all() and len(passes) >= self.k:
                return pairs, latest
            attempts = attempts + 1 if locks.sum() <= most_locked else 0
            most_locked = max(most_locked, locks.sum())
            if passes.all() or not latest.has_ended or attempts == ATTEMPTS:
                failure = self._explain(checked, passes, latest.has_ended, latest.cycles)
                lacks = not checked.is_resolved.all() and (latest.has_ended or self._has_outliers)
                return pairs.at(passes)._replace(failure=failure, lacks_precision=lacks), latest
            if not checked.is_resolved.all():
                self._target = max(TIGHTER * self._target, self._eps)
            locked, start = self._lock(form, ~form.whole_blocks(~locks))
            self._perturb(start)
            latest = self._arnoldi(locked, start, limit=self._retry_cycles)
            latest = latest._replace(candidates=latest.form.values)

    def _condition(self) -> float:
        """Returns the largest condition number of a wanted value in the last cycle's H."""
        form, is_wanted = self._last_cycle
        right = form.eigenvectors(self._negligible(form))
        left = np.linalg.pinv(right, rcond=0)[is_wanted]
        return self.krylov.space.ranks.gather(np.linalg.norm(left, axis=1).max(initial=1))[0]

    def _confirm(self, found: Eigenpairs, earlier: Array) -> Eigenpairs:
        """Keeps the pairs whose values are among the Ritz values of a run from another start.

        Rounding errors can move an ill-conditioned value far, and yet leave its residual small.
        """
        sizes = abs(found.ritz_values)
        apart = abs(found.ritz_values[:, None] - earlier).min(axis=1)
        if self.krylov.inverts:  # An error in t is `1 / t ** 2` times as large in w.
            sizes *= np.maximum(abs(found.values) * sizes, 1)
        # A defective zero has no relative accuracy.
        floor = 0 if self.krylov.inverts else 4 * self._eps**0.5 * self._typical_norm
        agrees = apart <= max(least_accuracy(self._eps), self.tol**0.5) * sizes + floor
        if agrees.all():
            return found
        failure = ILL_CONDITIONED.format(agrees.sum(), self.k, (apart / sizes)[~agrees].max())
        return found.at(agrees)._replace(failure=failure, lacks_precision=True)

    def _lock(self, form: SchurForm, kept: Array) -> tuple[SchurForm, Array]:
        """Puts the span of the flagged values first. Returns its form, and the sum of the rest."""
        T, Z = form.restricted(kept)
        rest = form.reordered(kept).Z[:, len(T) :].sum(axis=1)
        self.krylov.restart(np.column_stack([Z, rest]))
        return SchurForm(T, Z), self.krylov.bases[0].at(len(T))[0]

    @property
    def _typical_norm(self) -> float:
        return min(self._norm, OUTLYING * self.median_row)

    def _resolution(self, values: Array) -> Array:
        """Returns the distance from each Ritz value within which another counts as equal."""
        rounding = self._rounding() * self._typical_norm
        return np.maximum(max(self.tol, self._rounding()) * abs(values), rounding)

    def _negligible(self, form: SchurForm) -> Array:
        """Returns how much each column of T may change, with no harm to a residual."""
        return self._resolution(form.values) / 4

    def _copy_candidates(self, latest: ArnoldiResult) -> Array:
        """Returns the candidates of which a further copy would change the result."""
        values, keys = latest.candidates, self.selection.keys
        last = keys(latest.form.values).max(initial=-np.inf)
        return values[keys(values) + self._resolution(values) < last]
