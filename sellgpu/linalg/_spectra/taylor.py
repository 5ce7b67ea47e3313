"""A step of `exp(h A) B` by a truncated Taylor series (Al-Mohy and Higham, 2011).

A is shifted by the mean of its eigenvalues, and the growth of its powers sets the length of a step
and the least number of terms. The paper finds that growth from 1-norms, which needs the entries or
the adjoint. Here it comes from products with a random vector, and each step is checked afterwards:
its terms must have fallen below the rounding of their sum, and none may have been much larger than
that sum, or digits have cancelled. A step that fails is taken again, shorter.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.types import Array
from .generator import Generator
from .series import TERMS_AT_ONCE, SeriesVectors, StepResult

MOST_TERMS = 72
# By the bits of a number: the longest step times the growth of A, and the hump, by which the
# largest term may exceed the sum. The terms of exp(9i) reach 1,068, and those of exp(4i) reach 11.
LONGEST_STEP, HUMP = {32: 4.0, 64: 9.0}, {32: 32.0, 64: 4096.0}


class Taylor:
    """The series for any A."""

    def __init__(self, A: Generator, vectors: SeriesVectors) -> None:
        self._A, self._vectors, space = A, vectors, vectors.space
        bits = np.finfo(space.dtype).bits
        self.usual_step = LONGEST_STEP[bits] / A.growth if A.growth else math.inf
        self._safe_step, self._most_hump = math.inf, HUMP[bits]  # as the last step has shown
        self._squares = space.backend.xp.empty(4 * MOST_TERMS // TERMS_AT_ONCE + 1, space.wide)

    @property
    def longest_step(self) -> float:
        return min(self.usual_step, self._safe_step)

    def step(self, offsets: Array) -> StepResult | None:
        """Sums the series for each offset, or returns None if the step was too long."""
        A, vectors, h, length = self._A, self._vectors, offsets[-1], abs(offsets[-1])
        space, terms, sums = vectors.space, vectors.terms, vectors.sums[: len(offsets)]
        space.recombine(vectors.state, np.ones((1, len(sums))), sums)
        weights = space.upload_weights(abs(offsets / h) ** np.arange(1, MOST_TERMS + 1)[:, None])
        source, least = vectors.block(vectors.state), self._degree(length * A.growth)
        for done in range(0, MOST_TERMS, TERMS_AT_ONCE):
            for i in range(TERMS_AT_ONCE):
                # term(k) = h / k * (A - shift) @ term(k - 1)
                target, alpha = vectors.block(terms, i), h / (done + i + 1)
                A.product(source, target, alpha, source, -alpha * A.shift)
                source = target
            space.recombine_by(terms, weights[done:], sums, adds=True)
            at = 1 + 4 * done // TERMS_AT_ONCE
            space.queue_inner_products(terms[-2:], terms[-2:], self._squares[at:])
            if done + TERMS_AT_ONCE >= least:
                space.queue_inner_products(sums[-1:], sums[-1:], self._squares)
                squares = space.totals(space.backend.copy(self._squares[: at + 4])).real
                total, norms = np.sqrt(squares[0]), np.sqrt(squares[1:].reshape(-1, 4)[:, ::3])
                if has_converged := norms[-1].sum() <= space.eps * total:
                    break
        hump = max(norms.max(), 1) / total if has_converged and 0 < total < math.inf else math.inf
        if not hump <= self._most_hump:
            # The logarithm of the largest term is about in proportion to the step.
            shrink = math.log(self._most_hump / 2) / math.log(hump) if hump < math.inf else 0.25
            self._safe_step = length * shrink
            return None
        if hump < self._most_hump / 8:
            self._safe_step = max(self._safe_step, 1.25 * length)
        return StepResult(A.shift * offsets, total)

    def _degree(self, reach: float) -> int:
        """Returns the terms that `exp(reach)` needs, so that a small part of B is not cut short."""
        terms = np.cumprod(reach / np.arange(1, MOST_TERMS + 1))
        return int((terms > self._vectors.space.eps).sum()) + 1
