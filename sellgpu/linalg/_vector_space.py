"""Dense linear algebra on tall, thin matrices (`_kernels/spectra/`): the work on Krylov bases."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import BoundKernel, Grain
from .._base.indexing import ceil_div
from .._base.types import Array, DType
from .._operators.ranks import Ranks
from .._primitives import LIGHT
from ._sweeps import Norm, Sweeps

# A tall, thin matrix on the back end: an array with a vector in each row, padded with zeros. A
# slice of its rows is a panel too.
Panel: TypeAlias = Array

BLOCK = 8  # vectors in a step of block Lanczos: a cache line for each row, in double precision
PADDING = 128  # the most rows that a warp or a CPU thread loads at once
SKEW = 32  # more elements between two vectors, which spread a panel over the sets of a cache
SPILLED_ROWS = 64  # of scratch for each gang and vector, when `recombine` works in place
READ_PAST_WEIGHTS = 16  # elements that `recombine` may read behind its weights
CACHE_LINE = 64
# On a CPU, the chunks depend only on the length, so the number of threads changes no result.
ROWS_PER_CORE, MOST_CPU_CHUNKS = 4096, 128
MOST_ENTRIES = 1 << 12  # inner products in one launch, since each chunk needs room for all
WORK_PER_LAUNCH = 1 << 30  # multiply-adds for each multiprocessor, so that Ctrl-C is noticed soon
ELEMENTS_PER_THREAD = 1 << 17  # Fewer are done before another thread has started.
SEED_SPACING = 0x2545F4914F6CDD1D  # far from every small multiple of the generator's own increment


class VectorSpace:
    """Allocates and combines vectors and panels of one length and dtype.

    This rank has `length` of their `dimension` rows, from `first_row` on.
    """

    def __init__(
        self, backend: Backend, ranks: Ranks, dtype: DType, length: int, first_row: int = 0
    ) -> None:
        self.backend, self.ranks, self.dtype, self.length = backend, ranks, dtype, length
        self.dimension = sum(ranks.gather(length))
        self.wide = np.result_type(dtype, np.float64)  # the dtype of sums, and of small matrices
        self.eps = float(np.finfo(dtype).eps)
        self.sweeps = Sweeps(backend, ranks, dtype)
        self._first_row = first_row
        self._padded = max(ceil_div(length, PADDING), 1) * PADDING
        self._stride = self._padded + SKEW
        self._gang = backend.limits.gang_threads
        self._tile = 2 if dtype.kind == "c" else 3  # the side of `GramTile`
        self._most_work = WORK_PER_LAUNCH * backend.limits.multiprocessors
        self._inner_products: dict[tuple[int, int, int], Callable[..., None]] = {}
        self._recombinations: dict[tuple[int, bool], BoundKernel] = {}
        self._parts = backend.xp.empty(0, self.wide)

    # Vectors.

    def panel(self, count: int) -> Panel:
        """Returns `count` vectors of zeros. All ranks must call it."""
        size, itemsize = count * self._stride, self.dtype.itemsize
        with self.ranks.all_or_none():  # one rank alone may lack the memory
            memory = self.backend.xp.zeros(size + CACHE_LINE // itemsize, self.dtype)
        start = -self.backend.address(memory) % CACHE_LINE // itemsize
        return memory[start : start + size].reshape(count, self._stride)

    def vector(self, panel: Panel, index: int = 0) -> Array:
        """Returns a view of one vector of a panel."""
        return panel[index, : self.length]

    def zeros(self) -> Array:
        return self.vector(self.panel(1))

    def random_vector(self) -> Array:
        """Returns a random vector whose norm is near 1. It is the same in each call."""
        self.fill_with_noise(x := self.zeros(), SEED_SPACING)
        self.normalise(x)
        return x

    def columns(self, panel: Panel) -> Array:
        """Returns a view of the vectors as the columns of a matrix."""
        return panel[:, : self.length].T

    def fill_with_noise(self, x: Array, seed: int) -> None:
        parts, real = (2 if x.dtype.kind == "c" else 1), np.finfo(self.dtype).dtype
        first = self._first_row * parts
        self.backend.run(
            "fill_with_noise", (real,), len(x) * parts, seed, first, x.view(real), grain=LIGHT
        )

    def add(self, a: complex, x: Array, b: complex, y: Array, out: Array) -> None:
        """Queues `out = a * x + b * y`, for vectors."""
        self.sweeps.step("LinearSum", len(out), a, b)(x, y, out)

    def multiply(self, x: Array, y: Array, out: Array) -> None:
        """Queues `out = x * y`, element by element."""
        self.sweeps.step("Multiply", len(out))(x, y, out)

    def norm(self, x: Array) -> float:
        return float(self.sweeps.norm(x))

    def normalise(self, x: Array) -> Norm:
        """Divides a vector of any size by the power of two in its norm, and returns that norm."""
        if (norm := self.sweeps.norm(x)).is_regular:
            self.sweeps.shift(x, -norm.exponent, x)
        return norm

    # Products of panels.

    def queue_inner_products(self, x: Panel, y: Panel, out: Array, upper: bool = False) -> None:
        """Queues this rank's part of `x^H y`, row by row into the flat array `out`.

        With `upper`, it is the last columns of a Hermitian matrix, with zeros under the diagonal.
        """
        address, p, q = self.backend.address, len(x), len(y)
        entries = min(self._most_work // self._padded, MOST_ENTRIES)
        most = max(entries // q // self._tile, 1) * self._tile
        for top in range(0, p, most):
            key = min(most, p - top), q, (p - q if upper else p) - top
            if key not in self._inner_products:
                self._inner_products[key] = self._bind_inner_products(*key)
            left = address(x) + top * self._stride * self.dtype.itemsize
            self._inner_products[key](left, address(y), address(out) + top * q * self.wide.itemsize)

    def inner_products(self, x: Panel, y: Panel, upper: bool = False) -> Array:
        """Waits, and returns `x^H y` on the host. `queue_inner_products` explains `upper`."""
        out = self.backend.xp.empty(len(x) * len(y), self.wide)
        self.queue_inner_products(x, y, out, upper)
        return self.totals(out).reshape(len(x), len(y))

    def totals(self, parts: Array) -> Array:
        """Waits, and returns on the host the sum over the ranks of a flat array."""
        self.ranks.add_up(on_host := self.backend.to_host(parts))
        return on_host

    def recombine(self, x: Panel, weights: Array, out: Panel, adds: bool = False) -> None:
        """Queues `out = x @ weights`, or `out += x @ weights`. `out` may overlap `x`."""
        if len(out):
            self.recombine_by(x, self.upload_weights(weights), out, adds)

    def upload_weights(self, weights: Array) -> Array:
        """Returns a copy on the back end, with the room behind it that the kernel reads."""
        padded = np.zeros(weights.size + READ_PAST_WEIGHTS, self.dtype)
        padded[: weights.size] = weights.ravel()
        return self.backend.asarray(padded)[: weights.size].reshape(weights.shape)

    def recombine_by(self, x: Panel, weights: Array, out: Panel, adds: bool = False) -> None:
        """As `recombine`, with rows of `upload_weights` or, for one vector, any on the back end."""
        address, p, q = self.backend.address, len(x), len(out)
        gangs, source, target = self._count_chunks(1), address(x), address(out)
        if (key := (p + q, q > 1)) not in self._recombinations:
            types = self.dtype, str(q > 1).lower()
            self._recombinations[key] = self._bind("recombine", types, gangs, p + q, self._stride)
        spills = q > 1 and source < target + out.nbytes and target < source + x.nbytes
        spill = self.backend.xp.empty(gangs * q * SPILLED_ROWS, self.dtype) if spills else None
        most = max(self._most_work // (p * q * PADDING), 1) * PADDING
        for first in range(0, self._padded, most):
            offset, length = first * self.dtype.itemsize, min(most, self._padded - first)
            self._recombinations[key](
                length, source + offset, p, address(weights), target + offset, q, int(adds),
                spill if spills else None,
            )  # fmt: skip

    def gram_schmidt(
        self, x: Panel, images: Panel, products: Array, weights: Array, out: Panel
    ) -> None:
        """Queues the orthogonalisation of a Lanczos step. A single rank does not wait for it.

        `out` becomes the last vector of `x`, orthogonal to the others and with a norm near 1.
        `images` are the last vectors of `x` times the inner product's matrix; any earlier vector
        must have a norm of 1. It leaves `x^H images` in `products`, and `out = x @ weights`.
        """
        p, q = len(x), len(images)
        self.queue_inner_products(x, images, products, upper=True)
        if self.ranks.size > 1:
            totals = self.backend.asarray(self.totals(products[: p * q]))
            self.backend.assign(products[: p * q], totals)
        self.backend.run("gram_schmidt_weights", (self.dtype,), 1, p, q, products, weights)
        self.recombine_by(x, weights, out)

    def block_gram_schmidt(self, x: Panel, products: Array, weights: Array, factors: Array) -> None:
        """Queues the orthonormalisation of the last `BLOCK` vectors, on a single rank.

        The others must be orthonormal. `products` and `weights` are scratch, with a row of `BLOCK`
        for each vector. `block_lanczos.cuh` says what it leaves in `factors`.
        """
        self.queue_inner_products(x, block := x[-BLOCK:], products, upper=True)
        self.backend.run(
            "block_gram_schmidt_weights", (self.dtype,), self._gang, len(x), products, weights,
            factors, grain=Grain(per_block=LANES),
        )  # fmt: skip
        self.recombine_by(x, weights, block)

    def _count_chunks(self, sharers: int) -> int:
        if self.backend.limits.is_cpu:
            return min(ceil_div(self._padded, ROWS_PER_CORE), MOST_CPU_CHUNKS)
        return max(min(self._padded // PADDING, self.backend.limits.warps // sharers), 1)

    def _bind(
        self, kernel: str, types: tuple[object, ...], gangs: int, vectors: int, *arguments: int
    ) -> BoundKernel:
        """Binds a kernel of gangs that together read that many vectors."""
        per_thread = math.ceil(gangs * ELEMENTS_PER_THREAD / max(vectors * self._padded, 1))
        return self.backend.bind_arrays(
            kernel,
            types,
            gangs * self._gang,
            *arguments,
            grain=Grain(per_thread, per_block=min(gangs, 8) * LANES),
        )

    def _bind_inner_products(self, p: int, q: int, below: int) -> Callable[..., None]:
        tiles = ceil_div(p, self._tile) * ceil_div(q, self._tile)
        sharers = 1 if self.backend.limits.is_cpu else tiles
        chunks = self._count_chunks(2 * sharers)  # since each takes the registers of two warps
        if len(self._parts) < chunks * p * q:
            self._parts = self.backend.xp.empty(2 * chunks * p * q, self.wide)
            self._inner_products.clear()
        parts = self.backend.address(self._parts)
        multiply = self._bind(
            "inner_products", (self.dtype,), chunks * sharers, p + q,
            chunks, self._padded, self._stride, p, q, below, parts,
        )  # fmt: skip
        add_up = self._bind("add_parts", (self.wide,), p * q, 0, chunks, q, below, parts)

        def launch(x: int, y: int, out: int) -> None:
            multiply(x, y)
            add_up(out)

        return launch


def seeds_from(rng: Any) -> Iterator[int]:
    """Returns seeds for `fill_with_noise`, which are always the same if `rng` is None."""
    if isinstance(rng, np.random.RandomState):  # which older NumPy's default_rng refuses
        rng = rng.randint(2**31)
    first = 0 if rng is None else int(np.random.default_rng(rng).integers(2**63))
    return ((first + SEED_SPACING * count) % 2**63 for count in itertools.count(1))


def hermitian(upper: Array) -> Array:
    """Returns the Hermitian matrix that has this upper triangle."""
    above = np.triu(upper, 1)
    return above + above.conj().T + np.diag(upper.diagonal().real)


def inverse_factor(gram: Array) -> Array:
    """Returns the weights that orthonormalise vectors, from their Gram matrix's upper triangle."""
    return np.linalg.inv(np.linalg.cholesky(hermitian(gram), upper=True))
