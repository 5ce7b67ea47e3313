"""What the two series for a step of `exp(h A) B` have in common."""

from __future__ import annotations

from typing import NamedTuple

from ..._base.types import Array
from ..._steps.sweep import MOST_COLUMNS
from .._sweeps import Norm, Sweeps
from .._vector_space import Panel, VectorSpace

TERMS_AT_ONCE = 6  # that are kept, and then added to the sums in one pass


class SeriesVectors(NamedTuple):
    """The memory of a series. It treats a block B as one long vector, row by row."""

    space: VectorSpace
    shape: tuple[int, ...]  # of B
    state: Panel  # the start of the step, with a norm near 1
    terms: Panel
    sums: Panel  # one for each time that the step passes

    def block(self, panel: Panel, index: int = 0) -> Array:
        return self.space.vector(panel, index).reshape(self.shape)


class StepResult(NamedTuple):
    """The outcome of a step that has passed its checks."""

    logarithms: Array  # of the factors that the sums still lack
    norm: float  # of the last sum


def column_norms(block: Array, space: VectorSpace) -> list[Norm]:
    """Returns the norms of the columns of a vector or a block, which may be on the host."""
    block, norms = block if block.ndim == 2 else block[:, None], []
    for first in range(0, block.shape[1], MOST_COLUMNS):
        part = space.backend.asarray(block[:, first : first + MOST_COLUMNS], space.dtype)
        sweeps = Sweeps(space.backend, space.ranks, space.dtype, part.shape[1])
        norms += sweeps.norms(part.reshape(-1))
    return norms
