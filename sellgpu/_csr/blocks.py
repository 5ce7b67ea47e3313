"""CSR matrices that are made of full blocks, as when a mesh has several unknowns at each node.

The *outline* of such a matrix is its block pattern, with an entry for each block. A product takes
its pattern from the product of the outlines, which needs `height * depth * width` times fewer
look-ups in hash tables.
"""

from __future__ import annotations

import math

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.protocol import Grain
from .._base.types import Array
from .arrays import Csr, Unsorted, on_rows, team_size
from .pattern import spread
from .permutation import sort_rows
from .products import multiply, multiply_unsorted

BLOCK_ROWS = Grain(256, 256)
TILE = 3  # the side of the part of a block that a GPU thread computes, as in blocks.cuh


def fill_blocks(backend: Backend, a: Csr, size: int) -> Csr:
    """Return the square matrix `a` with explicit zeros added, so that its blocks are full."""
    xp, rows, nodes = backend.xp, a.shape[0], a.shape[0] // size
    if size == 1:
        return a
    items = nodes * team_size(backend, nodes, len(a.indices) // size**2, 2)
    if (
        primitives.find(backend, "find_partial_block", (), items, nodes, size, a, grain=BLOCK_ROWS)
        is None
    ):
        return a
    # The outline is the product of two patterns: `a` with the rows of each block row merged, and a
    # map from columns to block columns.
    backend.run("number_blocks", (), rows, size, blocks := xp.empty(rows, np.int32))
    to_blocks = Csr(
        (rows, nodes), primitives.arange(backend, rows + 1), blocks, xp.zeros(rows, "f8")
    )
    merged = Csr(
        (nodes, rows), backend.asarray(a.indptr[::size]), a.indices, xp.zeros(len(a.data), "f8")
    )
    full = _expand(backend, multiply(backend, merged, to_blocks), size, size, None)
    return full._replace(data=spread(backend, "a", a, full))


def multiply_blocks(
    backend: Backend, a: Csr, b: Csr, sizes: tuple[int, int, int], most: float = math.inf
) -> Csr:
    """Return `a @ b`, or raise `TooManyEntries` if it has more than about `most` entries.

    For `sizes` (p, q, r), the blocks of `a` are p by q, and those of `b` are q by r.
    """
    height, depth, width = sizes
    left, right = outline(backend, a, height, depth), outline(backend, b, depth, width)
    blocks = multiply_unsorted(backend, left, Unsorted.of(right), most / (height * width))
    blocks_in_order = sort_rows(backend, blocks)
    allocate = backend.xp.zeros if backend.limits.is_cpu else backend.xp.empty
    data = allocate(blocks.entries * height * width, a.data.dtype)
    del blocks
    side = 1 if height % TILE or width % TILE else TILE
    items = left.shape[0] if backend.limits.is_cpu else len(data) // side**2
    backend.run(
        "multiply_blocks", (data.dtype,), items, left.shape[0], side,
        *sizes, left._replace(data=a.data), right._replace(data=b.data),
        blocks_in_order._replace(data=data),
        grain=Grain(16, 128),
    )  # fmt: skip
    return _expand(backend, blocks_in_order, height, width, data)


def outline(backend: Backend, a: Csr, height: int, width: int) -> Csr:
    """Return the block pattern of `a`, with float64 zeros for values."""
    xp, shape = backend.xp, (a.shape[0] // height, a.shape[1] // width)
    blocks = len(a.indices) // (height * width)
    arrays = xp.zeros(shape[0] + 1, np.int64), xp.empty(blocks, np.int32), xp.zeros(blocks, "f8")
    items = shape[0] * team_size(backend, shape[0], blocks, 2)
    backend.run(
        "outline_blocks", (), items, shape[0], height, width, a, *arrays[:2], grain=BLOCK_ROWS
    )
    return Csr(shape, *arrays)


def _expand(backend: Backend, blocks: Csr, height: int, width: int, data: Array) -> Csr:
    """Return the matrix that has the outline `blocks` and the values `data`."""
    xp, shape = backend.xp, (blocks.shape[0] * height, blocks.shape[1] * width)
    entries = len(blocks.indices) * height * width
    full = Csr(shape, xp.zeros(shape[0] + 1, np.int64), xp.empty(entries, np.int32), data)
    on_rows(backend, "expand_outline", (), blocks, height, width, *full[1:3], per_lane=4 / width)
    return full
