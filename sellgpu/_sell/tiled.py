"""A layout that is cut into tiles, which is what a product kernel works on."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from .._backends import Backend
from .._base.types import Array
from .._operators.interface import Launch, ProductWithDot
from .._operators.workspace import Workspace
from .layout import Layout
from .plan import Tiling


class Tiled(ABC):
    """A layout and its tiling, of which only the values ever change.

    One subclass serves a grid of blocks, and one a CPU.
    """

    def __init__(self, backend: Backend, layout: Layout, tiling: Tiling) -> None:
        self.layout, self.tiling = layout, tiling
        self.chunk_slice_map = map_chunks(backend, layout, tiling)

    @property
    def nbytes(self) -> int:
        return self.layout.nbytes + self.chunk_slice_map.nbytes

    @abstractmethod
    def prepare_vector(self, workspace: Workspace) -> Launch:
        """Prepares the product with one vector."""

    def prepare_with_dot(self, workspace: Workspace) -> ProductWithDot | None:
        """Does the same as `LinearMap.prepare_with_dot`."""
        return None

    def prepare_scattering(self, workspace: Workspace) -> Launch | None:
        """Prepares a product that has y and its result in the user's order, if there is one."""
        return None

    @abstractmethod
    def prepare_block(self, workspace: Workspace) -> Launch:
        """Prepares the product with `workspace.count` vectors."""


def map_chunks(backend: Backend, layout: Layout, tiling: Tiling) -> Array:
    """Returns the first slice that each chunk touches, and then the last slice."""
    result, slices = backend.xp.empty(tiling.chunks + 1, np.int32), layout.slices
    backend.run("map_chunks", (), len(result), slices, len(slices), tiling.blocky, result)
    return result
