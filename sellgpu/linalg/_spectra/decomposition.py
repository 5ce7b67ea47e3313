"""A Krylov decomposition `OP V[:, :-1] = V H`, by the Lanczos or the Golub-Kahan process.

Golub and Kahan's process is that of Lanczos for `[[0, A.H], [A, 0]]`, whose vectors have only their
upper and their lower part in turn. So a basis has one *side* or two, and its vector t is number
`t // sides` of side `t % sides`.

The steps come in *legs*. Within a leg, a vector is made orthogonal only to those that the short
recurrence names, and the host does not wait. Then one pass over the basis measures all inner
products, and their Cholesky factor R makes the leg orthonormal: V becomes `V inv(R)`, and H becomes
`R H inv(R)`. The decomposition holds whether or not V is orthogonal (Stewart, "A Krylov-Schur
algorithm for large eigenproblems", 2001), so this is as accurate as orthogonalising every step in
full, if R is well conditioned. The steps for which it is not are dropped, and legs become shorter.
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
from .operands import BAD_PRODUCT, Product
from .probes import not_definite
from .scales import Scales, add_noise
from .space import Panel, Space, inverse_factor

LEAST_PIVOT = 0.95  # the sine of a vector's angle to those before it, below which it is not taken
LEAST_SQUARE = 1e-16  # a vector should have a norm near 1; far below that it may have underflowed
LONGEST_LEG = 64
GROWTH = 16  # of a vector's 2-norm over those before it, at which the basis is purified
PROJECTIONS = 3  # if so many leave no new direction, there is none


class Side(NamedTuple):
    space: Space
    vectors: Panel
    images: Panel  # their products with the inner product's matrix; with none, `vectors` itself
    # Takes one of its vectors, that one's image and `out`, and queues out = OP @ vector.
    apply: Callable[[Array, Array, Array], None]
    # Returns a vector and its image. It keeps those views, which take CuPy as long as a launch.
    at: Callable[[int], tuple[Array, Array]]

    @classmethod
    def of(
        cls, space: Space, room: int, apply: Callable[..., None], has_images: bool = False
    ) -> Side:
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
    """It has `size` orthonormal vectors. If it `is_exhausted`, the last of them is zero."""

    def __init__(
        self,
        sides: Sequence[Side],
        seeds: Iterator[int],
        inner: Product | None = None,
        inverts: bool = False,
        stir: Callable[[Array], None] | None = None,
        scales: Scales | None = None,
    ) -> None:
        """If OP `inverts`, a step is too dear to drop, and a start must be brought into its range.

        `stir` may change the first product after each restart, by as much as a rounding error.
        `scales` are those of the `inner` product's matrix.
        """
        self._stir, self._scales = stir, scales
        self._usual_length = 0.0  # the 2-norm of a vector that has no part in the null space of M
        self._purified_at = 0
        self.sides, self._seeds, self._inner, self.inverts = sides, seeds, inner, inverts
        self.space = space = sides[0].space
        room, xp = len(sides[0].vectors), space.backend.xp
        most = sum(len(side.vectors) for side in sides)
        self._H = np.zeros((most, most), space.wide)
        self._potrf, self._trtri = get_lapack_funcs(("potrf", "trtri"), (self._H,))
        self._leg = self._longest_leg = LONGEST_LEG
        self._products = xp.empty(max(room, 3 * 3), space.wide)
        self._weights = xp.zeros((LONGEST_LEG, room), space.dtype)  # of each step of a leg
        # The last leg's `inv(R)`, which waits in case a restart can apply it in the same pass.
        self._pending: Array | None = None
        self.size = self.steps = 0
        self.is_exhausted = self._follows_restart = False

    @property
    def H(self) -> Array:
        return self._H[: self.size, : self.size - 1]

    def begin(self, locked: Array, start: Array | None = None, is_careful: bool = False) -> None:
        """Keeps the first vectors, for which H is `locked`, and goes on from `start` or from noise.

        Whatever is wrong with that H enters the rest, as far as a leg strays into those vectors.
        If it `is_careful`, legs have a single step, and nothing enters.
        """
        self._longest_leg = 1 if is_careful or self.inverts else LONGEST_LEG
        self.size = t = len(locked)
        self._H[:], self._H[:t, :t] = 0, locked
        self._usual_length = 0.0
        self.is_exhausted, self._follows_restart, self._pending = False, True, None
        if start is not None:
            self._set(t, start)
        if start is None or not self._admit(t):
            self._admit_noise(t)

    def perturb(self, start: Array, share: float) -> None:
        """Adds noise to a start, which may otherwise be orthogonal to a wanted vector."""
        add_noise(start, share, self.space, self._seeds, self._scales)

    def extend(self, size: int) -> bool:
        """Takes steps up to that size. Returns False if it has stopped for `purify`."""
        while self.size < size and not self.is_exhausted:
            self.apply_pending()
            first, steps = self.size, min(self._leg, self._longest_leg, size - self.size)
            windows = [self._step(t, t - first) for t in range(first, first + steps)]
            taken, overlap = self._settle(windows)
            if taken < steps:
                self._leg = max(taken - 1, 1)
            elif steps == self._leg and overlap < self.space.eps**0.25:
                self._leg += 1
            if not taken and not self._admit(first):
                self._admit_noise(first)  # the basis spans an invariant subspace
            if self.inverts and self._inner and not self.is_exhausted and self._has_grown():
                return False
        return True

    def _has_grown(self) -> bool:
        length = self.space.norm(self.sides[0].at(self.size - 1)[0])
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
        length = self.space.norm(self.sides[0].at(self.size - 1)[0])
        self._usual_length, self._purified_at = max(self._usual_length, length), self.steps
        return weights

    def restart(self, weights: Array, H: Array | None = None, unchanged: int = 0) -> None:
        """Replaces the basis by `V @ weights`, in which no column mixes sides. `H` is the new one.

        The weights leave so many vectors of each side `unchanged`.
        """
        if self._pending is not None:
            first = self.size - self._pending.shape[1]
            moved = self._pending @ weights[first:]
            moved[:first] += weights[:first]
            weights, self._pending = moved, None
        for number, side in enumerate(self.sides):
            of_side = weights[number :: len(self.sides), number :: len(self.sides)]
            side.recombine(of_side[:, unchanged:], unchanged)
        self.size, self._follows_restart = weights.shape[1], True
        if H is not None:
            self._H[:], self._H[: self.size, : self.size - 1] = 0, H

    def _locate(self, t: int) -> tuple[Side, int]:
        return self.sides[t % len(self.sides)], t // len(self.sides)

    def _step(self, t: int, slot: int) -> int:
        """Queues the step that makes vector t, and returns how many vectors it takes out of it."""
        (source, before), (side, index) = self._locate(t - 1), self._locate(t)
        source.apply(*source.at(before), side.at(index)[0])
        is_full, self._follows_restart = self._follows_restart, False
        if is_full and self._stir and side is self.sides[-1]:
            self._stir(side.at(index)[0])
        self._update_image(t)
        self.steps += 1
        return self._project(t, slot, None if is_full else min(index, 2 // len(self.sides)))

    def _project(self, t: int, slot: int, window: int | None) -> int:
        """Takes from vector t the `window` before it or, with None, all: those must be settled."""
        side, index = self._locate(t)
        space, backend = side.space, side.space.backend
        p, q = (index + 1, 1) if window is None else (window + 1, window + 1)
        vectors, products = side.vectors[index + 1 - p : index + 1], self._products
        space.queue_inner_products(vectors, side.images[index + 1 - q : index + 1], products, True)
        if space.ranks.size > 1:
            products = backend.asarray(space.totals(products[: p * q]))
        weights = self._weights[slot]
        backend.run("gram_schmidt_weights", (space.dtype,), 1, p, q, products, weights)
        space.recombine_by(vectors, weights, vectors[-1:])
        self._update_image(t)
        return p - 1

    def _update_image(self, t: int) -> None:
        if self._inner:
            side, index = self._locate(t)
            self._inner(*side.at(index))

    def _note(self, windows: list[int], weights: Array, is_new: bool) -> None:
        """Enters in H what the projections with these weights have done to the newest vectors."""
        H, stride, first = self._H, len(self.sides), self.size
        if is_new:
            H[:, first - 1 :] = 0
        for t, (window, row) in enumerate(
            zip(windows, weights.astype(H.dtype), strict=True), first
        ):
            if not 0 < (scale := row[window].real) < math.inf:
                raise ValueError(BAD_PRODUCT)
            H[t, t - 1] = below = (1 if is_new else H[t, t - 1]) / scale
            H[t - window * stride : t : stride, t - 1] -= below * row[:window]

    def _settle(self, windows: list[int], is_new: bool = True) -> tuple[int, float]:
        """Waits, and takes new vectors for as long as they are nearly orthogonal to those before.

        It returns how many those are, and the largest cosine of an angle that it has corrected.
        """
        first, steps = self.size, len(windows)
        weights = self.space.backend.to_host(self._weights[:steps])
        collect = self._measure(first, first + steps)
        self._note(windows, weights, is_new)  # while a GPU measures
        gram = collect()
        old, new = gram[:first], gram[first:]
        squares = new.diagonal().real
        if self._inner and squares[0] < -0.5:
            raise ValueError(not_definite(self._inner.name))
        if not np.isfinite(squares[0]):
            raise ValueError(BAD_PRODUCT)
        factor, failed = self._potrf(new - old.conj().T @ old)
        pivots = factor.diagonal().real[: failed - 1 if failed else steps]
        squares = squares[: len(pivots)]
        is_sound = (pivots**2 >= LEAST_PIVOT**2 * squares) & (squares > LEAST_SQUARE)
        if not (taken := int(np.logical_and.accumulate(is_sound).sum())):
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

    def _measure(self, first: int, end: int) -> Callable[[], Array]:
        """Queues the upper part of columns `first` to `end` of the Gram matrix, to be collected."""
        space, count = self.space, len(self.sides)
        # How many vectors each side has in all, and how many of those are new.
        totals = [len(range(number, end, count)) for number in range(count)]
        shapes = [(p, p - len(range(number, first, count))) for number, p in enumerate(totals)]
        starts = [0, *itertools.accumulate(p * q for p, q in shapes)]
        products = space.backend.xp.empty(starts[-1], space.wide)
        for side, (p, q), start in zip(self.sides, shapes, starts, strict=False):
            if q:
                vectors, images = side.vectors[:p], side.images[p - q : p]
                side.space.queue_inner_products(vectors, images, products[start:], upper=True)

        def collect() -> Array:
            flat, gram = space.totals(products), np.zeros((end, end - first), space.wide)
            for number, (p, q) in enumerate(shapes):
                part = flat[starts[number] : starts[number + 1]]
                gram[number::count, (number - first) % count :: count] = part.reshape(p, q)
            return gram

        return collect

    def apply_pending(self) -> None:
        if self._pending is not None:
            first, count = self.size - self._pending.shape[1], len(self.sides)
            for number, side in enumerate(self.sides):
                weights = self._pending[number::count, (number - first) % count :: count]
                side.recombine(weights, len(weights) - weights.shape[1])
            self._pending = None

    def _admit(self, t: int) -> bool:
        """Projects vector t again and again, and returns whether that left a new direction."""
        for _ in range(PROJECTIONS):
            if self._settle([self._project(t, 0, None)], is_new=False)[0]:
                return True
        self._H[t, t - 1] = 0
        return False

    def _admit_noise(self, t: int) -> None:
        side, index = self._locate(t)
        space, vector = side.space, side.at(index)[0]
        self._follows_restart = True
        if index < space.dimension:
            space.fill_with_noise(vector, next(self._seeds))
            if self._scales:
                self._scales.scale(vector)
            self._set(t, vector)
            if self._admit(t):
                return
        self.size, self.is_exhausted = t + 1, True
        side.recombine(np.zeros((1, 1)), index)

    def _set(self, t: int, start: Array) -> None:
        side, index = self._locate(t)
        space, (vector, image) = side.space, side.at(index)
        space.backend.assign(vector, start)
        if self.inverts:
            self._update_image(t)
            # OP would amplify a part along a value next to the shift until the rest is lost.
            for _ in range(PROJECTIONS if t else 0):
                self._project(t, 0, None)
            # This also clears it of what a singular M cannot see (Nour-Omid et al., 1987).
            side.apply(vector, image, result := space.backend.copy(vector))
            space.backend.assign(vector, result)
        space.normalise(vector)
        self._update_image(t)
