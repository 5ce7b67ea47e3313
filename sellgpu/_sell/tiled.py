"""A layout that is cut into tiles, which is what a product kernel works on."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from .._backends import Backend
from .._base.types import Array
from .._operators.interface import Launch, ProductWithDot
from .._operators.workspace import Workspace
from .column_values import after_scaling
from .in_order import in_users_order
from .launch_plan import Tiling
from .slice_layout import SliceLayout


class Tiled(ABC):
    """A layout and its tiling, of which only the values ever change.

    One subclass serves a grid of blocks, and one a CPU.
    """

    def __init__(self, backend: Backend, layout: SliceLayout, tiling: Tiling) -> None:
        self.layout, self.tiling = layout, tiling
        self.chunk_slice_map = map_chunks(backend, layout, tiling)

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes + self.chunk_slice_map.nbytes

    @property
    def bytes_read(self) -> int:
        """Counts those of the matrix in one product."""
        return self.layout.nbytes + self.tiling.blocks * self.chunk_slice_map.itemsize

    @property
    def filled_slots(self) -> int:
        return self.layout.nnz

    def prepare(self, workspace: Workspace, in_order: bool) -> Launch:
        """Prepares the product with vectors in the user's order, or `in_order` in the layout's."""
        if self.layout.shape[0] == 0:
            return lambda *vectors_and_factors: None
        product = (self.prepare_vector if workspace.count == 1 else self.prepare_block)(workspace)
        product, order = after_scaling(product, self.layout, workspace), self.layout.order
        return in_users_order(product, order, workspace) if order and not in_order else product

    @abstractmethod
    def prepare_vector(self, workspace: Workspace) -> Launch:
        """Prepares the slices' product with one vector."""

    def prepare_with_dot(self, workspace: Workspace, in_order: bool) -> ProductWithDot | None:
        """Does the same as `LinearMap.prepare_with_dot`."""
        return None

    @abstractmethod
    def prepare_block(self, workspace: Workspace) -> Launch:
        """Prepares the slices' product with `workspace.count` vectors."""


def map_chunks(backend: Backend, layout: SliceLayout, tiling: Tiling) -> Array:
    """Returns the first slice that each chunk touches, and then the last slice."""
    result, slices = backend.xp.empty(tiling.chunks + 1, np.int32), layout.slices
    backend.run("map_chunks", (), len(result), slices, len(slices), tiling.blocky, result)
    return result
