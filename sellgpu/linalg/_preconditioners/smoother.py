"""Polynomial smoothers: a few steps of an iteration on the diagonally scaled matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..._base.types import Array
from ..._csr.transposes import conjugate_values
from ..._matrix import csr_of
from ..._operators.algebra import Algebra, flip
from ..._operators.interface import ONE, Launch
from ..._operators.products import linear_map_of
from ..._operators.workspace import Vectors, Workspace, address_of
from ..._steps.sweep import Sweeper
from .._share import Share
from .diagonal import invert_diagonal, row_magnitudes
from .spectrum import largest_eigenvalue

SPREAD = 30  # Chebyshev's polynomial damps eigenvalues down to the largest over this

# From the largest eigenvalue and a degree, the a and b of each step: d = a d + b r / diagonal.
Polynomial: TypeAlias = Callable[[float, int], list[tuple[float, float]]]
# Takes b and x, which are contiguous, and improves x. With `from_zero`, x is not read.
Smooth: TypeAlias = Callable[[Vectors, Vectors, bool], None]


def damped_jacobi_steps(largest: float, degree: int) -> list[tuple[float, float]]:
    return [(0.0, 4 / (3 * largest))] * degree


def chebyshev_steps(largest: float, degree: int) -> list[tuple[float, float]]:
    """Saad, Iterative Methods for Sparse Linear Systems (2003), algorithm 12.1."""
    centre, radius = largest * (1 + 1 / SPREAD) / 2, largest * (1 - 1 / SPREAD) / 2
    steps, ratio = [(0.0, 1 / centre)], radius / centre
    for _ in range(degree - 1):
        last, ratio = ratio, 1 / (2 * centre / radius - ratio)
        steps.append((ratio * last, 2 * ratio / radius))
    return steps


class Smoother(NamedTuple):
    A: Algebra
    inverse_diagonal: Array  # in the back end's memory
    steps: list[tuple[float, float]]

    @classmethod
    def of(cls, share: Share, polynomial: Polynomial, degree: int) -> Smoother:
        with (backend := linear_map_of(share.operator).backend).activate():
            csr = csr_of(share.own)
            row_sums = row_magnitudes(backend, csr, share)
            with share.ranks.all_or_none():
                inverse = invert_diagonal(backend, csr, share.first_row, row_sums)
            del csr
            # This waits for the device, so any stream may then use the inverse.
            largest = largest_eigenvalue(share, inverse, row_sums)
        return cls(share.operator, inverse, polynomial(largest, degree))

    def flipped(self, conjugate: bool) -> Smoother:
        inverse, backend = self.inverse_diagonal, linear_map_of(self.A).backend
        if conjugate and inverse.dtype.kind == "c":
            with backend.activate():
                inverse = conjugate_values(backend, inverse)
                backend.synchronize()  # from here on any stream may use it
        return Smoother(flip(self.A, conjugate), inverse, self.steps)

    def prepare(self, workspace: Workspace, product: Launch, r: Vectors) -> Smooth:
        """`product` is that with `A`, and `r` is room to work in."""
        backend, dtype, count = workspace.backend, workspace.dtype, workspace.count
        # The steps treat a block as one long vector, so each row's factor is repeated.
        factors = self.inverse_diagonal
        if count > 1:
            factors = backend.xp.broadcast_to(factors[:, None], (len(factors), count))
        inverse = workspace.keep(backend.asarray(factors, dtype))
        length = self.A.shape[0] * count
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
