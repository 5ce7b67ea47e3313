"""Finds the wanted pairs of a Krylov decomposition, by thick restarts (Wu and Simon, 2000).

A pair is an eigenvalue with its vector, or a singular value with its two vectors. The search makes
one or more Lanczos runs, each from a start of its own. The pairs whose true residuals have passed
are locked for the next run: they stay first in the basis, and new vectors are orthogonal to them.

A start has only one direction in each eigenspace. So once all pairs are found, a run from a random
start looks for further copies of their values, until it has found them or ruled them out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..._base.blas import few_threads
from ..._base.types import Array
from .._vector_space import hermitian
from .accuracy import ROUNDING, CheckedPairs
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
from .selection import MultiplicityTest, Selection, ranking

DIVIDE_AND_CONQUER = 25  # columns, above which LAPACK uses it; it leaves noise in the estimates
GRADED = 1e8  # times the median row; with a larger entry in H, that noise is too much
DRIFTS_AFTER = 1000  # steps, whose restarts have each cost the basis a little orthogonality
MOST_RELAPSES = 4  # cycles that leave fewer wanted pairs converged than the one before


class SearchResult(NamedTuple):
    """The pairs that have converged, whose vectors are now the first of the basis."""

    values: Array
    ritz_values: Array
    failure: str | None = None  # why they are too few
    lacks_precision: bool = False  # whether that is the cause


class RitzPairs(NamedTuple):
    """Ritz values, and the coordinates of their vectors in the decomposition."""

    values: Array
    vectors: Array  # indexed by the column of V, the pair, and the basis (one, or right and left)

    def at(self, positions: Array) -> RitzPairs:
        return RitzPairs(self.values[positions], self.vectors[:, positions])

    @property
    def weights(self) -> Array:
        rows, pairs, bases = self.vectors.shape
        return self.vectors.reshape(rows, pairs * bases)


class LanczosResult(NamedTuple):
    """The outcome of one restarted Lanczos run, before its pairs are checked."""

    values: Array  # of the pairs that are now first in the basis
    new: Array  # those that were not locked
    has_ended: bool  # whether the estimates have converged within the limit
    cycles: int  # of extending and restarting


@dataclass
class Search(RestartedMethod):
    """Thick-restart Lanczos with locking, for the `k` pairs that `selection` ranks first."""

    # Takes the Ritz values, the norm of OP and the relative error of the decomposition.
    check: Callable[[Array, float, float], CheckedPairs]
    selection: Selection

    def __post_init__(self) -> None:
        super().__post_init__()
        self._bases = len(self.krylov.bases)
        self._errors = NONE, NONE  # the Ritz values that were checked last, and their error bounds

    def run(self, start: Array | None) -> SearchResult:
        """Finds the pairs, and then any missing copies. It overwrites `start`."""
        if start is not None:
            self._perturb(start)
        latest = self._lanczos(NONE, start)
        while True:
            found, new = self._verify(latest)
            candidates = NONE if found.failure else self._copy_candidates(new, found.ritz_values)
            if self.krylov.is_exhausted or not candidates.size:
                return found
            latest = self._lanczos(found.ritz_values, None, candidates)
            if not latest.has_ended and (failure := self._cut_short()):
                return found._replace(failure=failure)
            if not latest.new.size:
                return found

    def _verify(self, latest: LanczosResult) -> tuple[SearchResult, Array]:
        """Checks true residuals, and restarts from the pairs that fail. Also returns new values."""
        new, most_locked, attempts = latest.new, 0, 0
        retry_limit = self._retry_limit(latest.cycles)
        while True:
            checked, passes, locks = self._check(latest.values)
            if self.krylov.inverts and latest.has_ended and not passes.all():
                latest = latest._replace(values=self._iterate_inversely(latest.values))
                checked, passes, locks = self._check(latest.values)
            if passes.sum() == self.k:
                return SearchResult(checked.values, latest.values), new
            attempts = attempts + 1 if locks.sum() <= most_locked else 0
            most_locked = max(most_locked, locks.sum())
            if passes.all() or not latest.has_ended or attempts == ATTEMPTS:
                self._lock(passes, ~passes)
                failure = self._explain(checked, passes, latest.has_ended, latest.cycles)
                lacks = not checked.is_resolved.all() and (latest.has_ended or self._has_outliers)
                found = SearchResult(checked.values[passes], latest.values[passes], failure, lacks)
                return found, new
            # A value far above the others hides them in its errors, until it is locked.
            sizes = np.where(locks, 0, abs(latest.values))
            mixed = sizes == sizes.max() if attempts > 1 else ~locks
            start, limit = self._lock(locks, mixed), None
            if not checked.is_resolved.all():  # Then even their order was in doubt.
                self._target, limit = max(TIGHTER * self._target, self._eps), retry_limit
                self._perturb(start)
            latest = self._lanczos(latest.values[locks], start, limit=limit)
            new = latest.values

    def _check(self, values: Array) -> tuple[CheckedPairs, Array, Array]:
        """Checks the pairs, and flags those that pass and those that are good enough to lock."""
        checked = self.check(values, self._norm, self._rounding())
        self._errors = values, checked.errors
        # An unwanted value next to the shift sets the size of the errors in OP.
        is_amplified = self.krylov.inverts and not self.selection.is_dominant
        return checked, *self._judge(checked, self._amplification(values) if is_amplified else 1)

    def _iterate_inversely(self, values: Array) -> Array:
        """Multiplies each vector by OP, the largest value's first, and returns the values in order.

        Near a cluster, the errors of the solves make OP far from Hermitian. Its images are good
        eigenvectors all the same, but Lanczos mixes others into them.
        """
        krylov, order = self.krylov, ranking(values, "LM")
        krylov.restart(np.eye(len(values))[:, order])
        for i in range(len(values)):
            krylov.begin(self._diagonal_H(values[order[:i]]), krylov.bases[0].at(i)[0])
            krylov.apply_pending()
        return values[order]

    def _lanczos(
        self, locked: Array, start: Array | None, candidates: Array = NONE, limit: int | None = None
    ) -> LanczosResult:
        """Restarts until the wanted pairs seem to have converged, and puts them first.

        If it looks for copies of some `candidates` and finds none, it changes no locked pair.
        """
        krylov, count, dimension = self.krylov, len(locked), self.krylov.space.dimension
        # The tolerance of a large locked value is no small error for a value near 0.
        far_below = FAR_SMALLER * abs(locked).max(initial=0)
        is_careful = self.tol and any(abs(candidates) < far_below) if candidates.size else count
        krylov.begin(self._diagonal_H(locked), start, bool(is_careful))
        size = room_for(self.k, self.ncv, dimension) if count else self.ncv
        copies = MultiplicityTest(candidates, krylov.H, dimension)
        if krylov.inverts:  # The locked pairs may have had nearly all of the norm.
            self._norm = 0.0
        limit, relapses, met = limit or self._most_cycles, 0, 0
        for cycle in range(1, limit + 1):
            while not krylov.extend(size * self._bases + 1):
                copies.update(krylov.H)
                copies.restart(krylov.purify(count))
            # H y = t y gives the pair (t, V y), whose residual norm is |H[-1] @ y|.
            ritz, estimates = self._ritz_pairs(count)
            noise = min(self.ncv / 4, ROUNDING / 2) if self.ncv > DIVIDE_AND_CONQUER else 1
            floor = noise * self._eps * min(self._norm, OUTLYING * self.median_row)
            is_met = estimates <= np.maximum(self._target * abs(ritz.values), floor)
            order = self.selection.ranking(np.concatenate([locked, ritz.values]))
            kept, active = order[: self.k][order[: self.k] < count], order[order >= count] - count
            wanted, others = np.split(active, [self.k - len(kept)])
            copies.update(krylov.H)
            keep_searching = any(not self._is_among(v, ritz.values[wanted]) for v in copies.values)
            # Nothing is missing either once the best of the rest have converged, at each end.
            ends = 2 if self.selection.which in ("BE", "LM") else 1
            keep_searching &= not is_met[others[:ends]].all()
            self._report(len(kept) + is_met[wanted].sum(), estimates[wanted], keep_searching)
            has_ended = bool(is_met[wanted].all() and not keep_searching)
            if has_ended or cycle == limit:
                break
            relapses, met = relapses + (is_met[wanted].sum() < met), is_met[wanted].sum()
            if candidates.size and relapses >= MOST_RELAPSES:
                converged = ritz.at(wanted[is_met[wanted]])
                if self._copy_candidates(converged.values, locked).size:
                    return self._take_copies(locked, converged, cycle)
            # The thick restart keeps the wanted Ritz vectors, and some of the next best.
            chosen = active[: count_to_keep(len(wanted), len(active), cycle)]
            copies.restart(self._restart(count, ritz.at(chosen)))
        if candidates.size and not (has_ended and wanted.size):
            return LanczosResult(locked, NONE, has_ended, cycle)
        values = self._extract(locked, kept, ritz.at(wanted))
        return LanczosResult(values, ritz.values[wanted], has_ended, cycle)

    def _take_copies(self, locked: Array, converged: RitzPairs, cycle: int) -> LanczosResult:
        """Ends a search for copies with those that have converged, so that they get locked.

        Rounding keeps bringing further copies of a value into the basis, and each mixes with those
        that had converged. So they might never all be converged at once.
        """
        count = len(locked)
        best = self.selection.ranking(np.concatenate([locked, converged.values]))[: self.k]
        kept, taken = best[best < count], converged.at(best[best >= count] - count)
        values = self._extract(locked, kept, taken)
        return LanczosResult(values, values, True, cycle)  # Any of them may have more copies.

    def _ritz_pairs(self, locked: int) -> tuple[RitzPairs, Array]:
        """Returns the pairs that are not locked, and the estimates of their residuals."""
        H, first = self.krylov.H, locked * self._bases
        values, active = self._decompose(H[first:-1, first:])
        vectors = np.zeros((len(H), *active.shape[1:]), H.dtype)
        vectors[first:-1] = active
        self._norm = max(self._norm, abs(values).max(initial=0))
        # Of the two vectors of a singular triplet, only one has a residual.
        return RitzPairs(values, vectors), abs(H[-1, first:] @ active[:, :, -1])

    def _decompose(self, H: Array) -> RitzPairs:
        """Returns the eigenpairs of H or, with two bases, the singular triplets of its block.

        It reads only the lower triangle. The upper one also has the rounding errors of the
        products, which would hold the estimates at `eps` times the largest value.
        """
        H = hermitian(H.conj().T)
        if self._bases == 1:
            # Divide and conquer is faster than QR steps, but loses values far below the largest.
            is_graded = abs(H).max(initial=0) > GRADED * self.median_row
            eigh = partial(scipy.linalg.eigh, driver="ev") if is_graded else np.linalg.eigh
            with few_threads(len(H)):
                values, vectors = eigh(H)
            vectors = vectors[:, :, None]
        else:
            with few_threads(len(H) // 2):
                left, values, right = np.linalg.svd(H[1::2, ::2])
            vectors = np.zeros((len(H), len(values), 2), H.dtype)
            vectors[::2, :, 0], vectors[1::2, :, 1] = right.conj().T, left
        # LAPACK may choose other signs on another rank's processor.
        return self.krylov.space.ranks.gather(RitzPairs(values, vectors))[0]

    def _diagonal_H(self, values: Array) -> Array:
        """Returns H for pairs that have no residual."""
        H = np.zeros((len(values) * self._bases,) * 2, self.krylov.space.wide)
        for i in range(self._bases):
            np.fill_diagonal(H[i :: self._bases, self._bases - 1 - i :: self._bases], values)
        return H

    def _is_among(self, value: float, values: Array) -> bool:
        """Whether the value equals one of the others, within the tolerance or its error."""
        rounding = self._rounding() * abs(value)
        if not self.krylov.inverts:
            checked, errors = self._errors
            error = errors[abs(checked - value).argmin()]
            rounding = max(rounding, min(self._rounding() * self._norm, 4 * error))
        return bool(np.any(abs(values - value) <= max(self.tol * abs(value), rounding)))

    def _copy_candidates(self, new: Array, values: Array) -> Array:
        """Returns the new values of which a further copy would change the result."""
        displaced = ((v, self.selection.displaced_by_copy(v, values)) for v in new)
        return np.array([v for v, other in displaced if not self._is_among(v, other)])

    def _restart(self, locked: int, ritz: RitzPairs) -> Array:
        """Keeps the locked pairs, these Ritz pairs and the last vector. Returns their weights."""
        H, first = self.krylov.H, locked * self._bases
        identity = np.eye(len(H))
        weights = np.hstack([identity[:, :first], ritz.weights, identity[:, -1:]])
        new = weights.conj().T @ H @ weights[:-1, :-1]
        new[first:-1, first:] = self._diagonal_H(ritz.values)
        self.krylov.restart(weights, new, unchanged=locked)
        return weights

    def _extract(self, locked: Array, kept: Array, ritz: RitzPairs) -> Array:
        """Leaves only the locked pairs that are `kept` and these Ritz pairs. Returns the values."""
        H, bases, new = self.krylov.H, self._bases, ritz.weights
        values = np.concatenate([locked[kept], ritz.values])
        rows = (kept[:, None] * bases + np.arange(bases)).ravel()
        if self.krylov.inverts and self.selection.is_dominant and ritz.values.all():
            # H gives a step of inverse iteration for free. It removes the vectors' parts in the
            # null space of M, and what the errors of the solves have mixed in.
            by_size = ranking(ritz.values, "LM")
            new[len(locked) :, by_size] = np.linalg.qr(H[len(locked) :] @ new[:-1, by_size])[0]
        weights = np.hstack([np.eye(len(H))[:, rows], new])
        if rows.size and new.size and not self.krylov.inverts:
            # Locked pairs are only within the tolerance, and so are coupled with the new ones.
            projected = self._diagonal_H(values)
            projected[: rows.size, rows.size :] = coupling = H[rows] @ new[:-1]
            projected[rows.size :, : rows.size] = coupling.conj().T
            rotated = self._decompose(projected)
            values, weights = rotated.values, weights @ rotated.weights
        self.krylov.restart(weights)
        if self.krylov.steps > DRIFTS_AFTER:
            for own in self.krylov.bases:
                own.orthonormalise(len(values))
        return values

    def _lock(self, kept: Array, mixed: Array) -> Array:
        """Takes two masks. It puts the `kept` pairs first, and returns the sum of the `mixed`."""
        weights = np.hstack([np.eye(len(kept))[:, kept], mixed[:, None]])
        self.krylov.restart(np.kron(weights, np.eye(self._bases))[:, : 1 - self._bases or None])
        return self.krylov.bases[0].at(kept.sum())[0]
