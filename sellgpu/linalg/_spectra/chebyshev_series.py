"""A step of `exp(h A) B` by a Chebyshev series (Tal-Ezer and Kosloff, 1984).

If the eigenvalues of X lie in [-1, 1], then `exp(z X) = I_0(z) + 2 sum I_k(z) T_k(X)`, with the
modified Bessel functions I. A wave takes about `|z|` terms, and diffusion `10 sqrt(z)`.

The series converges for any X, so an estimate of the spectrum can only cost time. Its rounding
errors are relative to the fastest growth that the estimate allows, and a result may be far smaller.
So each column is checked afterwards, and a step that has lost too many digits is taken again.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.indexing import ceil_div
from ..._base.types import Array, DType
from .generator import Generator, Segment
from .series import TERMS_AT_ONCE, SeriesVectors, StepResult, column_norms

MOST_TERMS = 10_000  # roughly, in one step
# The factor by which the terms may exceed their sum, in 32 and 64 bits. Steps aim at its root.
LOSS = {32: 32.0, 64: 256.0}


class Chebyshev:
    """The series for an A whose eigenvalues lie on a segment."""

    def __init__(self, A: Generator, vectors: SeriesVectors) -> None:
        self._A, self._vectors, space = A, vectors, vectors.space
        self._most_loss = LOSS[np.finfo(space.dtype).bits]
        self._segment: Segment | None = None
        self._analysed_step = 0.0  # the longest for which the segment is accurate enough
        self.safe_step = math.inf  # the longest that is expected to pass; 0 if A has no segment

    def longest_step(self, wanted: complex) -> float:
        """Returns the longest step in that direction. It analyses A as far as `wanted` needs."""
        longest = min(self.safe_step, (MOST_TERMS / 10) ** 2 / self._A.growth)
        if (length := min(abs(wanted), longest)) > self._analysed_step:
            self._segment, self._analysed_step = self._A.segment(length), length
        if self._segment is None:
            self.safe_step = 0
            return 0
        frequency = (
            abs((wanted / abs(wanted) * self._segment.direction).imag) * self._segment.radius
        )
        return min(longest, MOST_TERMS / frequency) if frequency else longest

    def step(self, offsets: Array) -> StepResult | None:
        """Sums the series for each offset, or returns None if the step was too long."""
        assert self._segment is not None
        vectors, space = self._vectors, self._vectors.space
        alpha, beta, direction, excess = _map_to_unit(self._segment, offsets[-1], space.dtype)
        # h A = h beta / alpha + z X. SciPy's `ive` divides by exp(z.real).
        z = 2 * direction / alpha * offsets
        logarithms = offsets / alpha * (beta + 2 * direction) - 1j * z.imag
        coefficients, tail = _coefficients(z, excess, space.eps)
        # The terms are P_k = direction ** k * T_k(X) @ B, which are real if A and B are.
        powers = np.cumprod(np.r_[1, np.full(len(coefficients) - 1, direction.conjugate())])
        weights, square = coefficients * powers[:, None], direction**2
        if space.dtype.kind == "f":
            weights, logarithms, beta, square = (
                x.real for x in (weights, logarithms, beta, square)
            )
        self._sum(weights, alpha, beta, square)

        first, last, total = (
            np.array([*map(float, column_norms(vectors.block(panel, -1), space))])
            for panel in (vectors.state, vectors.terms, vectors.sums[: len(offsets)])
        )
        # No term is larger than if the terms had grown evenly from the first to the last.
        sizes, counts = abs(coefficients[:, -1]), first > 0
        with np.errstate(all="ignore"):
            growth = np.max(last[counts] / first[counts], initial=1)
            hump = np.max(sizes * growth ** np.linspace(0, 1, len(sizes))) / sizes.max()
            loss = max(hump, growth * tail / space.eps) * np.max(first[counts] / total[counts])
        # The logarithm of the loss grows at most in proportion to the step, and less later on.
        factor = math.log(self._most_loss) / 2 / math.log(max(loss, 1.01))
        if not (loss <= self._most_loss and np.isfinite(total).all()):
            self.safe_step = abs(offsets[-1]) * (factor if 0 < factor < 0.25 else 0.25)
            return None
        if self.safe_step < math.inf:
            self.safe_step = max(self.safe_step, abs(offsets[-1]) * factor)
        return StepResult(logarithms, math.hypot(*total))

    def _sum(self, weights: Array, alpha: float, beta: complex, square: complex) -> None:
        """Queues the recurrence, and adds up its terms with a column of weights for each sum."""
        vectors, space, product = self._vectors, self._vectors.space, self._A.product
        blocks = [vectors.block(vectors.terms, i) for i in range(TERMS_AT_ONCE)]
        flat = [space.vector(vectors.terms, i) for i in range(TERMS_AT_ONCE)]
        sums, on_device = vectors.sums[: weights.shape[1]], space.upload_weights(weights)
        subtract = space.sweeps.step("LinearSum", space.length, 1, -beta)
        # P_0 = B, and P_1 = (alpha A - beta) P_0 / 2
        space.backend.assign(flat[0], space.vector(vectors.state))
        product(blocks[0], blocks[1], alpha / 2, blocks[0], -beta / 2)
        for k in range(2, len(weights)):
            # P_k = (alpha A - beta) P_k-1 - square P_k-2
            i = k % TERMS_AT_ONCE
            product(blocks[i - 1], blocks[i], alpha, blocks[i - 2], -square)
            subtract(flat[i], flat[i - 1], flat[i])
            if i == TERMS_AT_ONCE - 1:
                space.recombine_by(vectors.terms, on_device[k - i :], sums, adds=k > i)


def _map_to_unit(
    segment: Segment, h: complex, dtype: DType
) -> tuple[float, complex, complex, float]:
    """Returns alpha, beta and a direction with `alpha A - beta = 2 direction X`, and an excess.

    The end that grows fastest goes to 1, and eigenvalues may lie beyond 1 by the excess. A margin
    at that end would cost digits, so it is kept only for the imaginary part of the step: in pure
    diffusion the terms beyond 1 are all positive, and do not cancel.
    """
    centre, direction, radius, margin = segment
    direction *= math.copysign(1, (h * direction).real)
    upper = margin * abs((h / abs(h) * direction).imag)
    centre, radius = centre + direction * (upper - margin) / 2, radius + (upper + margin) / 2
    # With both rounded as the kernels round them, the coefficients are those of the true X.
    alpha = float(np.finfo(dtype).dtype.type(2 / radius))
    beta = alpha * centre
    beta = complex(dtype.type(beta if dtype.kind == "c" else beta.real))
    return alpha, beta, direction, (margin - upper) / radius


def _coefficients(z: Array, excess: float, eps: float) -> tuple[Array, float]:
    """Returns a column of coefficients for each z, and the sum of those that the last leaves out.

    They are enough for an eigenvalue of `1 + excess`, at which T_k grows like `exp(k * rate)`.
    """
    from scipy.special import ive  # which is slow to import

    rate, size = math.acosh(1 + excess), abs(z[-1])
    orders = np.arange(int(abs(z[-1].imag) + 2 * rate * size + 12 * math.sqrt(size)) + 40)
    sizes = 2 * abs(ive(orders, z[-1]))
    with np.errstate(divide="ignore"):
        tails = np.logaddexp.accumulate((np.log(sizes) + rate * orders)[::-1])
    count = ceil_div(int((tails > math.log(eps / 4)).sum()), TERMS_AT_ONCE) * TERMS_AT_ONCE
    coefficients = 2 * ive(np.arange(count)[:, None], z)
    coefficients[0] /= 2
    return coefficients, float(sizes[count:].sum() or sizes[-1])
