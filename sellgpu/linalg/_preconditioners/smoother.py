"""Polynomial smoothers: a few steps of Richardson's iteration on a diagonally scaled matrix."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._backends.protocol import BoundKernel
from ..._base.types import Array
from ..._csr.transposes import conjugate_values
from ..._operators.interface import ONE, ZERO, LinearMap
from ..._operators.workspace import Workspace
from .jagged import JaggedMap, ProductWithStep


@lru_cache
def chebyshev_weights(least: float, largest: float, degree: int) -> tuple[float, ...]:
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
    return tuple(weights)


class Smoother(NamedTuple):
    """A polynomial smoother. Each step adds `weight * inverse_diagonal * (b - A @ x)` to x."""

    inverse_diagonal: Array  # in the back end's memory
    weights: tuple[float, ...]

    def conjugated(self, backend: Backend) -> Smoother:
        if self.inverse_diagonal.dtype.kind != "c":
            return self
        with backend.activate():
            inverse = conjugate_values(backend, self.inverse_diagonal)
            backend.synchronize()  # from here on any stream may use it
        return Smoother(inverse, self.weights)

    def factors(self, workspace: Workspace) -> int:
        """Returns the address of its diagonal, with an element for each of a contiguous block's."""
        backend, factors = workspace.backend, self.inverse_diagonal
        if workspace.count > 1:
            factors = backend.xp.broadcast_to(factors[:, None], (len(factors), workspace.count))
        return workspace.keep(backend.asarray(factors, workspace.dtype))

    def relaxed(self, A: LinearMap, x: Array) -> Array:
        """Returns what its steps on A x = 0 leave of x, which is overwritten."""
        backend, workspace = A.backend, Workspace(A.backend, x.dtype)
        product, diagonal = prepare_with_step(A, workspace, False), self.factors(workspace)
        other = backend.xp.empty(len(x), x.dtype)
        for weight in self.weights:
            old, new = backend.address(x), backend.address(other)
            product(old, None, None, -ONE, ZERO, diagonal, complex(weight), old, new)
            x, other = other, x
        return x


def prepare_step(workspace: Workspace, rows: int) -> BoundKernel:
    """Binds a function of diagonal, r, start, stepped, weight and 1, as in `ProductWithStep`."""
    return workspace.backend.bind_arrays(
        "multiply_by_diagonal", (workspace.dtype,), rows * workspace.count, grain=primitives.LIGHT
    )


def prepare_with_step(
    A: LinearMap, workspace: Workspace, is_written: bool = True
) -> ProductWithStep:
    """As `JaggedMap.prepare_with_step`, for any map. Others take the step in a pass of its own."""
    if isinstance(A, JaggedMap):
        return A.prepare_with_step(workspace, is_written)
    product, step = A.prepare(workspace), prepare_step(workspace, A.shape[0])

    def launch(
        x: int,
        y: int | None,
        out: int | None,
        alpha: complex,
        beta: complex,
        diagonal: int | None,
        weight: complex,
        start: int | None,
        stepped: Any,
    ) -> None:
        r = stepped if out is None else out
        block = workspace.vectors_at
        product(block(x), None if y is None else block(y), block(r), alpha, beta)
        if stepped is not None:
            step(diagonal, r, start, stepped, weight, ONE)

    return launch
