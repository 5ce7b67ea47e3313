"""A SELL matrix as a `LinearMap`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeAlias

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.cpu import CpuBackend
from .._backends.grid import GridBackend
from .._base.locks import Guard
from .._base.types import Array, DType
from .._csr.arrays import Csr
from .._csr.pattern import are_twins
from .._csr.permutation import Order
from .._csr.sums import infinity_norm
from .._csr.values import cast
from .._operators.interface import Launch, LinearMap, ProductWithDot
from .._operators.workspace import Workspace, Workspaces
from . import launch_plan
from .convert import reorder_to_sell, to_sell
from .cpu_product import CpuTiled
from .grid_product import GridTiled
from .in_order import InOrder
from .layout import Layout
from .options import Options, storage_type
from .patch_convert import to_patches
from .patch_layout import PatchLayout
from .patch_product import PatchTiled
from .slice_layout import SliceLayout
from .tiled import Tiled

AnyTiled: TypeAlias = Tiled | PatchTiled


def tile(backend: Backend, layout: Layout, options: Options) -> AnyTiled:
    tiled = _tile_on_this_stream(backend, layout, options)
    backend.synchronize()  # from here on any stream may use it
    return tiled


def _tile_on_this_stream(backend: Backend, layout: Layout, options: Options) -> AnyTiled:
    geometry = options.blocky, options.chunks_per_block
    if isinstance(layout, PatchLayout):
        assert isinstance(backend, GridBackend)
        return PatchTiled(
            backend, layout, launch_plan.choose_patch_tiling(layout.profile, *geometry)
        )
    assert isinstance(layout, SliceLayout)
    tiling = launch_plan.choose_tiling(layout.profile, backend.limits, *geometry)
    if isinstance(backend, CpuBackend):
        return CpuTiled(backend, layout, tiling)
    assert isinstance(backend, GridBackend)
    return GridTiled(backend, layout, tiling)


class Stored(LinearMap):
    """One orientation of a matrix. It moves by a single assignment to `tiled`."""

    reads = ()  # no other map, as `changes.py` wants to know

    def __init__(self, backend: Backend, dtype: DType, tiled: AnyTiled, options: Options) -> None:
        super().__init__(backend, dtype, tiled.layout.shape)
        self.tiled, self._options = tiled, options
        self.order = tiled.layout.order  # which it keeps when it moves
        self._users, self._copiers = Workspaces(), Workspaces()
        self._is_twin = self._was_captured = self._has_stale_launches = False
        self._norm: float | None = None
        self._guard = Guard()
        self._redirect_graphs: Callable[[], None] = _nothing

    @classmethod
    def convert(
        cls,
        backend: Backend,
        csr: Csr,
        dtype: DType,
        options: Options,
        share_values: bool = True,
        patches: Order | bool = False,
    ) -> Stored:
        """With `patches`, it seeks those first. An `Order` has them for the same pattern."""
        stored_type = storage_type(dtype, options.storage_dtype)
        csr = csr._replace(data=cast(backend, csr.data, stored_type, "storage_dtype"))
        given, layout = (backend, csr, dtype, options), None
        if patches:
            layout = to_patches(*given, patches if isinstance(patches, Order) else None)
        tiled = tile(backend, layout or reorder_to_sell(*given, share_values), options)
        return cls(backend, dtype, tiled, options)

    def prepare(self, workspace: Workspace, in_order: bool = False) -> Launch:
        return self._lend(workspace).prepare(workspace, in_order)

    def prepare_with_dot(
        self, workspace: Workspace, in_order: bool = False
    ) -> ProductWithDot | None:
        return self._lend(workspace).prepare_with_dot(workspace, in_order)

    def in_order(self, order: Order) -> LinearMap | None:
        if order is self.order:
            prepare, with_dot = self.prepare, self.prepare_with_dot
            return InOrder(self, partial(prepare, in_order=True), partial(with_dot, in_order=True))
        return InOrder(self, partial(self._prepare_diagonal, order)) if self._is_diagonal else None

    def entries(self) -> Csr:
        csr = self.layout.to_csr(self.backend)
        return csr._replace(data=self.backend.asarray(csr.data, self.dtype))

    def infinity_norm(self, workspace: Workspace) -> float:
        self._copiers.add(workspace)
        if (norm := self._norm) is None:
            with (backend := self.backend).at_once():
                norm = self._norm = infinity_norm(backend, self.layout.to_csr(backend))
        return norm

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        if k != 0:
            return super().diagonal(k)
        return self.backend.asarray(self.layout.read_diagonal(self.backend), self.dtype)

    def _lend(self, workspace: Workspace) -> AnyTiled:
        """Returns its arrays for a launch, which it will tell when it moves."""
        self._users.add(workspace)  # first, so that a move in another thread cannot be missed
        if self.backend.capturing():
            with self._guard.lock:
                # A graph keeps its addresses, so new values could not part the twins afterwards.
                if self._is_twin:
                    self._move_to(self.copy().tiled)
            self._was_captured = True
        return workspace.hold(self.tiled)

    @cached_property
    def _is_diagonal(self) -> bool:
        backend, rows = self.backend, self.shape[0]
        if self.shape != (rows, self.layout.nnz):
            return False
        csr, numbers = self.layout.to_csr(backend), partial(primitives.arange, backend)
        diagonal = csr._replace(indptr=numbers(rows + 1), indices=numbers(rows, "i4"))
        return are_twins(backend, csr, diagonal, conjugated=False)

    def _prepare_diagonal(self, order: Order, workspace: Workspace) -> Launch:
        """Multiplies by a copy of its values in that order."""
        backend, dtype = self.backend, workspace.dtype
        self._copiers.add(workspace)
        values = primitives.gather(backend, self.layout.to_csr(backend).data, order.rows)
        diagonal = workspace.keep(backend.asarray(values, dtype))
        return backend.bind_arrays(
            "multiply_by_diagonal", (dtype,), len(values), diagonal, grain=primitives.LIGHT
        )

    def expire_copies(self) -> None:
        """Makes the launches that have a copy of its values, or their norm, take a new one."""
        self._norm = None
        for workspace in self._copiers:
            workspace.expire()

    def copy(self) -> Stored:
        """Returns a matrix with the same bits and values of its own, for any stream."""
        with self.backend.at_once():
            return self.with_layout(self.layout.with_own_values(self.backend))

    def twin(self) -> Stored:
        """Returns another matrix on the same arrays. It must `unshare` before this one does."""
        twin = Stored(self.backend, self.dtype, self.tiled, self._options)
        twin._is_twin = True
        return twin

    def unshare(self) -> None:
        """Moves to values of its own, one for every slot, if it must. Its slices keep their rows.

        Launches go on reading the old arrays until `expire_launches` is called.
        """
        backend, old = self.backend, self.tiled
        if isinstance(old, PatchTiled):  # whose pairs can take any values
            return self._move_to(self.copy().tiled) if self._is_twin else None
        if not (self._is_twin or old.layout.shares_values):
            return None
        if self._was_captured:
            # A graph cannot be prepared again, so the slices must keep their widths too.
            assert isinstance(old, GridTiled)
            layout = old.layout.expanded(backend)
            self._redirect_graphs = partial(old.redirect, layout)
        else:
            layout = self.unshared_layout()
        return self._move_to(tile(backend, layout, self._options))

    def _move_to(self, tiled: AnyTiled) -> None:
        self._has_stale_launches = True
        self.tiled, self._is_twin = tiled, False

    def unshared_layout(self) -> SliceLayout:
        """Converts it again, with a value for every slot. Its slices keep their rows."""
        backend, old = self.backend, self.layout
        if isinstance(old, PatchLayout):
            return reorder_to_sell(backend, old.to_csr(backend), self.dtype, Options(), False)
        options = replace(self._options, slice_height=old.slice_height, sigma=old.sigma)
        csr = replace(old, order=None).to_csr(backend)
        return to_sell(backend, csr, self.dtype, options, self.order, share_values=False)

    def with_layout(self, layout: Layout) -> Stored:
        """Returns a matrix with its options, for the current stream only. This does not wait."""
        tiled = _tile_on_this_stream(self.backend, layout, self._options)
        return Stored(self.backend, self.dtype, tiled, self._options)

    def expire_launches(self) -> None:
        """Makes all launches follow the matrix, if it has moved."""
        if self._has_stale_launches:
            for workspace in self._users:
                workspace.expire()
            self._redirect_graphs()
            self._redirect_graphs, self._has_stale_launches = _nothing, False

    @property
    def layout(self) -> Layout:
        return self.tiled.layout

    @property
    def tiling(self) -> launch_plan.Tiling:
        return self.tiled.tiling


def _nothing() -> None:
    pass
