"""The iteration of LOBPCG, with an orthonormal basis (Duersch, Shao, Yang and Gu, 2018).

The basis is one panel `[Y, X, P, W]`: the constraints, the Ritz vectors, the directions of the last
step and the preconditioned residuals. X and P come out of the small eigenproblem orthonormal, so
only W has to be made so, and a direction of W that brings nothing new is dropped. That keeps the
basis well conditioned near convergence, where P and W vanish.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..._base.blas import few_threads
from ..._base.types import Array
from .._products import BoundOperator
from .._vector_space import Panel, hermitian, inverse_factor
from .estimates import choose_exponent
from .operands import BAD_PRODUCT, NOT_DEFINITE, NOT_FINITE
from .pencil import Pencil
from .starts import add_noise

PASSES = 5  # of orthogonalisation; each gains half the digits
WELL_CONDITIONED = 0.1  # the least eigenvalue of a Gram matrix whose basis is used as it is
RECOMPUTE_EVERY = 16  # iterations; in between, the projection of A on X and P is only updated
NEAR_ROUNDING = 1e3  # It is recomputed in each iteration below this many rounding errors.


class BlockIteration:
    """LOBPCG's basis S with the products A S and B S, in the units of the scaled pencil."""

    def __init__(
        self, pencil: Pencil, M: BoundOperator | None, k: int, constraints: int, largest: bool
    ) -> None:
        """`M` is the preconditioner. The pencil's mass matrix is called B here, as in SciPy."""
        self._pencil, self._space = pencil, (space := pencil.space)
        self._A, self._B, self._M, self._rows = pencil.A, pencil.M, M, pencil.rows_of_M
        self._k, self.largest = k, largest
        self._whole = space.panel(constraints + 3 * k)
        self._whole_images = space.panel(constraints + 3 * k) if self._B else self._whole
        self._first = constraints
        self._S, self._BS = self._whole[constraints:], self._whole_images[constraints:]
        self._AS = space.panel(3 * k)
        self._size = k  # of X and P together
        self._projected = np.empty((0, 0))  # A in the basis of X and P
        self._steps, self._norm = 0, 0.0  # that of A, from below
        self.values = self._norms = np.empty(0)
        self._error_factors: Array | None = None

    @property
    def X(self) -> list[Array]:
        return [self._space.vector(self._S, i) for i in range(self._k)]

    @property
    def error_factors(self) -> Array:
        """The factors that turn the latest residual norms into error bounds of the values."""
        if not self._rows:
            return np.ones(self._k)
        if self._error_factors is None:
            self._error_factors = np.array([*map(self._error_factor, range(self._k))])
        return self._error_factors

    def _error_factor(self, index: int) -> float:
        space = self._space
        if not self._rows or self._rows.factors is None or not self._norms[index]:
            return space.norm(space.vector(self._S, index))
        space.multiply(self._rows.factors, self.residual(index), out := space.zeros())
        return space.norm(out) / self._norms[index]

    def residual(self, index: int) -> Array:
        """Returns a vector that is valid from `residual_norms` to the next step."""
        return self._space.vector(self._residuals, index)

    def perturb(self, share: float, seeds: Iterator[int]) -> None:
        """Adds that share of noise to X. It keeps P, and so the speed of convergence."""
        k = self._k
        for x, value in zip(self.X, self.values, strict=True):
            add_noise(x, share, self._space, next(seeds), self._pencil.noise_factors(value))
        self._orthonormalise(self._first, k, is_strict=True)
        if self._size > k:
            gram = self._orthonormalise(self._first + k, self._size - k, is_strict=True)
            self._size = k + gram.shape[1]
        self._recompute(self._size)

    def save(self) -> Panel:
        """Returns a copy of X for `restore`."""
        self._space.backend.assign(saved := self._space.panel(self._k), self._S[: self._k])
        return saved

    def restore(self, saved: Panel) -> None:
        self._space.backend.assign(self._S[: self._k], saved)
        self.refresh()

    def start(self, X: Array, Y: Array | None) -> None:
        """Loads the guess and the constraints, which are 2-D arrays of the back end."""
        if Y is not None and self._load("Y", Y, 0) < self._first:
            raise ValueError("Linearly dependent constraints: the columns of Y must have full rank")
        # A few huge rows of B make any vectors nearly parallel, unless those have its units.
        attempts = (None, self._rows) if self._rows else (None,)
        if all(
            self._load("X", X, self._first, rows and rows.factors) < self._k for rows in attempts
        ):
            raise ValueError(
                "Linearly dependent initial approximations: the columns of X must be independent "
                "of each other, and of those of Y"
            )
        self.refresh()
        # Rounding errors from a guess's entries in penalised rows would swamp the small values.
        if not self.largest and (factors := self._pencil.damping(self.values[-1])) is not None:
            if self._load("X", X, self._first, factors) < self._k:
                self._load("X", X, self._first)
            self.refresh()

    def _load(self, name: str, block: Array, first: int, factors: Array | None = None) -> int:
        """Copies `diag(factors) @ block` into the basis from `first` on, and returns its rank."""
        space, count = self._space, block.shape[1]
        space.backend.assign(space.columns(self._whole[first : first + count]), block)
        for i in range(first, first + count):
            if not np.isfinite(space.normalise(x := space.vector(self._whole, i)).fraction):
                raise ValueError(NOT_FINITE.format(name))
            if factors is not None:
                space.multiply(factors, x, x)
        return len(self._orthonormalise(first, count, is_strict=True).T)

    def refresh(self) -> None:
        """Drops P, and takes the Ritz pairs of X from new products, free of past errors."""
        self._recompute(self._k)

    def _recompute(self, size: int) -> None:
        self._size = size
        for product, images in ((self._A, self._AS), (self._B, self._BS)):
            if product:
                self._multiply(product, self._S[:size], images[:size])
        self._rayleigh_ritz(np.empty((size, 0)), np.arange(self._k, size), recomputes=True)

    def residual_norms(self) -> Array:
        """Leaves the residuals where `step` expects them, and returns their norms."""
        space, residuals = self._space, self._residuals
        for i, value in enumerate(self.values):
            Ax, Bx, out = (space.vector(panel, i) for panel in (self._AS, self._BS, residuals))
            space.add(1, Ax, -value, Bx, out)
        if self._first:  # The part along B Y is that of the Lagrange multipliers, and no error.
            Y, BY = self._whole[: self._first], self._whole_images[: self._first]
            space.recombine(BY, -space.inner_products(Y, residuals), residuals, adds=True)
        squares = space.inner_products(residuals, residuals, upper=True).diagonal().real
        if not np.isfinite(squares).all():
            raise ValueError(BAD_PRODUCT)
        self._norms, self._error_factors = np.sqrt(squares), None
        return self._norms

    def step(self, active: Array) -> bool:
        """Improves the pairs at these positions. Returns False if there is no new direction."""
        space, size, count = self._space, self._size, len(active)
        residuals = self._residuals
        for place, i in enumerate(active):
            if place != i:
                space.backend.assign(residuals[place], residuals[i])
        if self._M:
            if self._steps == 0:
                space.normalise(first := space.vector(residuals))
                choose_exponent(self._M, first, space.vector(self._S, size), space)
            self._multiply(self._M, residuals[:count], self._S[size : size + count])
        elif self._rows:  # A field in other units would hardly show in the plain residuals.
            for i in 2 * [*range(count)]:
                self._rows.scale(space.vector(residuals, i))
        self._steps += 1
        gram = self._orthonormalise(self._first + size, count)[self._first :]
        if not (count := gram.shape[1]):
            return False
        self._multiply(self._A, self._S[size : size + count], self._AS[size : size + count])
        is_near_rounding = float(self._norms[active].min()) < NEAR_ROUNDING * space.eps * self._norm
        self._rayleigh_ritz(gram, active, is_near_rounding or self._steps % RECOMPUTE_EVERY == 0)
        return True

    @property
    def _residuals(self) -> Panel:
        """The residuals' place: that of W or, if M turns them into W, that of A W."""
        return (self._AS if self._M else self._S)[self._size : self._size + self._k]

    def _multiply(self, product: BoundOperator, x: Panel, out: Panel) -> None:
        product(self._space.columns(x), self._space.columns(out))

    def _orthonormalise(self, first: int, count: int, is_strict: bool = False) -> Array:
        """Makes vectors of the whole panel independent of each other and of those before, by SVQB.

        It drops those that are not, and returns the inner products of all with the rest. Unless it
        `is_strict`, it stops as soon as a Cholesky factor can safely do what remains (Stathopoulos
        and Wu, "A block orthogonalization procedure with constant synchronization", 2002).
        """
        space, whole, images = self._space, self._whole, self._whole_images
        # A part of the constraints is not taken out later, so it needs a well-conditioned pass.
        extra_passes = int(is_strict or self._first > 0)
        for done in range(PASSES):
            end = first + count
            if self._B:
                self._multiply(self._B, whole[first:end], images[first:end])
            gram = space.inner_products(whole[:end], images[first:end], upper=True)
            if not np.isfinite(gram).all():
                raise ValueError(BAD_PRODUCT)
            old, new = gram[:first], hermitian(gram[first:])
            norms = np.sqrt(abs(new.diagonal()))
            scale = np.divide(1, norms, where=norms > 0, out=np.zeros(count))[:, None]
            sizes, directions = np.linalg.eigh(scale * (new - old.conj().T @ old) * scale.T)
            if self._B and sizes[0] < -100 * space.eps**0.5:
                raise ValueError(NOT_DEFINITE.format(self._B.name))
            if sizes[0] > WELL_CONDITIONED:
                if not extra_passes:
                    return np.vstack([old, new])
                extra_passes -= 1
            # A residual that is lost in the rounding of the Gram matrix gets one more chance.
            noise = 8 * count * space.eps
            keep = (sizes > noise) | (done == 0 and not is_strict and norms.all())
            weights = scale * directions[:, keep] / np.sqrt(np.maximum(sizes[keep], noise))
            if not (count := weights.shape[1]):
                break
            weights = np.vstack([-old @ weights, weights])
            space.recombine(whole[:end], weights, whole[first : first + count])
        return np.empty((first, 0))

    def _rayleigh_ritz(self, gram: Array, active: Array, recomputes: bool) -> None:
        """Replaces X and P by the best in the whole basis. `gram` has W's inner products."""
        space, k, size, end = self._space, self._k, self._size, len(gram)
        S, AS, BS = self._S[:end], self._AS[:end], self._BS[:end]
        of_A, of_B = np.zeros((end, end), space.wide), np.eye(end, dtype=space.wide)
        of_B[:, size:] = gram
        if recomputes:
            of_A = space.inner_products(S, AS, upper=True)
            of_B[:size, :size] = space.inner_products(S[:size], BS[:size], upper=True)
        else:
            of_A[:size, :size] = self._projected
            of_A[:, size:] = space.inner_products(S, AS[size:], upper=True)
        if not np.isfinite(of_A).all():
            raise ValueError(BAD_PRODUCT)
        with few_threads(end):
            to_orthonormal = inverse_factor(of_B)
            of_A = to_orthonormal.conj().T @ hermitian(of_A) @ to_orthonormal
            values, vectors = np.linalg.eigh(of_A)
        if self.largest:
            values, vectors = values[::-1], vectors[:, ::-1]
        # P spans what the old active vectors have outside of the new X (Hetmaniuk and Lehoucq).
        rest = vectors[:, k:]
        directions = rest @ np.linalg.qr(rest[active].conj().T)[0] if end > k else rest
        kept = np.hstack([vectors[:, :k], directions])
        self.values, self._projected = values[:k], kept.conj().T @ of_A @ kept
        self._norm, self._size = max(self._norm, float(abs(values).max())), kept.shape[1]
        for panel in (S, AS, BS)[: 3 if self._B else 2]:
            space.recombine(panel, to_orthonormal @ kept, panel[: self._size])
