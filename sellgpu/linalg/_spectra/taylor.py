"""Steps of `exp(t A) B` by truncated Taylor series (Al-Mohy and Higham, 2011).

A is shifted by the mean of its eigenvalues, and the growth of its powers sets the length of a step
and the least number of terms. The paper finds that growth from 1-norms, which needs the entries or
the adjoint. Here it comes from products with a random vector, and each step is checked afterwards:
its terms must have fallen below the rounding of their sum, and none may have been much larger than
that sum, or digits have cancelled. A step that fails is taken again, shorter.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..._base.types import Array
from .._vector_space import Panel
from .estimates import choose_exponent
from .operands import NOT_FINITE, Operands

TERMS_AT_ONCE = 6  # that are kept, and then added to the sums in one pass
MOST_TERMS = 72
MOST_OUTPUTS = 16  # of one step
POWERS = 8
# By the bits of a number: the longest step times the growth of A, and the hump, by which the
# largest term may exceed the sum. The terms of exp(9i) reach 1,068, and those of exp(4i) reach 11.
LONGEST_STEP, HUMP = {32: 4.0, 64: 9.0}, {32: 32.0, 64: 4096.0}


class Taylor:
    """A time stepper for `exp(t A) B`. It treats a block B as one long vector, row by row."""

    def __init__(self, operands: Operands, B: Array, trace: complex | None, outputs: int) -> None:
        """`B` is on the back end, and at most so many `outputs` are asked for."""
        self._operands, self._shape = operands, B.shape
        self._space = space = operands.space(B.size)
        self._A, self._bits = operands.bind("A"), np.finfo(space.dtype).bits
        self._sums = space.panel(min(outputs, MOST_OUTPUTS))
        self._terms = space.panel(TERMS_AT_ONCE)
        self._state = space.panel(1)
        self._squares = space.backend.xp.empty(4 * MOST_TERMS // TERMS_AT_ONCE + 1, space.wide)
        self.reset(B)
        self._examine(trace)

    def reset(self, B: Array) -> None:
        """Goes back to the time 0."""
        space = self._space
        space.backend.assign(self._block(self._state), B)
        # The solution is `state * exp(shift * t) * 2 ** exponent`, and the state's norm is near 1.
        if not math.isfinite((norm := space.normalise(space.vector(self._state))).fraction):
            raise ValueError(NOT_FINITE.format("B"))
        self._exponent, self._is_zero = norm.exponent, norm.fraction == 0
        self.time: complex = 0
        self._longest = math.inf  # what the last step has shown to be safe

    def _block(self, panel: Panel, index: int = 0) -> Array:
        return self._space.vector(panel, index).reshape(self._shape)

    def _multiply(self, x: Array, out: Array, alpha: complex) -> None:
        self._A(x, out, alpha, x, -alpha * self._shift)

    def _examine(self, trace: complex | None) -> None:
        """Finds the scale of A, its shift on that scale, and the growth of its powers."""
        space, terms, A = self._space, self._terms, self._A
        space.backend.assign(noise := space.vector(terms), space.noise())
        choose_exponent(A, self._block(terms), self._block(terms, 1), space)
        self._scale = 2.0**A.exponent
        if trace is None:
            self._shift = self._estimate_mean()
        else:
            self._shift = trace / self._operands.whole_shape[0] / self._scale
        # B may have a large part that grows fast, and which noise alone would show only late.
        space.add(1, noise, 1, space.vector(self._state), noise)
        norms = [space.norm(noise)]
        for power in range(POWERS):
            source, target = self._block(terms, power % 2), self._block(terms, 1 - power % 2)
            self._multiply(source, target, 1 / (norms[-1] or 1))
            norms.append(space.norm(target.reshape(-1)))
        self._growth = math.sqrt(norms[-1] * norms[-2]) * self._scale
        if not math.isfinite(self._growth):
            raise ValueError(f"{NOT_FINITE.format('A')}, or its product overflows")

    def _estimate_mean(self) -> complex:
        """Returns Hutchinson's estimate of the mean eigenvalue, or 0 if that is insignificant."""
        space, pair = self._space, self._terms[:2]
        self._A(self._block(pair), self._block(pair, 1))
        (square, product), (_, image_square) = space.inner_products(pair, pair).tolist()
        mean = product / square
        variance = (abs(image_square / square) - abs(mean) ** 2) / space.dimension
        return mean if abs(mean) ** 2 > 16 * variance else 0

    def advance(self, times: Array) -> Iterator[tuple[float, list[Array]]]:
        """Goes to each time in turn; they lie in order on a line that leads away from this one.

        After each step it gives the share of the way that is done, and the solutions that the step
        has passed, which are valid until the next.
        """
        origin, distances = self.time, abs(times - self.time)
        whole, done = float(distances[-1]), 0.0
        direction = (times[-1] - origin) / whole if whole else 0
        longest = LONGEST_STEP[self._bits] / self._growth if self._growth else math.inf
        while len(distances):
            if not (whole - done) * 2.0**-40 <= (most := min(longest, self._longest)):
                raise ValueError(
                    "exp(t * A) would take too many steps: t * A is huge, or not finite"
                )
            steps = math.ceil((whole - done) / most)
            end = whole if steps <= 1 else done + (whole - done) / steps
            count = min(int(np.searchsorted(distances, end, "right")), len(self._sums))
            if count == len(self._sums) or (count and distances[count - 1] == end):
                end, stops = distances[count - 1], distances[:count]
            else:
                stops = np.append(distances[:count], end)
            if self._step((stops - done) * direction):
                results = [self._finish(i, origin + stops[i] * direction) for i in range(count)]
                done, distances = end, distances[count:]
                self.time = origin + done * direction
                yield done / (whole or 1), results

    def _step(self, offsets: Array) -> bool:
        """Sums the series for these offsets, and moves the state to the last unless that failed."""
        space, h = self._space, offsets[-1]
        sums, terms, length = self._sums[: len(offsets)], self._terms, abs(offsets[-1])
        space.recombine(self._state, np.ones((1, len(sums))), sums)
        self._exponent_of_sums = self._exponent
        if length == 0 or self._is_zero:
            return True
        weights = space.upload_weights(abs(offsets / h) ** np.arange(1, MOST_TERMS + 1)[:, None])
        source, least = self._block(self._state), self._degree(length * self._growth)
        for done in range(0, MOST_TERMS, TERMS_AT_ONCE):
            for i in range(TERMS_AT_ONCE):
                target = self._block(terms, i)
                self._multiply(source, target, h * self._scale / (done + i + 1))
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
        if not hump <= HUMP[self._bits]:
            # The logarithm of the largest term is about in proportion to the step.
            shrink = math.log(HUMP[self._bits] / 2) / math.log(hump) if hump < math.inf else 0.25
            self._longest = length * shrink
            return False
        if hump < HUMP[self._bits] / 8:
            self._longest = max(self._longest, 1.25 * length)
        exponent = math.frexp(total)[1]
        space.sweeps.shift(space.vector(sums, -1), -exponent, space.vector(self._state))
        self._exponent += exponent
        return True

    def _degree(self, reach: float) -> int:
        """Returns the terms that `exp(reach)` needs, so that a small part of B is not cut short."""
        terms = np.cumprod(reach / np.arange(1, MOST_TERMS + 1))
        return int((terms > self._space.eps).sum()) + 1

    def _finish(self, index: int, time: complex) -> Array:
        """Multiplies a sum by `exp(shift * time)` and its power of two, with no early overflow."""
        space, power = self._space, self._shift * (self._scale * time)
        vector, twos = space.vector(self._sums, index), round(power.real / math.log(2))
        factor, exponent = np.exp(power - twos * math.log(2)), twos + self._exponent_of_sums
        near = max(-1000, min(exponent, 1000))
        space.sweeps.step("Scale", len(vector), factor * 2.0**near)(vector, vector)
        if exponent != near:
            space.sweeps.shift(vector, max(-2000, min(exponent - near, 2000)), vector)
        return vector.reshape(self._shape)
