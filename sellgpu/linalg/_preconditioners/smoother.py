"""Polynomial smoothers: a few steps of an iteration on a diagonally scaled matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..._backends import Backend
from ..._base.types import Array
from ..._csr.transposes import conjugate_values
from ..._operators.interface import ONE, Launch
from ..._operators.workspace import Vectors, Workspace, address_of
from ..._steps.sweep import Sweeper

# The a and b of each step: d = a d + b r / diagonal, and x += d.
Steps: TypeAlias = list[tuple[float, float]]
# Takes b and x, which are contiguous, and improves x. With `from_zero`, x is not read.
Smooth: TypeAlias = Callable[[Vectors, Vectors, bool], None]


def chebyshev_steps(least: float, largest: float, degree: int) -> Steps:
    """Saad, Iterative Methods for Sparse Linear Systems (2003), algorithm 12.1."""
    centre, radius = (largest + least) / 2, (largest - least) / 2
    steps, ratio = [(0.0, 1 / centre)], radius / centre
    for _ in range(degree - 1):
        last, ratio = ratio, 1 / (2 * centre / radius - ratio)
        steps.append((ratio * last, 2 * ratio / radius))
    return steps


class Smoother(NamedTuple):
    inverse_diagonal: Array  # in the back end's memory
    steps: Steps

    def conjugated(self, backend: Backend) -> Smoother:
        if self.inverse_diagonal.dtype.kind != "c":
            return self
        with backend.activate():
            inverse = conjugate_values(backend, self.inverse_diagonal)
            backend.synchronize()  # from here on any stream may use it
        return Smoother(inverse, self.steps)

    def prepare(self, workspace: Workspace, product: Launch, r: Vectors) -> Smooth:
        """`product` is that with the matrix, and `r` is room to work in."""
        backend, dtype, count = workspace.backend, workspace.dtype, workspace.count
        # The steps treat a block as one long vector, so each row's factor is repeated.
        factors = self.inverse_diagonal
        if count > 1:
            factors = backend.xp.broadcast_to(factors[:, None], (len(factors), count))
        inverse = workspace.keep(backend.asarray(factors, dtype))
        length = len(factors) * count
        d = workspace.keep(backend.zeros(length, dtype))
        sweeper = Sweeper(backend, workspace, dtype, length, sums=0)
        first = sweeper.bind("SmoothFromZero", 0, *self.steps[0])
        steps = [sweeper.bind("Smooth", 0, *step) for step in self.steps]

        def smooth(b: Vectors, x: Vectors, from_zero: bool) -> None:
            b_at, x_at, r_at = (address_of(vectors) for vectors in (b, x, r))
            if from_zero:
                first(b_at, inverse, d, x_at)
            for step in steps[from_zero:]:
                product(x, b, r, -ONE, ONE)
                step(r_at, inverse, d, x_at, d, x_at)

        return smooth
