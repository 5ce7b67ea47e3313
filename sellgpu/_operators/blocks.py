"""A matrix of blocks as a `LinearMap`: each block works in place on its part of the vectors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from .._backends import Backend
from .._base.types import Array, DType
from .._csr.arrays import MAX_DIMENSION, Csr
from .._csr.pattern import diagonal_extent
from .._csr.stacking import stack
from .interface import ONE, Launch, LazyMap, LinearMap, entries_of, prepare_identity
from .workspace import Block, Vectors, Workspace


class Placed(NamedTuple):
    """A block, with the row and the column at which it starts."""

    top: int
    left: int
    block: LinearMap


class BlockMap(LazyMap):
    """A rectangular grid of maps, in which None is a block of zeros."""

    def __init__(
        self, backend: Backend, dtype: DType, grid: Sequence[Sequence[LinearMap | None]]
    ) -> None:
        tops, lefts = _starts(grid, axis=0), _starts(list(zip(*grid, strict=True)), axis=1)
        super().__init__(backend, dtype, shape := (tops[-1], lefts[-1]))
        if max(shape) > MAX_DIMENSION:
            raise ValueError(f"the blocks make the shape {shape}; the limit is {MAX_DIMENSION}")
        self._tops = list(dict.fromkeys(tops))  # without the rows of blocks that have no height
        self._placed = [
            Placed(tops[i], lefts[j], block)
            for i, row in enumerate(grid)
            for j, block in enumerate(row)
            if block and all(block.shape)
        ]
        self.reads = list(dict.fromkeys(placed.block for placed in self._placed))

    def prepare(self, workspace: Workspace) -> Launch:
        products, size = {m: m.prepare(workspace) for m in self.reads}, workspace.dtype.itemsize
        rows: dict[int, list[tuple[int, Launch]]] = {}
        for top, left, block in self._placed:
            rows.setdefault(top, []).append((left, products[block]))
        for top, bottom in itertools.pairwise(self._tops):
            if top not in rows:
                rows[top] = [(0, _prepare_zero(workspace, bottom - top))]

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            # out_i = alpha * sum(A_ij @ x_j) + beta * y_i
            for top, terms in rows.items():
                addend, target, factor = _skip_rows(y, top, size), _skip_rows(out, top, size), beta
                for left, product in terms:
                    product(_skip_rows(x, left, size), addend, target, alpha, factor)
                    addend, factor = target, ONE

        return launch

    def entries(self, is_bounded: bool = False) -> Csr:
        read = {block: entries_of(block, is_bounded) for block in self.reads}
        blocks = [(top, left, read[block]) for top, left, block in self._placed]
        return stack(self.backend, self.shape, self.dtype, blocks)

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        first_row, _, length = diagonal_extent(self.shape, k)
        result = self.backend.xp.zeros(length, self.dtype)
        for top, left, block in self._placed:
            row, _, count = diagonal_extent(block.shape, own_k := k + top - left)
            if count:
                part = result[top + row - first_row :][:count]
                self.backend.assign(part, block.diagonal(own_k, is_bounded))
        return result


def _starts(lines: Sequence[Sequence[LinearMap | None]], axis: int) -> list[int]:
    """Returns where each row of blocks starts, or each column, and where the last one ends."""
    starts = [0]
    for i, line in enumerate(lines):
        sizes = [block.shape[axis] if block else None for block in line]
        if len(distinct := {size for size in sizes if size is not None}) > 1:
            kind = ("row", "column")[axis]
            raise ValueError(f"the blocks in {kind} {i} differ in their {kind}s: {sizes}")
        starts.append(starts[-1] + max(distinct, default=0))
    return starts


def _skip_rows(vectors: Vectors, row: int, itemsize: int) -> Vectors:
    """Returns the vectors without their first rows."""
    if not isinstance(vectors, Block):
        return None if vectors is None else vectors + row * itemsize
    address, row_stride, column_stride = vectors
    return Block(_skip_rows(address, row * row_stride, itemsize), row_stride, column_stride)


def _prepare_zero(workspace: Workspace, rows: int) -> Launch:
    """The product with a matrix of zeros, as the identity on one zero that every row reads."""
    zeros = Block(workspace.keep(workspace.backend.zeros(1, workspace.dtype)), 0, 0)
    identity = prepare_identity(workspace, rows)
    return lambda x, y, out, alpha, beta: identity(zeros, y, out, alpha, beta)
