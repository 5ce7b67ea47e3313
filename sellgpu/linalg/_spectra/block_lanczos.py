"""Block Lanczos with thick restarts, for the largest eigenvalues of a semidefinite operator G.

The decomposition is `G V[:, :size] = V T`, where V has one more block than `size`. The steps are
those of Golub and Underwood ("The block Lanczos method for computing eigenvalues", 1977), with
reorthogonalisation. The device does all of a step, so the host waits only to test convergence.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ..._base.blas import few_threads
from ..._base.indexing import ceil_div
from ..._base.types import Array
from .._vector_space import BLOCK, READ_PAST_WEIGHTS, Panel, VectorSpace

# A smaller pivot in the second orthogonalisation shows that the first left only rounding errors.
LEAST_PIVOT = 0.25
LEAST_STEPS = 2  # between two tests of convergence
ACCELERATION = 1.6  # the factor by which the rate of convergence usually rises between two tests


def basis_size(k: int) -> int:
    """Returns the most vectors that T has columns for."""
    return BLOCK * (ceil_div(3 * k, BLOCK) + 12)


class BlockLanczos:
    """The basis V, the projection T of the operator, and the iteration on them."""

    def __init__(self, space: VectorSpace, G: Callable[[Array, Array], None], k: int) -> None:
        """`G` takes two blocks of columns, and queues the product of the first into the second."""
        self._space, self._G, self._k, self._room = space, G, k, basis_size(k)
        rows, xp = self._room + BLOCK, space.backend.xp
        self.V = space.panel(rows)
        self._T = np.zeros((rows, self._room), space.wide)  # only its lower triangle is read
        self._products = xp.empty(rows * BLOCK, space.wide)
        self._weights = xp.zeros(rows * BLOCK + READ_PAST_WEIGHTS, space.dtype)
        # For each step, and each of its two orthogonalisations: the last block of C, and R.
        self._factors = xp.empty((rows // BLOCK, 2, 2, BLOCK, BLOCK), space.wide)
        self._size = self._kept = self.steps = 0

    def run(
        self, start: Array | None, seeds: Iterator[int], tol: float, restarts: float, bar: Any
    ) -> Array | None:
        """Returns the weights of the `k` Ritz vectors in V, once their residuals seem below `tol`.

        It returns None if the restarts run out, or if the Krylov space does, or if the values are
        too far apart for the precision.
        """
        k, room, eps = self._k, self._room, self._space.eps
        self._begin(start, seeds)
        steps, last_excess, spread = (room - k) // BLOCK * 2 // 3, -math.log(tol), math.inf
        while self._extend(steps, alternates=spread < eps**-0.25):
            # T y = t y gives the pair (t, V y), whose residual norm is |T[size:] @ y|.
            size = self._size
            with few_threads(size):
                values, Y = (x[..., ::-1] for x in np.linalg.eigh(self._T[:size, :size]))
                coupling = self._T[size : size + BLOCK, :size] @ Y
            if not values[k - 1] > eps**0.5 * values[0]:
                return None
            spread = values[0] / values[k - 1]
            residuals = np.linalg.norm(coupling[:, :k], axis=0) / values[:k]
            if bar is not None:
                state = f"{(residuals <= tol).sum()}/{k} converged, residual {residuals.max():.1e}"
                bar.set_postfix_str(state, refresh=False)
                bar.update(2 * BLOCK * self.steps - bar.n)
            if residuals.max() <= tol:
                return Y[:, :k]
            # The next test comes when the latest rate, with its usual rise, reaches the tolerance.
            excess = math.log(residuals.max() / tol)
            rate = ACCELERATION * (last_excess - excess) / steps
            steps, last_excess = math.ceil(excess / rate) if rate > 0 else room, excess
            if size + LEAST_STEPS * BLOCK > room:
                if (restarts := restarts - 1) <= 0:
                    return None
                kept = k + (room - k) // 3
                self._restart(values[:kept], Y[:, :kept], coupling[:, :kept])
            steps = min(max(steps, LEAST_STEPS), (room - self._size) // BLOCK)
        return None

    def _begin(self, start: Array | None, seeds: Iterator[int]) -> None:
        """Makes a random block. The start is only added to it, and so hides no eigenvector."""
        space = self._space
        for i in range(BLOCK):
            space.fill_with_noise(space.vector(self.V, i), next(seeds))
        if start is not None:
            first = space.vector(self.V)
            space.add(1, start, space.dimension**-0.5, first, first)
        for _ in range(2):
            self._orthonormalise(self.V[:BLOCK], self._factors[0, 0])

    def _orthonormalise(self, vectors: Panel, factors: Array) -> None:
        self._space.block_gram_schmidt(vectors, self._products, self._weights, factors)

    def _extend(self, steps: int, alternates: bool) -> bool:
        """Takes steps, and then waits for their part of T. Returns False if one has broken down.

        If it `alternates`, only every other block is orthogonalised against all of V. The blocks
        in between lose orthogonality of about eps times the spread of the wanted values, which
        does not multiply from step to step. They lose it along converged Ritz vectors (Paige,
        1971), so a Rayleigh-Ritz step on the result removes the error.
        """
        space, V = self._space, self.V
        starts = range(self._size, self._size + steps * BLOCK, BLOCK)
        for step, at in enumerate(starts):
            new, end = at + BLOCK, at + 2 * BLOCK
            # W = G V_j has large parts only along the last two blocks, or all that a restart kept.
            self._G(space.columns(V[at:new]), space.columns(V[new:end]))
            first = 0 if at == self._kept else at - BLOCK
            self._orthonormalise(V[first:end], self._factors[step, 0])
            is_local = alternates and (self.steps + step) % 2
            self._orthonormalise(V[first if is_local else 0 : end], self._factors[step, 1])
        self._size, self.steps = starts.stop, self.steps + steps
        factors = space.backend.to_host(self._factors[:steps])
        pivots = factors[:, 1, 1].diagonal(axis1=1, axis2=2).real
        if not (np.isfinite(factors).all() and pivots.min() > LEAST_PIVOT):
            return False
        # W = V C1 + (V C2 + V_j+1 R2) R1
        for at, ((C1, R1), (C2, R2)) in zip(starts, factors, strict=True):
            self._T[at : at + 2 * BLOCK, at : at + BLOCK] = np.vstack([C1 + C2 @ R1, R2 @ R1])
        return True

    def _restart(self, values: Array, Y: Array, coupling: Array) -> None:
        """Keeps these Ritz pairs and the last block (Wu and Simon, 2000)."""
        weights = block_diag(Y, np.eye(BLOCK))
        self._space.recombine(self.V[: len(weights)], weights, self.V[: weights.shape[1]])
        self._size = self._kept = kept = len(values)
        self._T[:] = 0
        self._T[: kept + BLOCK, :kept] = np.vstack([np.diag(values), coupling])
