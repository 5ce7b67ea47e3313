"""A Krylov decomposition `OP V[:, :-1] = V H`, by Lanczos, Arnoldi or Golub and Kahan.

Golub and Kahan's process is that of Lanczos for `[[0, A.H], [A, 0]]`, whose vectors have only their
upper and their lower part in turn. So it has two bases, where Lanczos has one. Column t of V is
vector `t // len(bases)` of basis `t % len(bases)`.

The steps come in blocks. Within a block, a vector is orthogonalised only by the short recurrence,
and the host does not wait. Then one pass over the basis computes the Gram matrix, whose Cholesky
factor R reorthogonalises the block: V becomes `V inv(R)`, and H becomes `R H inv(R)`. The
decomposition holds whether or not V is orthogonal (Stewart, "A Krylov-Schur algorithm for large
eigenproblems", 2001), so this is as accurate as full reorthogonalisation if R is well conditioned.
The steps for which it is not are dropped, and blocks become shorter.

Arnoldi's process is the same, except that R has more to correct, and H is full above its diagonal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, get_lapack_funcs

from ..._base.types import Array
from .._products import BoundOperator
from .._vector_space import Panel, VectorSpace, inverse_factor
from .operands import BAD_PRODUCT, NOT_DEFINITE
from .row_sizes import RowSizes
from .starts import add_noise

LEAST_PIVOT = 0.95  # the sine of a vector's angle to those before it, below which it is not taken
LEAST_ARNOLDI_PIVOT = 0.25  # the same within Arnoldi's blocks; at 0.05, errors in H pile up
LEAST_SQUARE = 1e-16  # A vector should have a norm near 1; far below that it may have underflowed.
LONGEST_BLOCK = 64  # steps
GROWTH = 16  # of a vector's 2-norm over those before it, at which the basis is purified
PROJECTIONS = 3  # If so many leave no new direction, there is none.


class Basis(NamedTuple):
    """The Lanczos vectors, or the left or the right ones of the Golub-Kahan process."""

    space: VectorSpace
    vectors: Panel
    images: Panel  # their products with the inner product's matrix; with none, `vectors` itself
    # Takes one of its vectors, that one's image and `out`, and queues out = OP @ vector.
    apply: Callable[[Array, Array, Array], None]
    # Returns a vector and its image. The views are cached, since CuPy is slow to make them.
    at: Callable[[int], tuple[Array, Array]]

    @classmethod
    def of(
        cls, space: VectorSpace, room: int, apply: Callable[..., None], has_images: bool = False
    ) -> Basis:
        vectors = space.panel(room)
        images = space.panel(room) if has_images else vectors
        at = cache(lambda index: (space.vector(vectors, index), space.vector(images, index)))
        return cls(space, vectors, images, apply, at)

    def recombine(self, weights: Array, first: int = 0) -> None:
        """Replaces the vectors from `first` on by combinations of those from the start."""
        p, q = weights.shape
        self.space.recombine(self.vectors[:p], weights, self.vectors[first : first + q])
        if self.images is not self.vectors:
            self.space.recombine(self.images[:p], weights, self.images[first : first + q])

    def orthonormalise(self, count: int) -> None:
        """Corrects the first vectors, which must be nearly orthonormal."""
        gram = self.space.inner_products(self.vectors[:count], self.images[:count], upper=True)
        self.recombine(inverse_factor(gram))


class Decomposition:
    """V and H, with `size` orthonormal columns in V. If it `is_exhausted`, the last one is zero."""

    def __init__(
        self,
        bases: Sequence[Basis],
        seeds: Iterator[int],
        inner: BoundOperator | None = None,
        inverts: bool = False,
        perturb_product: Callable[[Array], None] | None = None,
        rows: RowSizes | None = None,
        is_hermitian: bool = True,
    ) -> None:
        """If OP `inverts`, a step costs too much to drop, and a start must be in the range of OP.

        `inner` is the matrix of the inner product, and `rows` are its row sizes. `perturb_product`
        may change the first product after each restart, by as much as a rounding error.
        """
        self._perturb_product, self._rows, self._is_hermitian = perturb_product, rows, is_hermitian
        self._usual_length = 0.0  # the 2-norm of a vector that has no part in the null space of M
        self._purified_at = 0
        self.bases, self._seeds, self._inner, self.inverts = bases, seeds, inner, inverts
        self.space = space = bases[0].space
        room, xp = len(bases[0].vectors), space.backend.xp
        most = sum(len(basis.vectors) for basis in bases)
        self._H = np.zeros((most, most), space.wide)
        self._potrf, self._trtri = get_lapack_funcs(("potrf", "trtri"), (self._H,))
        self._block = self._longest_block = LONGEST_BLOCK
        self._products = xp.empty(max(room, 3 * 3), space.wide)
        self._weights = xp.zeros((LONGEST_BLOCK, room), space.dtype)  # of each step of a block
        # The last block's `inv(R)`. It is applied late, so that a restart can do so in its pass.
        self._pending: Array | None = None
        self.size = self.steps = 0
        self.is_exhausted = self._follows_restart = False

    @property
    def H(self) -> Array:
        return self._H[: self.size, : self.size - 1]

    @property
    def _truncates(self) -> bool:
        """Whether a step leaves out projections that are not 0 even in exact arithmetic."""
        return not self._is_hermitian and self._longest_block > 1

    def begin(self, locked: Array, start: Array | None = None, is_careful: bool = False) -> None:
        """Keeps the first vectors, for which H is `locked`, and goes on from `start` or from noise.

        Errors in that H enter the new columns, as far as a block loses its orthogonality to those
        vectors. If it `is_careful`, blocks have a single step, which prevents that.
        """
        self._longest_block = 1 if is_careful or self.inverts else LONGEST_BLOCK
        self.size = t = len(locked)
        self._H[:], self._H[:t, :t] = 0, locked
        self._usual_length = 0.0
        self.is_exhausted, self._follows_restart, self._pending = False, True, None
        if start is not None:
            self._set_start(t, start)
        if start is None or not self._append(t):
            self._append_noise(t)

    def perturb(self, start: Array, share: float) -> None:
        """Adds noise to a start, which may otherwise be orthogonal to a wanted vector."""
        factors = self._rows.factors if self._rows else None
        add_noise(start, share, self.space, next(self._seeds), factors)

    def extend(self, size: int) -> bool:
        """Takes steps up to that size. Returns False if it has stopped for `purify`."""
        small_overlap = 0.5 / LEAST_ARNOLDI_PIVOT if self._truncates else self.space.eps**0.25
        while self.size < size and not self.is_exhausted:
            self.apply_pending()
            first, steps = self.size, min(self._block, self._longest_block, size - self.size)
            windows = [self._step(t, t - first) for t in range(first, first + steps)]
            taken, overlap = self._reorthogonalise(windows)
            if taken < steps:
                self._block = max(taken - 1, 1)
            elif steps == self._block and overlap < small_overlap:
                self._block += 1
            if not taken and not self._append(first):
                self._append_noise(first)  # The basis spans an invariant subspace.
            if self.inverts and self._inner and not self.is_exhausted and self._has_grown():
                return False
        return True

    def _has_grown(self) -> bool:
        """Whether the last vector has a large part in the null space of M."""
        length = self.space.norm(self.bases[0].at(self.size - 1)[0])
        self._usual_length = self._usual_length or length
        # Purifying undoes one step, so there must be two in between.
        return length > GROWTH * self._usual_length and self.steps > self._purified_at + 1

    def purify(self, locked: int) -> Array:
        """Clears the basis of the null space of M, at the price of one step. Returns the weights.

        The inner product cannot see rounding errors in that space, and the recurrence amplifies
        them without bound. A QR step on H with a shift of 0 multiplies the basis by OP, which
        removes them (Meerbergen and Spence, "Implicitly restarted Arnoldi with purification for
        the shift-invert transformation", 1997).
        """
        H = self.H
        weights = block_diag(np.eye(locked), np.linalg.qr(H[locked:, locked:])[0])
        self.restart(weights, weights.conj().T @ H @ weights[:-1, :-1], unchanged=locked)
        # If M is only ill-conditioned, the vectors stay long.
        length = self.space.norm(self.bases[0].at(self.size - 1)[0])
        self._usual_length, self._purified_at = max(self._usual_length, length), self.steps
        return weights

    def restart(self, weights: Array, H: Array | None = None, unchanged: int = 0) -> None:
        """Replaces V by `V @ weights`, in which no column mixes two bases, and H by `H`.

        The weights leave the first `unchanged` vectors of each basis as they are.
        """
        if self._pending is not None:
            first = self.size - self._pending.shape[1]
            moved = self._pending @ weights[first:]
            moved[:first] += weights[:first]
            weights, self._pending = moved, None
        for number, basis in enumerate(self.bases):
            own = weights[number :: len(self.bases), number :: len(self.bases)]
            basis.recombine(own[:, unchanged:], unchanged)
        self.size, self._follows_restart = weights.shape[1], True
        if H is not None:
            self._H[:], self._H[: self.size, : self.size - 1] = 0, H

    def _locate(self, t: int) -> tuple[Basis, int]:
        return self.bases[t % len(self.bases)], t // len(self.bases)

    def _step(self, t: int, slot: int) -> int:
        """Queues the step that makes vector t, and returns how many vectors it projects out."""
        (source, before), (basis, index) = self._locate(t - 1), self._locate(t)
        source.apply(*source.at(before), basis.at(index)[0])
        is_full, self._follows_restart = self._follows_restart, False
        is_full |= not (self._is_hermitian or self._truncates)
        if is_full and self._perturb_product and basis is self.bases[-1]:
            self._perturb_product(basis.at(index)[0])
        self._update_image(t)
        self.steps += 1
        return self._project(t, slot, None if is_full else min(index, 2 // len(self.bases)))

    def _project(self, t: int, slot: int, window: int | None) -> int:
        """Projects out of vector t the `window` before it or, with None, all, if orthonormal."""
        basis, index = self._locate(t)
        p, q = (index + 1, 1) if window is None else (window + 1, window + 1)
        vectors = basis.vectors[index + 1 - p : index + 1]
        images = basis.images[index + 1 - q : index + 1]
        basis.space.gram_schmidt(vectors, images, self._products, self._weights[slot], vectors[-1:])
        self._update_image(t)
        return p - 1

    def _update_image(self, t: int) -> None:
        if self._inner:
            basis, index = self._locate(t)
            self._inner(*basis.at(index))

    def _record(self, windows: list[int], weights: Array, is_new: bool) -> None:
        """Enters in H what the projections with these weights have done to the newest vectors."""
        H, stride, first = self._H, len(self.bases), self.size
        if is_new:
            H[:, first - 1 :] = 0
        for t, (window, row) in enumerate(
            zip(windows, weights.astype(H.dtype), strict=True), first
        ):
            if not 0 < (scale := row[window].real) < math.inf:
                raise ValueError(BAD_PRODUCT)
            H[t, t - 1] = below = (1 if is_new else H[t, t - 1]) / scale
            H[t - window * stride : t : stride, t - 1] -= below * row[:window]

    def _reorthogonalise(self, windows: list[int], is_new: bool = True) -> tuple[int, float]:
        """Waits, and accepts new vectors up to the first that is far from orthogonal.

        It returns how many those are, and the largest cotangent of an angle that it has corrected.
        """
        first, steps = self.size, len(windows)
        weights = self.space.backend.to_host(self._weights[:steps])
        collect = self._queue_gram(first, first + steps)
        self._record(windows, weights, is_new)  # while a GPU computes the Gram matrix
        gram = collect()
        old, new = gram[:first], gram[first:]
        squares = new.diagonal().real
        if self._inner and squares[0] < -0.5:
            raise ValueError(NOT_DEFINITE.format(self._inner.name))
        if not np.isfinite(squares[0]):
            raise ValueError(BAD_PRODUCT)
        factor, failed = self._potrf(new - old.conj().T @ old)
        pivots = factor.diagonal().real[: failed - 1 if failed else steps]
        squares = squares[: len(pivots)]
        least = LEAST_ARNOLDI_PIVOT if self._truncates and is_new else LEAST_PIVOT
        is_independent = (pivots**2 >= least**2 * squares) & (squares > LEAST_SQUARE)
        if not (taken := int(np.logical_and.accumulate(is_independent).sum())):
            return 0, 1.0
        self.size = end = first + taken
        R = np.eye(end, dtype=gram.dtype)
        R[:first, first:], R[first:, first:] = old[:, :taken], factor[:taken, :taken]
        inverse = self._trtri(R)[0]
        self._H[:end, : end - 1] = R @ self.H @ inverse[:-1, :-1]
        self._H[end:], self._H[:, end - 1 :] = 0, 0
        self._pending = inverse[:, first:]
        np.fill_diagonal(R, 0)
        return taken, float(abs(R[:, first:] / pivots[:taken]).max())

    def _queue_gram(self, first: int, end: int) -> Callable[[], Array]:
        """Queues columns `first` to `end` of the Gram matrix, and returns what waits for them."""
        space, count = self.space, len(self.bases)
        # How many vectors each basis has in all, and how many of those are new.
        totals = [len(range(number, end, count)) for number in range(count)]
        shapes = [(p, p - len(range(number, first, count))) for number, p in enumerate(totals)]
        starts = [0, *itertools.accumulate(p * q for p, q in shapes)]
        products = space.backend.xp.empty(starts[-1], space.wide)
        for basis, (p, q), start in zip(self.bases, shapes, starts, strict=False):
            if q:
                vectors, images = basis.vectors[:p], basis.images[p - q : p]
                basis.space.queue_inner_products(vectors, images, products[start:], upper=True)

        def collect() -> Array:
            flat, gram = space.totals(products), np.zeros((end, end - first), space.wide)
            for number, (p, q) in enumerate(shapes):
                part = flat[starts[number] : starts[number + 1]]
                gram[number::count, (number - first) % count :: count] = part.reshape(p, q)
            return gram

        return collect

    def apply_pending(self) -> None:
        """Makes the stored vectors of the last block orthonormal."""
        if self._pending is not None:
            first, count = self.size - self._pending.shape[1], len(self.bases)
            for number, basis in enumerate(self.bases):
                weights = self._pending[number::count, (number - first) % count :: count]
                basis.recombine(weights, len(weights) - weights.shape[1])
            self._pending = None

    def _append(self, t: int) -> bool:
        """Orthogonalises vector t in full and appends it. Returns False if it is dependent."""
        for _ in range(PROJECTIONS):
            if self._reorthogonalise([self._project(t, 0, None)], is_new=False)[0]:
                return True
        self._H[t, t - 1] = 0
        return False

    def _append_noise(self, t: int) -> None:
        """Appends a random vector, or a zero one if the basis spans the whole space."""
        basis, index = self._locate(t)
        space, vector = basis.space, basis.at(index)[0]
        self._follows_restart = True
        if index < space.dimension:
            space.fill_with_noise(vector, next(self._seeds))
            if self._rows:
                self._rows.scale(vector)
            self._set_start(t, vector)
            if self._append(t):
                return
        self.size, self.is_exhausted = t + 1, True
        basis.recombine(np.zeros((1, 1)), index)

    def _set_start(self, t: int, start: Array) -> None:
        basis, index = self._locate(t)
        space, (vector, image) = basis.space, basis.at(index)
        space.backend.assign(vector, start)
        if self.inverts:
            self._update_image(t)
            # OP would amplify a part along a value next to the shift until the rest is lost.
            for _ in range(PROJECTIONS if t else 0):
                self._project(t, 0, None)
            # This also removes its part in the null space of M (Nour-Omid et al., 1987).
            basis.apply(vector, image, result := space.backend.copy(vector))
            space.backend.assign(vector, result)
        space.normalise(vector)
        self._update_image(t)
