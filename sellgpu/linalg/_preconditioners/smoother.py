"""Polynomial smoothers: a few steps of Richardson's iteration on a diagonally scaled matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._base.types import Array
from ..._csr.transposes import conjugate_values
from ..._operators.interface import ONE, ZERO, Launch
from ..._operators.workspace import Vectors, Workspace, address_of

# Takes b and x, which are contiguous, and improves x. With `from_zero`, x is not read.
Smooth: TypeAlias = Callable[[Vectors, Vectors, bool], None]


def chebyshev_weights(least: float, largest: float, degree: int) -> list[float]:
    """Returns the reciprocals of the roots of Chebyshev's polynomial for that range.

    One step for each spares the vector that the three-term recurrence carries. Leja's order keeps
    the iterates on the way small (Reichel, *Linear Algebra Appl.* 154, 1991).
    """
    angles = np.pi * (np.arange(degree) + 0.5) / degree
    roots = (largest + least) / 2 + (largest - least) / 2 * np.cos(angles)
    weights, distances = [], np.zeros(degree)
    for _ in range(degree):
        weights.append(1 / float(root := roots[distances.argmax()]))
        with np.errstate(divide="ignore"):
            distances += np.log(abs(roots - root))
    return weights


class Smoother(NamedTuple):
    """A polynomial smoother. Each step adds `weight * inverse_diagonal * (b - A @ x)` to x."""

    inverse_diagonal: Array  # in the back end's memory
    weights: list[float]

    def conjugated(self, backend: Backend) -> Smoother:
        if self.inverse_diagonal.dtype.kind != "c":
            return self
        with backend.activate():
            inverse = conjugate_values(backend, self.inverse_diagonal)
            backend.synchronize()  # from here on any stream may use it
        return Smoother(inverse, self.weights)

    def prepare(self, workspace: Workspace, product: Launch, r: Vectors) -> Smooth:
        """`product` multiplies by the matrix, and `r` is scratch for the residual."""
        backend, dtype, count = workspace.backend, workspace.dtype, workspace.count
        # The steps treat a block as one long vector, so each row's factor is repeated.
        factors = self.inverse_diagonal
        if count > 1:
            factors = backend.xp.broadcast_to(factors[:, None], (len(factors), count))
        inverse = workspace.keep(backend.asarray(factors, dtype))
        step = backend.bind_arrays(
            "multiply_by_diagonal", (dtype,), len(factors) * count, inverse, grain=primitives.LIGHT
        )
        weights = list(map(complex, self.weights))

        def smooth(b: Vectors, x: Vectors, from_zero: bool) -> None:
            b_at, x_at, r_at = (address_of(vectors) for vectors in (b, x, r))
            if from_zero:
                step(b_at, None, x_at, weights[0], ZERO)
            for weight in weights[from_zero:]:
                product(x, b, r, -ONE, ONE)
                step(r_at, x_at, x_at, weight, ONE)

        return smooth
