"""Starts a solve from the combination of the last few solutions that has the least residual.

This is the first method of Fischer, "Projection techniques for iterative solution of Ax = b with
successive right-hand sides", 1998. A full basis is cut down to the span of the latest solutions.
"""

from __future__ import annotations

import numpy as np

from .._base.types import Array
from ._attempts import Block
from ._equations import Binding, Equations
from ._equilibration import BY_ROWS, equilibrate
from ._products import version_of
from ._system import System
from ._vector_space import VectorSpace

MOST, KEPT = 10, 7  # vectors in the basis, and after it has been cut down
USEFUL = 0.5  # A start must leave less than this share of b.
# After so many starts in a row that have gained less than a digit, it rests for so many solves.
MISSES, REST = 10, 200


class EarlierSolutions:
    """A basis D of the earlier solutions, and its images `Q = W A D`, where W equilibrates A.

    A new vector is a solution less its start. Its image is then nearly orthogonal to the others, so
    the normal equations of the least-squares problem are well conditioned.
    """

    def __init__(self) -> None:
        self._kind: object = None  # of the vectors
        self._first: Array | None = None  # the only solution, before there is a basis
        self._size = self._misses = 0
        self._solutions: Array = None  # the latest ones, as columns of coordinates in D

    def started(self, block: Block) -> Block:
        """Returns the block with `x0 = D c`, where c minimises `norm(W b - Q c)`."""
        system, self._start = block.system, None
        self._misses = (self._misses + 1) % (MISSES + REST)
        if self._misses > MISSES:
            return block
        if self._misses == MISSES or any(system.ranks.gather(system.vector_kind != self._kind)):
            self._kind, self._first, self._size = system.vector_kind, None, 0
        if self._first is not None:
            self._allocate(system)
        if not self._size:
            return block
        if any(system.ranks.gather(version_of(system.A) is not self._version)):
            self._bind(system)
            for k in range(self._size):
                self._take_image(k)
            self._in_gram = 0

        # One pass gives the new columns of the Gram matrix Q.H Q, and Q.H W b.
        space, m, done, gram = self._space, self._size, self._in_gram, self._gram
        self._weigh(system.b.reshape(-1), space.vector(self._Q, m))
        products = space.inner_products(self._Q[: m + 1], self._Q[done : m + 1])
        if not np.isfinite(products).all():
            self._kind, self._size = None, 0
            return block
        if done < m:
            gram[:m, done:m], self._in_gram = products[:m, :-1], m
            gram[done:m, :m] = products[:m, :-1].conj().T
            self._orthonormalising = _orthonormalising(gram[:m, :m], space.eps)
        weights = self._orthonormalising
        projections = weights.conj().T @ products[:m, -1]
        whole = products[m, -1].real
        left = whole - np.vdot(projections, projections).real  # Both are squares of norms.
        self._misses = 0 if left < whole / 100 else self._misses
        if not left < USEFUL**2 * whole:
            return block
        self._start = weights @ projections
        space.recombine(self._D[:m], self._start[:, None], self._D[m : m + 1])
        return block._replace(system=system.changed(x0=space.vector(self._D, m)))

    def add(self, block: Block) -> None:
        """Takes the block of the latest `started`, once it is solved."""
        solved, (progress,) = block
        if self._misses >= MISSES or (self._start is not None and not progress.iterations):
            return
        if not self._size:
            self._first = solved.backend.copy(solved.x0)
            return
        space, m = self._space, self._size
        new, column = space.vector(self._D, m), np.zeros(MOST + 1, space.wide)
        if self._start is None:
            solved.backend.assign(new, solved.x0)
        else:
            space.add(1, solved.x0, -1, new, new)
            column[:m] = self._start
        column[m] = 1
        self._take_image(m)
        self._solutions = np.column_stack([self._solutions, column])[:, -KEPT:]
        self._size += 1
        if m == MOST:
            self._cut_down()

    def _cut_down(self) -> None:
        """Makes the older vectors an orthonormal basis of their part in the latest solutions."""
        space, weights = self._space, self._orthonormalising
        # Unlike a Gram matrix, Householder's QR keeps the small differences between solutions.
        basis, triangle = np.linalg.qr(weights.conj().T @ self._gram @ self._solutions[:MOST])
        size = basis.shape[1]
        change = np.zeros((MOST + 1, size + 1), space.wide)
        change[:MOST, :size], change[MOST, size] = weights @ basis, 1
        for panel in (self._D, self._Q):
            space.recombine(panel, change, panel[: size + 1])
        solutions = np.zeros_like(self._solutions)
        solutions[:size], solutions[size] = triangle, self._solutions[MOST]
        self._solutions, self._size, self._in_gram = solutions, size + 1, 0

    def _allocate(self, system: System) -> None:
        self._space = space = VectorSpace(system.backend, system.ranks, system.dtype, len(system.b))
        self._D, self._Q = space.panel(MOST + 1), space.panel(MOST + 1)
        self._gram = np.zeros((MOST, MOST), space.wide)  # of which `_in_gram` columns are current
        self._solutions = np.eye(MOST + 1, 1, dtype=space.wide)
        system.backend.assign(space.vector(self._D), self._first)
        self._first, self._size, self._in_gram = None, 1, 0
        self._bind(system)
        self._take_image(0)

    def _bind(self, system: System) -> None:
        """Binds A and W for the current values, and for vectors in the user's order."""
        system, self._version = system.changed(M=None, x0=None), version_of(system.A)
        equations = Equations.placed(system, Binding(system, in_order=False))
        self._A, weightings = equations.A, equilibrate(equations).weightings
        self._row_weights = weightings[BY_ROWS].weights if len(weightings) > 1 else None

    def _weigh(self, x: Array, out: Array) -> None:
        if self._row_weights is not None:
            self._space.sweeps.bind_weights(self._row_weights)(x, out)
        elif x is not out:
            self._space.backend.assign(out, x)

    def _take_image(self, k: int) -> None:
        self._A(self._space.vector(self._D, k), image := self._space.vector(self._Q, k))
        self._weigh(image, image)


def _orthonormalising(gram: Array, eps: float) -> Array:
    """Returns weights that combine vectors into orthonormal ones, less what depends on others."""
    squares = gram.diagonal().real
    scales = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    values, vectors = np.linalg.eigh(scales[:, None] * gram * scales)
    is_kept = values > np.sqrt(eps)
    return scales[:, None] * vectors[:, is_kept] / np.sqrt(values[is_kept])
