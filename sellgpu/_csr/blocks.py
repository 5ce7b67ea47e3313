"""CSR matrices that are made of full blocks, as from several unknowns to a node.

Their product finds its pattern from their outlines, which have an entry for each block. That spares
all but one in `height * depth * width` of the look-ups.
"""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.protocol import ROW_WALKS, Grain
from .._base.types import Array
from .arrays import Csr, Unsorted
from .pattern import spread
from .permutation import sort_rows
from .products import multiply, multiply_unsorted

ROWS = ROW_WALKS._replace(per_cpu_thread=256)
TOGETHER = 3  # elements of a block that a GPU thread computes, as in blocks.cuh


def fill_blocks(backend: Backend, a: Csr, size: int) -> Csr:
    """Return a square matrix with zeros wherever its square blocks lack an entry."""
    xp, rows, nodes = backend.xp, a.shape[0], a.shape[0] // size
    if (
        size == 1
        or primitives.find(backend, "find_partial_block", (), nodes, size, a, grain=ROWS) is None
    ):
        return a
    # The product with a matrix that joins columns has an entry for each block.
    backend.run("number_blocks", (), rows, size, blocks := xp.empty(rows, np.int32))
    joining = Csr((rows, nodes), primitives.arange(backend, rows + 1), blocks, xp.zeros(rows, "f8"))
    joined = Csr(
        (nodes, rows), backend.asarray(a.indptr[::size]), a.indices, xp.zeros(len(a.data), "f8")
    )
    full = _expand(backend, multiply(backend, joined, joining), size, size, None)
    return full._replace(data=spread(backend, "a", a, full))


def multiply_blocks(
    backend: Backend, a: Csr, b: Csr, sizes: tuple[int, int, int], most: float = math.inf
) -> Csr:
    """Return `a @ b`, unless it has more than about `most` entries.

    The blocks of `a` are `sizes[0]` by `sizes[1]`, and those of `b` are that by `sizes[2]`.
    """
    height, depth, width = sizes
    left, right = outline(backend, a, height, depth), outline(backend, b, depth, width)
    blocks = multiply_unsorted(backend, left, Unsorted.of(right), most / (height * width))
    blocks_in_order = sort_rows(backend, blocks)
    data = backend.xp.zeros(blocks.entries * height * width, a.data.dtype)
    del blocks
    together = 1 if width % TOGETHER else TOGETHER
    items = left.shape[0] if backend.limits.is_cpu else len(data) // together
    backend.run(
        "multiply_blocks", (data.dtype,), items, left.shape[0], together,
        *sizes, left._replace(data=a.data), right._replace(data=b.data),
        blocks_in_order._replace(data=data),
        grain=Grain(16, 128),
    )  # fmt: skip
    return _expand(backend, blocks_in_order, height, width, data)


def outline(backend: Backend, a: Csr, height: int, width: int) -> Csr:
    """Return a matrix with a float64 zero for each block."""
    xp, shape = backend.xp, (a.shape[0] // height, a.shape[1] // width)
    blocks = len(a.indices) // (height * width)
    arrays = xp.zeros(shape[0] + 1, np.int64), xp.empty(blocks, np.int32), xp.zeros(blocks, "f8")
    backend.run("outline_blocks", (), shape[0], height, width, a, *arrays[:2], grain=ROWS)
    return Csr(shape, *arrays)


def _expand(backend: Backend, blocks: Csr, height: int, width: int, data: Array) -> Csr:
    xp, shape = backend.xp, (blocks.shape[0] * height, blocks.shape[1] * width)
    entries = len(blocks.indices) * height * width
    full = Csr(shape, xp.zeros(shape[0] + 1, np.int64), xp.empty(entries, np.int32), data)
    backend.run(
        "expand_outline", (), shape[0], height, width, blocks, full.indptr, full.indices, grain=ROWS
    )
    return full
