"""Steps through time for `exp(t A) B`, each by the series that suits its length."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..._base.types import Array
from .._vector_space import VectorSpace
from .chebyshev_series import Chebyshev
from .generator import Generator
from .operands import NOT_FINITE
from .series import TERMS_AT_ONCE, SeriesVectors, StepResult
from .taylor import Taylor

MOST_OUTPUTS = 16  # of one step
MOST_STEPS = 2.0**40  # of a Taylor series
# Each Taylor step lengthens the Chebyshev step to try by this factor, since the modes that made
# the last one fail may have decayed.
CHEBYSHEV_GROWTH = 1.1


class Propagator:
    """The solution at one `time`, as `state * factor * 2 ** exponent`, so that none overflows."""

    def __init__(self, A: Generator, space: VectorSpace, B: Array, outputs: int) -> None:
        """`B` is on the back end, and at most so many `outputs` are asked for."""
        panels = map(space.panel, (1, TERMS_AT_ONCE, min(outputs, MOST_OUTPUTS)))
        self._vectors = vectors = SeriesVectors(space, B.shape, *panels)
        self._scale, self._taylor, self._chebyshev = (
            A.scale,
            Taylor(A, vectors),
            Chebyshev(A, vectors),
        )
        space.backend.assign(vectors.block(vectors.state), B)
        if not math.isfinite((norm := space.normalise(space.vector(vectors.state))).fraction):
            raise ValueError(NOT_FINITE.format("B"))
        self._exponent, self._is_zero = norm.exponent, norm.fraction == 0
        self._factor: complex = 1
        self.time: complex = 0

    def advance(self, times: Array) -> Iterator[tuple[float, list[Array]]]:
        """Goes to each time in turn; they lie in order on a ray from `time` in the complex plane.

        After each step it gives the fraction of the way that is done, and the solutions that the
        step has passed, which are valid until the next.
        """
        origin, distances = self.time, abs(times - self.time)
        whole, done, most_outputs = float(distances[-1]), 0.0, len(self._vectors.sums)
        direction = (times[-1] - origin) / whole if whole else 0
        time_scale, scaled_direction = abs(self._scale), direction * self._scale
        while len(distances):
            if not (whole - done) * time_scale / MOST_STEPS <= self._taylor.longest_step:
                raise ValueError(
                    "exp(t * A) would take too many steps: t * A is huge, or not finite"
                )
            series, longest = self._choose_series(
                (distances[:most_outputs][-1] - done) * scaled_direction
            )
            steps = math.ceil((whole - done) * time_scale / longest)
            end = whole if steps <= 1 else done + (whole - done) / steps
            count = min(int(np.searchsorted(distances, end, "right")), most_outputs)
            if count == most_outputs or (count and distances[count - 1] == end):
                end, stops = distances[count - 1], distances[:count]
            else:
                stops = np.append(distances[:count], end)
            offsets = (stops - done) * scaled_direction
            is_trivial = offsets[-1] == 0 or self._is_zero
            if summed := self._copy_state(len(stops)) if is_trivial else series.step(offsets):
                results = self._accept(summed, count)
                done, distances = end, distances[count:]
                self.time = origin + done * direction
                yield done / (whole or 1), results

    def _choose_series(self, wanted: complex) -> tuple[Taylor | Chebyshev, float]:
        """Returns a series and its longest step. Taylor's has the cheaper terms, but needs more."""
        taylor, chebyshev = self._taylor, self._chebyshev
        is_long = min(abs(wanted), chebyshev.safe_step) > taylor.usual_step
        if is_long and (longest := chebyshev.longest_step(wanted)) > taylor.usual_step:
            return chebyshev, longest
        chebyshev.safe_step *= CHEBYSHEV_GROWTH
        return taylor, taylor.longest_step

    def _copy_state(self, count: int) -> StepResult:
        vectors = self._vectors
        vectors.space.recombine(vectors.state, np.ones((1, count)), vectors.sums[:count])
        return StepResult(np.zeros(count), 0.5)

    def _accept(self, summed: StepResult, count: int) -> list[Array]:
        """Moves the state to the last sum, and returns the first sums with all their factors."""
        vectors, space = self._vectors, self._vectors.space
        last, shift = len(summed.logarithms) - 1, math.frexp(summed.norm)[1]
        space.sweeps.shift(space.vector(vectors.sums, last), -shift, space.vector(vectors.state))
        for i, logarithm in enumerate(summed.logarithms):
            exponent = round(logarithm.real / math.log(2) + math.log2(abs(self._factor)))
            factor = self._factor * np.exp(logarithm - exponent * math.log(2))
            if i < count:
                self._scale_by(space.vector(vectors.sums, i), factor, self._exponent + exponent)
        self._factor, self._exponent = factor, self._exponent + exponent + shift
        return [vectors.block(vectors.sums, i) for i in range(count)]

    def _scale_by(self, vector: Array, factor: complex, exponent: int) -> None:
        """Multiplies by `factor * 2 ** exponent`, with no early overflow."""
        sweeps, near = self._vectors.space.sweeps, max(-1000, min(exponent, 1000))
        sweeps.step("Scale", len(vector), factor * 2.0**near)(vector, vector)
        if exponent != near:
            sweeps.shift(vector, max(-2000, min(exponent - near, 2000)), vector)
