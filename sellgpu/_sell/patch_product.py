"""Launches the products of a matrix in patches (`_kernels/product/patch_product.cuh`)."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._backends.grid import Geometry, GridBackend
from .._backends.limits import LANES
from .._backends.protocol import instantiation
from .._base.indexing import ceil_div
from .._base.locks import Guard
from .._base.types import Array
from .._operators.interface import Launch, ProductWithDot
from .._operators.workspace import Vectors, Workspace
from . import launch_plan
from .convert import reorder_to_sell
from .grid_product import GridTiled
from .options import Options
from .patch_layout import PatchLayout, count_copiers


class Copy(NamedTuple):
    """The matrix in plain slices, and the number of each slot's entry in the patches."""

    tiled: GridTiled
    numbers: Array


class PatchTiled:
    """Patches and their tiling. Its launches take vectors in the user's order or the stored one.

    A block of vectors does not fit in shared memory. So the first one makes a `Copy` for its order,
    whose launches fetch new values when there are any.
    """

    def __init__(
        self, backend: GridBackend, layout: PatchLayout, tiling: launch_plan.Tiling
    ) -> None:
        self._backend, self.layout, self.tiling = backend, layout, tiling
        self._copies: dict[bool, Copy] = {}
        self._guard = Guard()

    @property
    def nbytes(self) -> int:
        copies = [part.nbytes for copy in list(self._copies.values()) for part in copy]
        return self.layout.nbytes + sum(copies)

    @property
    def bytes_read(self) -> int:
        return self.layout.bytes_read

    @property
    def filled_slots(self) -> int:
        return self.layout.nnz - self.layout.pairs

    def prepare(self, workspace: Workspace, in_order: bool) -> Launch:
        if workspace.count == 1:
            return self._prepare_vector(workspace, in_order, None)
        return self._prepare_block(workspace, in_order)

    def prepare_with_dot(self, workspace: Workspace, in_order: bool) -> ProductWithDot | None:
        backend, layout = self._backend, self.layout
        if not launch_plan.fused_dot_pays(layout.shape[0], backend.limits):
            return None
        parts = backend.zeros(layout.profile.slices, np.result_type(workspace.dtype, np.float64))
        launch = self._prepare_vector(workspace, in_order, workspace.keep(parts))
        return ProductWithDot(launch, parts)

    def _layout_for(self, in_order: bool) -> PatchLayout:
        return replace(self.layout, order=None) if in_order else self.layout

    def _prepare_vector(self, workspace: Workspace, in_order: bool, parts: int | None) -> Launch:
        layout, tiling, dtype = self._layout_for(in_order), self.tiling, workspace.dtype
        # Further blocks would idle, and the numbers of their first rows could overflow.
        blocks = min(tiling.blocks, ceil_div(layout.shape[0], layout.sigma))
        return self._backend.bind(
            instantiation("patch_product", (layout.values.dtype, dtype)),
            Geometry(blocks, LANES, tiling.blocky, layout.room * dtype.itemsize),
            *(*layout.slices, *layout.numbering, *layout.contents, parts),
        )

    def _prepare_block(self, workspace: Workspace, in_order: bool) -> Launch:
        backend = self._backend
        with self._guard.lock:
            if in_order not in self._copies:
                with backend.at_once():
                    copy = self._copy(self._layout_for(in_order))
                self._copies[in_order] = copy
        tiled, numbers = self._copies[in_order]
        seen = workspace.counters(2 * count_copiers(backend))
        follow = self.layout.bind_copy(backend, numbers, tiled.layout.values, seen)
        product = tiled.prepare(workspace, in_order=False)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            follow()
            product(x, y, out, alpha, beta)

        return launch

    def _copy(self, patches: PatchLayout) -> Copy:
        backend, dtype = self._backend, patches.profile.dtype
        # In this matrix, each value's bits are the number of its entry.
        csr = patches.number_entries(backend)
        csr = csr._replace(data=csr.data.view(np.float32))
        layout = reorder_to_sell(backend, csr, dtype, Options(), share_values=False)
        del csr
        numbers = layout.values.view(np.int32)
        layout = replace(layout, values=backend.xp.empty(len(numbers), patches.values.dtype))
        patches.bind_copy(backend, numbers, layout.values)()
        tiling = launch_plan.choose_tiling(layout.profile, backend.limits)
        return Copy(GridTiled(backend, layout, tiling), numbers)
