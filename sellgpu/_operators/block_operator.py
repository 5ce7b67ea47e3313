"""The lazy operator that `block_array`, `vstack` and `hstack` return."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias

from .._backends import Backend
from .._base.types import DType
from .algebra import Algebra, Convert, Expression, copier, flip
from .blocks import BlockMap
from .products import linear_map_of

Grid: TypeAlias = Sequence[Sequence[Algebra | None]]


class BlockOperator(Expression):
    """A lazy matrix whose blocks are operators. In other expressions it is a leaf."""

    def __init__(self, grid: Grid, dtype: DType, backend: Backend, convert: Convert) -> None:
        # Stacks of stacks are flattened, so that a loop which appends blocks does not nest them.
        if all(len(row) == 1 for row in grid):
            grid = [[part] for (block,) in grid for part in self._stacked_in(block, axis=0)]
        elif len(grid) == 1:
            grid = [[part for block in grid[0] for part in self._stacked_in(block, axis=1)]]
        self._grid = grid
        super().__init__(BlockMap(backend, dtype, _each(linear_map_of, grid)), convert)

    @classmethod
    def _stacked_in(cls, block: Algebra | None, axis: int) -> list[Algebra | None]:
        """Returns the parts of a block that is a stack along that axis, or else the block."""
        if isinstance(block, cls):
            grid = block._grid  # noqa: SLF001
            if len(grid if axis else grid[0]) == 1:
                return [part for row in grid for part in row]
        return [block]

    def _with(self, grid: Grid) -> BlockOperator:
        return BlockOperator(grid, self.dtype, self._backend, self._convert)

    def _flipped(self, conjugate: bool) -> Algebra:
        return self._with(_each(partial(flip, conjugate=conjugate), zip(*self._grid, strict=True)))

    def _copied(self, conjugate: bool) -> BlockOperator:
        return self._with(_each(copier(conjugate), self._grid))

    def __copy__(self) -> BlockOperator:
        return self._with(self._grid)

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may hold only public names, and this one is defined in a higher layer.
        block_array = pkgutil.resolve_name("sellgpu:block_array")
        return partial(block_array, dtype=self.dtype), (self._grid,)


def _each(function: Callable[[Any], Any], grid: Iterable[Iterable[Any]]) -> list[list[Any]]:
    return [[block and function(block) for block in row] for row in grid]
