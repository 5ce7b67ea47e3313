"""Finds the wanted pairs of a Krylov decomposition, by thick restarts (Wu and Simon, 2000).

A *pair* is a value with a vector on each side. The search goes in *rounds*, each from a start of
its own. The pairs that have passed the check of their true residual are *locked* for the next: they
stay first in the basis, and new vectors are kept orthogonal to them.

A start has only one direction in each eigenspace. So once all pairs are found, a round from a
random start looks for further copies of their values, until it has found them or ruled them out.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._base.types import Array
from .accuracy import ROUNDING, unresolved
from .decomposition import Decomposition
from .scales import share_of_noise
from .wanted import Suspects, Wanted, ranking

ROOM_TO_SEARCH = 10  # vectors beside the locked ones, however small `ncv` is
SLACK = 2  # by which a true residual may exceed the tolerance that its estimate has met
ATTEMPTS = 3  # checks in a row that lock no more pairs, before the search gives up
# A round for unresolved values may take so many times the cycles of the first, and so many more.
RETRY_FACTOR, RETRY_CYCLES = 3, 100
DRIFTS_AFTER = 1000  # steps, whose restarts have each cost the basis a little orthogonality
FAR_SMALLER = 1e-2  # this share of the largest locked value
OUTLYING = 100  # times a typical row, beyond which a value does not set the rounding
TIGHTER = 1e-2  # the factor on the tolerance after a value has proved unresolved
LOOSE = 1e-8  # a wider tolerance needs no more noise in a start, since one cycle amplifies it
GOLDEN_RATIO = (1 + 5**0.5) / 2
NONE = np.empty(0)


class Checked(NamedTuple):
    """What true products say of the pairs at the start of the basis."""

    values: Array  # in the terms of the user's problem
    residuals: Array
    tolerated: Array  # what `tol` allows
    scales: Array  # what rounding errors are relative to
    errors: Array  # bounds on those of the values
    is_resolved: Array  # see `accuracy.py`


class Found(NamedTuple):
    """The pairs that have converged, whose vectors are now the first of the basis."""

    values: Array
    ritz_values: Array
    failure: str | None = None  # why they are too few
    lacks_precision: bool = False  # whether that is the cause


class Ritz(NamedTuple):
    values: Array
    vectors: Array  # by their weights in the basis, then by pair, and then by side

    def at(self, positions: Array) -> Ritz:
        return Ritz(self.values[positions], self.vectors[:, positions])

    @property
    def weights(self) -> Array:
        rows, pairs, sides = self.vectors.shape
        return self.vectors.reshape(rows, pairs * sides)


class Round(NamedTuple):
    values: Array  # of the pairs that are now first in the basis
    new: Array  # those that were not locked
    has_ended: bool  # within its limit
    cycles: int


def room_for(k: int, ncv: int, dimension: int) -> int:
    """Returns how many vectors a side needs, without the one that only ends the decomposition."""
    return min(max(ncv, k + ROOM_TO_SEARCH), dimension)


@dataclass
class Search:
    basis: Decomposition
    # Takes the Ritz values, the norm of OP and the relative error of the decomposition.
    check: Callable[[Array, float, float], Checked]
    wanted: Wanted
    k: int
    ncv: int
    tol: float
    maxiter: int | None  # the most restarts in a round; None for the default
    advice: str  # what to do about values that are not resolved
    bar: Any = None
    noise: float = 0  # the relative error of a product, if that is known to be above rounding
    typical: float = math.inf  # the norm of most rows of OP, if that is known

    def __post_init__(self) -> None:
        self._sides, self._eps = len(self.basis.sides), self.basis.space.eps
        self._norm = 0.0  # of OP, from below
        self._aim = max(self.tol, self._eps)  # for the estimates
        self._most_cycles = self.maxiter or 10 * self.basis.space.dimension
        self._errors = NONE, NONE  # the Ritz values that were checked last, and their error bounds

    def run(self, start: Array | None) -> Found:
        """It changes `start`."""
        if start is not None:
            self._perturb(start)
        latest = self._round(NONE, start)
        while True:
            found, new = self._verify(latest)
            suspected = NONE if found.failure else self._whose_copies_matter(new, found.ritz_values)
            if self.basis.is_exhausted or not suspected.size:
                return found
            latest = self._round(found.ritz_values, None, suspected)
            if not latest.has_ended:
                message = (
                    f"maxiter={self._most_cycles} has cut short the search for repeated values"
                )
                if self.maxiter is None:
                    return found._replace(failure=f"No convergence: {message}")
                warnings.warn(message, RuntimeWarning, stacklevel=2)
            if not latest.new.size:
                return found

    def _perturb(self, start: Array) -> None:
        self.basis.perturb(start, share_of_noise(min(self._aim, LOOSE), self.basis.space))

    def _verify(self, latest: Round) -> tuple[Found, Array]:
        """Checks true residuals, and goes on from the pairs that fail. Also returns what is new."""
        new, most_locked, attempts = latest.new, 0, 0
        patience = min(RETRY_FACTOR * latest.cycles + RETRY_CYCLES, self._most_cycles)
        while True:
            checked, passes, locks = self._check(latest.values)
            if self.basis.inverts and latest.has_ended and not passes.all():
                latest = latest._replace(values=self._iterate_inversely(latest.values))
                checked, passes, locks = self._check(latest.values)
            if passes.sum() == self.k:
                return Found(checked.values, latest.values), new
            attempts = attempts + 1 if locks.sum() <= most_locked else 0
            most_locked = max(most_locked, locks.sum())
            if passes.all() or not latest.has_ended or attempts == ATTEMPTS:
                self._set_apart(passes, ~passes)
                failure = self._explain(checked, passes, latest)
                lacks = not checked.is_resolved.all() and (latest.has_ended or self._has_outliers)
                return Found(checked.values[passes], latest.values[passes], failure, lacks), new
            # A value far above the others hides them in its errors, until it is locked.
            sizes = np.where(locks, 0, abs(latest.values))
            mixed = sizes == sizes.max() if attempts > 1 else ~locks
            start, limit = self._set_apart(locks, mixed), None
            if not checked.is_resolved.all():  # then even their order was in doubt
                self._aim, limit = max(TIGHTER * self._aim, self._eps), patience
                self._perturb(start)
            latest = self._round(latest.values[locks], start, limit=limit)
            new = latest.values

    def _check(self, values: Array) -> tuple[Checked, Array, Array]:
        """Also returns which pairs pass, and which are accurate enough to be locked."""
        checked = self.check(values, self._norm, self._rounding())
        self._errors = values, checked.errors
        rounding = self._rounding() * checked.scales
        if self.basis.inverts and not self.wanted.is_dominant:
            # An unwanted value next to the shift sets the size of the errors in OP.
            rounding *= self._norm / np.clip(abs(values), self._eps**0.5 * self._norm, None)
        allowed = SLACK * checked.tolerated + rounding
        passes = checked.is_resolved & (checked.residuals <= allowed)
        # The errors of locked pairs add up in the others, so those need room to spare.
        return checked, passes, passes & (checked.residuals <= allowed / (2 + math.sqrt(self.k)))

    def _iterate_inversely(self, values: Array) -> Array:
        """Multiplies each vector by OP, the largest value's first, and returns the values in order.

        Near a cluster, the errors of the solves make OP far from Hermitian. Its images are good
        eigenvectors all the same, but Lanczos mixes others into them.
        """
        basis, order = self.basis, ranking(values, "LM")
        basis.restart(np.eye(len(values))[:, order])
        for i in range(len(values)):
            basis.begin(self._exact(values[order[:i]]), basis.sides[0].at(i)[0])
            basis.apply_pending()
        return values[order]

    def _round(
        self, locked: Array, start: Array | None, suspected: Array = NONE, limit: int | None = None
    ) -> Round:
        """Restarts until the wanted pairs seem to have converged, and puts them first.

        A round that looks for `suspected` values and finds none leaves the locked pairs alone.
        """
        basis, count, dimension = self.basis, len(locked), self.basis.space.dimension
        # The tolerance of a large locked value is no small error for a value near 0.
        seeks_small = self.tol and np.any(abs(suspected) < FAR_SMALLER * abs(locked).max(initial=0))
        basis.begin(self._exact(locked), start, bool(seeks_small if suspected.size else count))
        size = room_for(self.k, self.ncv, dimension) if count else self.ncv
        suspects = Suspects(suspected, basis.H, dimension)
        if basis.inverts:  # the locked pairs may have had nearly all of the norm
            self._norm = 0.0
        limit = limit or self._most_cycles
        for cycle in range(1, limit + 1):
            while not basis.extend(size * self._sides + 1):
                suspects.follow(basis.H)
                suspects.restart(basis.purify(count))
            ritz, estimates = self._ritz_pairs(count)
            floor = self._eps * min(self._norm, OUTLYING * self.typical)
            is_met = estimates <= np.maximum(self._aim * abs(ritz.values), floor)
            order = self.wanted.ranking(np.concatenate([locked, ritz.values]))
            kept, active = order[: self.k][order[: self.k] < count], order[order >= count] - count
            wanted, others = np.split(active, [self.k - len(kept)])
            suspects.follow(basis.H)
            looks_on = any(not self._is_among(v, ritz.values[wanted]) for v in suspects.values)
            # Nothing is missing either once the best of the rest have converged, at each end.
            looks_on &= not is_met[others[: 2 if self.wanted.which in ("BE", "LM") else 1]].all()
            self._report(len(kept) + is_met[wanted].sum(), estimates[wanted], looks_on)
            has_ended = bool(is_met[wanted].all() and not looks_on)
            if has_ended or cycle == limit:
                break
            chosen = active[: _count_to_keep(len(wanted), len(active), cycle)]
            suspects.restart(self._restart(count, ritz.at(chosen)))
        if suspected.size and not (has_ended and wanted.size):
            return Round(locked, NONE, has_ended, cycle)
        values = self._extract(locked, kept, ritz.at(wanted))
        return Round(values, ritz.values[wanted], has_ended, cycle)

    def _ritz_pairs(self, locked: int) -> tuple[Ritz, Array]:
        """Returns the pairs that are not locked, and the estimates of their residuals."""
        H, first = self.basis.H, locked * self._sides
        values, active = self._decompose(H[first:-1, first:])
        vectors = np.zeros((len(H), *active.shape[1:]), H.dtype)
        vectors[first:-1] = active
        self._norm = max(self._norm, abs(values).max(initial=0))
        # Only the vector on the side before the last vector's has a residual.
        return Ritz(values, vectors), abs(H[-1, first:] @ active[:, :, -1])

    def _decompose(self, H: Array) -> Ritz:
        if self._sides == 1:
            values, vectors = np.linalg.eigh(H)
            vectors = vectors[:, :, None]
        else:
            left, values, right = np.linalg.svd(H[1::2, ::2])
            vectors = np.zeros((len(H), len(values), 2), H.dtype)
            vectors[::2, :, 0], vectors[1::2, :, 1] = right.conj().T, left
        # LAPACK may choose other signs on another rank's processor.
        return self.basis.space.ranks.gather(Ritz(values, vectors))[0]

    def _exact(self, values: Array) -> Array:
        """Returns H for pairs that have no residual."""
        H = np.zeros((len(values) * self._sides,) * 2, self.basis.space.wide)
        for side in range(self._sides):
            np.fill_diagonal(H[side :: self._sides, self._sides - 1 - side :: self._sides], values)
        return H

    @property
    def _has_outliers(self) -> bool:
        return self._norm > OUTLYING * self.typical

    def _rounding(self) -> float:
        """Errors in the decomposition add up like a random walk."""
        return self._eps * (ROUNDING + 4 * math.sqrt(self.basis.steps)) + 8 * self.noise

    def _is_among(self, value: float, values: Array) -> bool:
        rounding = self._rounding() * abs(value)
        if not self.basis.inverts:
            checked, errors = self._errors
            error = errors[abs(checked - value).argmin()]
            rounding = max(rounding, min(self._rounding() * self._norm, 4 * error))
        return bool(np.any(abs(values - value) <= max(self.tol * abs(value), rounding)))

    def _whose_copies_matter(self, new: Array, values: Array) -> Array:
        """Returns the new values of which a further copy would change the result."""
        displaced = ((v, self.wanted.displaced_by_copy(v, values)) for v in new)
        return np.array([v for v, other in displaced if not self._is_among(v, other)])

    def _restart(self, locked: int, ritz: Ritz) -> Array:
        """Keeps the locked pairs, these Ritz pairs and the last vector. Returns their weights."""
        H, first = self.basis.H, locked * self._sides
        identity = np.eye(len(H))
        weights = np.hstack([identity[:, :first], ritz.weights, identity[:, -1:]])
        new = weights.conj().T @ H @ weights[:-1, :-1]
        new[first:-1, first:] = self._exact(ritz.values)
        self.basis.restart(weights, new, unchanged=locked)
        return weights

    def _extract(self, locked: Array, kept: Array, ritz: Ritz) -> Array:
        """Leaves only the locked pairs that are `kept` and these Ritz pairs. Returns the values."""
        H, sides, new = self.basis.H, self._sides, ritz.weights
        values = np.concatenate([locked[kept], ritz.values])
        rows = (kept[:, None] * sides + np.arange(sides)).ravel()
        if self.basis.inverts and self.wanted.is_dominant and ritz.values.all():
            # H gives a step of inverse iteration for nothing. It clears the vectors of what a
            # singular M cannot see, and of what the errors of the solves have mixed in.
            by_size = ranking(ritz.values, "LM")
            new[len(locked) :, by_size] = np.linalg.qr(H[len(locked) :] @ new[:-1, by_size])[0]
        weights = np.hstack([np.eye(len(H))[:, rows], new])
        if rows.size and new.size and not self.basis.inverts:
            # Locked pairs are only within the tolerance, and so are coupled with the new ones.
            projected = self._exact(values)
            projected[: rows.size, rows.size :] = coupling = H[rows] @ new[:-1]
            projected[rows.size :, : rows.size] = coupling.conj().T
            rotated = self._decompose(projected)
            values, weights = rotated.values, weights @ rotated.weights
        self.basis.restart(weights)
        if self.basis.steps > DRIFTS_AFTER:
            for side in self.basis.sides:
                side.orthonormalise(len(values))
        return values

    def _set_apart(self, kept: Array, mixed: Array) -> Array:
        """Takes two masks. It puts the `kept` pairs first, and returns the sum of the `mixed`."""
        weights = np.hstack([np.eye(len(kept))[:, kept], mixed[:, None]])
        self.basis.restart(np.kron(weights, np.eye(self._sides))[:, : 1 - self._sides or None])
        return self.basis.sides[0].at(kept.sum())[0]

    def _explain(self, checked: Checked, passes: Array, latest: Round) -> str:
        counts = f"{passes.sum()}/{self.k} converged"
        if not latest.has_ended:
            message = f"No convergence ({latest.cycles} iterations, {counts})"
            if self._has_outliers:
                message += f": some rows are far larger than the rest. {self.advice}"
            return message
        if passes.all():
            return f"No convergence ({counts}): there are no more finite eigenvalues"
        if count := (~checked.is_resolved).sum():
            return f"No convergence ({counts}): {unresolved(count, self.advice)}"
        worst = (checked.residuals / checked.scales)[~passes].max()
        return (
            f"No convergence ({counts}): a true residual stays at {worst:.1e} of the norm; "
            "if the products or the solves are no more accurate than that, raise tol"
        )

    def _report(self, converged: int, estimates: Array, looks_for_copies: bool) -> None:
        if self.bar is not None:
            worst = estimates.max(initial=0) / (self._norm or 1)
            state = "looking for copies" if looks_for_copies else f"residual {worst:.1e}"
            self.bar.set_postfix_str(f"{converged}/{self.k} converged, {state}", refresh=False)
            self.bar.update(self.basis.steps - self.bar.n)


def _count_to_keep(wanted: int, size: int, cycle: int) -> int:
    """Restarts of one size come to drop the same Ritz values again and again, and so stagnate.

    This share of the unwanted pairs runs evenly through a range, and never repeats.
    """
    share = 0.15 + 0.5 * (cycle * GOLDEN_RATIO % 1)
    return min(max(wanted + int((size - wanted) * share), 1), size - 1)
