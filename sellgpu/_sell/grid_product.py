"""Launches the device code's product (`_kernels/product/product.cuh`)."""

from __future__ import annotations

import numpy as np

from .._backends.grid import Geometry, GridBackend
from .._backends.limits import LANES, SECTOR_BYTES
from .._backends.protocol import instantiation
from .._base.types import DType
from .._operators.interface import ONE, ZERO, Launch, ProductWithDot
from .._operators.workspace import Workspace
from . import launch_plan
from .layout import Sharing
from .slice_layout import SliceLayout
from .strips import Strips
from .tiled import Tiled


class GridTiled(Tiled):
    def __init__(
        self, backend: GridBackend, layout: SliceLayout, tiling: launch_plan.Tiling
    ) -> None:
        super().__init__(backend, layout, tiling)
        self._backend = backend
        # Kernels find shared values through this, so that `redirect` can reach a captured launch.
        self._values_address, indirection = None, 0
        if layout.shares_values:
            self._values_address = backend.asarray(np.array([backend.address(layout.values)], "u8"))
            indirection = backend.address(self._values_address)
        self._matrix = (*map(backend.address, layout.arrays), indirection)
        self._strips = Strips(backend, layout, self._matrix)

    def redirect(self, expanded: SliceLayout) -> None:
        """Makes all its launches, also those in graphs, read the values of `expanded`.

        That must come from `self.layout.expanded`. The old layout must not be read afterwards.
        """
        self._expanded = expanded  # which must live as long as those launches
        slices, scales = self.layout.slices, self.layout.column_values
        columns = (0, None) if scales is None else (len(scales), scales)
        self._backend.run(
            "redirect", (expanded.values.dtype,), max(len(slices), columns[0]),
            len(slices), slices, self._values_address, *columns, expanded.slices, expanded.values,
        )  # fmt: skip
        self._backend.synchronize()

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._strips.nbytes

    def prepare_block(self, workspace: Workspace) -> Launch:
        return self._strips.prepare(workspace)

    def prepare_vector(self, workspace: Workspace) -> Launch:
        return self._prepare_vector(workspace)

    def prepare_with_dot(self, workspace: Workspace, in_order: bool) -> ProductWithDot | None:
        backend, layout = self._backend, self.layout
        sees_whole_rows_and_x = layout.panels == 1 and layout.column_values is None
        pays = launch_plan.fused_dot_pays(layout.shape[0], backend.limits)
        if not (sees_whole_rows_and_x and pays) or (layout.order and not in_order):
            return None
        # Slices that are summed as a part of a run leave their 0.
        parts = backend.zeros(len(layout.slices), np.result_type(workspace.dtype, np.float64))
        return ProductWithDot(self._prepare_vector(workspace, workspace.keep(parts)), parts)

    def _prepare_vector(self, workspace: Workspace, dot_parts: int | None = None) -> Launch:
        backend, layout, dtype = self._backend, self.layout, workspace.dtype
        tiling = launch_plan.tiling_for(dtype, self.tiling, layout.profile, backend.limits)
        profile = layout.profile
        use = launch_plan.choose_cache_use(profile, tiling, dtype.itemsize, backend.limits)
        early = backend.limits.is_latency_bound(profile.slabs * LANES)
        carriers = tiling.blocks if profile.widest > tiling.block_width else 0
        hot_x = workspace.vectors(profile.hot_columns + 1) if profile.hot_columns else None
        product = backend.bind(
            self._kernel_name(dtype, tiling),
            Geometry(tiling.blocks, LANES, tiling.blocky, use.shared_bytes(dtype.itemsize), early),
            *(*self._matrix, backend.address(self.chunk_slice_map)),
            *(tiling.chunks, tiling.tile_chunks, tiling.warp_width, tiling.block_width),
            *(profile.slices, tiling.turn, use.queues, use.shared_hot, use.buffered_rows),
            workspace.counters(use.queues and (use.queues + 1) * SECTOR_BYTES // 4),
            workspace.counters(carriers),
            workspace.empty(2 * LANES * carriers, dtype),
            *(hot_x, dot_parts),
        )
        if profile.hot_columns:
            return self._after_gathering(product, workspace, hot_x)
        return self._by_panels(product, workspace) if layout.panels > 1 else product

    def _kernel_name(self, dtype: DType, tiling: launch_plan.Tiling) -> str:
        layout, flags = self.layout, ["true"] if tiling.light else []
        has_tables = layout.profile.sharing in (Sharing.TABLES, Sharing.COLUMNS)
        if self._backend.compiles_on_first_use and not has_tables:
            flags = [str(tiling.light).lower(), "false"]
        return instantiation("product", (layout.values.dtype, dtype, tiling.blocky, *flags))

    def _after_gathering(self, product: Launch, workspace: Workspace, hot_x: int | None) -> Launch:
        hot = self.layout.hot_columns
        gather = self._backend.bind_arrays(
            "gather_hot", (workspace.dtype,), len(hot) + 1, hot, hot_x
        )

        def launch(x: int, y: int | None, out: int, alpha: complex, beta: complex) -> None:
            gather(x)
            product(x, y, out, alpha, beta)

        return launch

    def _by_panels(self, product: Launch, workspace: Workspace) -> Launch:
        rows, panels = self.layout.shape[0], self.layout.panels
        parts = workspace.vectors(rows * panels)
        add_up = self._backend.bind_arrays("sum_panels", (workspace.dtype,), rows, panels, parts)

        def launch(x: int, y: int | None, out: int, alpha: complex, beta: complex) -> None:
            product(x, None, parts, ONE, ZERO)
            add_up(y, out, alpha, beta)

        return launch
