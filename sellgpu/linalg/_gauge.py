"""The products and norms with which an iterate is checked, bound once and read after one wait."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._backends.mirror import Mapped
from .._base.types import Array
from .._primitives import LIGHT
from .._steps.sweep import SUM_BYTES, Stage
from ._equations import Equations
from ._sweeps import norm_of_classes
from ._tolerance import Weighting

VECTORS, CLASSES = 4, 3  # of the step `FourNorms`


class Reading(NamedTuple):
    """The norms of one column's vectors, under each weighting. For lsmr, `tested` applies first."""

    b: Sequence[float]
    residual: Sequence[float]
    rounding: Sequence[float]  # of `rounding_error_of(x)`
    x: Sequence[float]


class Gauge:
    """Measures iterates of any equations that have the same binding and the same weightings."""

    def __init__(self, equations: Equations, weightings: Sequence[Weighting]) -> None:
        backend, dtype, k = equations.backend, equations.system.dtype, equations.columns
        self.weightings = weightings
        self._change = equations.empty()
        self.residual, self._image = (equations.empty(len(equations.b)) for _ in range(2))
        self._times_noise = backend.bind_arrays(
            "times_noise", (dtype,), equations.size, equations.ranks.rank << 40, grain=LIGHT
        )
        each = k * VECTORS * CLASSES
        self._sums = Mapped(backend, len(weightings) * each, np.dtype(np.float64))
        sweeper = equations.sweeps.sweeper(equations.size, sums=VECTORS * CLASSES * 8 // SUM_BYTES)
        self._sum_squares = [
            sweeper.bind(
                "FourNorms", None if weights is None else backend.address(weights), k,
                stage=Stage.LEAVE_SUMS, exchanged=self._sums.address + 8 * i * each,
            )
            for i, (weights, *_) in enumerate(weightings)
        ]  # fmt: skip

    def read(self, equations: Equations, x: Array | None, is_zero: bool = False) -> list[Reading]:
        """Returns each column's norms, and leaves `residual`. With no x, only those of b count."""
        vectors = [tested(equations, equations.b)] * VECTORS
        if x is not None:
            equations.A(x, self.residual, -1, equations.b)
            error = x if is_zero else tested(equations, self.rounding_error_of(equations, x))
            vectors[1:] = tested(equations, self.residual), error, x
        for sum_squares in self._sum_squares:
            sum_squares(*map(equations.backend.address, vectors))
        self._sums.mark_written()
        equations.ranks.add_up(self._sums.wait())
        sums = self._sums.host.tolist()
        norms = list(map(norm_of_classes, sums[::CLASSES], sums[1::CLASSES], sums[2::CLASSES]))
        step = VECTORS * equations.columns
        return [
            Reading(
                norms[i::step], norms[i + 1 :: step], norms[i + 2 :: step], norms[i + 3 :: step]
            )
            for i in range(0, step, VECTORS)
        ]

    def rounding_error_of(self, equations: Equations, x: Array) -> Array:
        """Returns `A @ dx` for a random change dx in the last digits of x, until the next call."""
        self._times_noise(x, self._change)
        equations.A(self._change, self._image, equations.epsilon)
        return self._image


def tested(equations: Equations, r: Array) -> Array:
    """Returns the residual itself, or for lsmr that of the normal equations."""
    if equations.adjoint:
        equations.adjoint(r, r := equations.empty())
    return r
