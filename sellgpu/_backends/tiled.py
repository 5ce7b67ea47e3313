"""Launches the device code. The back ends that run it differ in where their kernels come from."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _plan
from .._format import LANES, SECTOR_BYTES, Array, Csr, DType, Layout
from .._plan import Tiling, ceil_div
from .product import ONE, ZERO, Launch, Scratch, exclusive
from .protocol import Backend, instantiation

FOR_EACH_THREADS = 64


class Geometry(NamedTuple):
    blocks: int
    block_x: int
    block_y: int = 1
    shared_bytes: int = 0
    early: bool = False  # whether it may start while the kernel before it ends


class TiledBackend(Backend):
    launches_early = False

    @abstractmethod
    def bind(self, name: str, geometry: Geometry, *arguments: complex) -> Callable[..., None]:
        """A kernel on the current stream, as a function of its remaining arguments."""

    def bind_for_each(self, name: str, items: int, *arguments: complex) -> Callable[..., None]:
        most = self.limits.multiprocessors * self.limits.blocks_per_multiprocessor * 4
        blocks = min(ceil_div(items, FOR_EACH_THREADS), most)
        return self.bind(name, Geometry(blocks, FOR_EACH_THREADS), items, *arguments)

    def launch(self, name: str, items: int, *arguments: complex) -> None:
        self.bind_for_each(name, items, *arguments)()

    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: complex
    ) -> Callable[..., None]:
        early = self.launches_early and self.limits.is_brief(elements)
        return self.bind(name, Geometry(blocks, block, early=early), *arguments)

    def prepare(
        self, layout: Layout, tiling: Tiling, chunk_slice_map: Array, dtype: DType, scratch: Scratch
    ) -> Launch:
        if tiling.blocks == 0:
            return lambda *vectors_and_factors: None
        profile = layout.profile
        use = _plan.choose_cache_use(profile, tiling, dtype.itemsize, self.limits)
        early = self.launches_early and self.limits.is_brief(profile.columns * LANES)
        carriers = tiling.blocks if profile.widest > tiling.block_width else 0
        hot_x = scratch.empty(profile.hot_columns and profile.hot_columns + 1, dtype)
        product = self.bind(
            instantiation("product", (layout.values.dtype, dtype, tiling.blocky)),
            Geometry(tiling.blocks, LANES, tiling.blocky, use.shared_bytes(dtype.itemsize), early),
            *map(self.address, (*layout.arrays, chunk_slice_map)),
            *(tiling.chunks, tiling.tile_chunks, tiling.warp_width, tiling.block_width),
            *(use.queues, use.shared_hot, use.buffered_rows),
            scratch.counters(use.queues and (use.queues + 1) * SECTOR_BYTES // 4),
            scratch.counters(carriers),
            scratch.empty(2 * LANES * carriers, dtype),
            hot_x,
        )
        if profile.hot_columns:
            return self._after_gathering(product, layout, dtype, hot_x)
        return self._by_panels(product, layout, dtype, scratch) if layout.panels > 1 else product

    def _after_gathering(self, product: Launch, layout: Layout, dtype: DType, hot_x: int) -> Launch:
        name, hot = instantiation("gather_hot", (dtype,)), layout.hot_columns
        gather = self.bind_for_each(name, len(hot) + 1, self.address(hot), hot_x)

        def launch(x: int, y: int, out: int, alpha: complex, beta: complex) -> None:
            gather(x)
            product(x, y, out, alpha, beta)

        return exclusive(launch)

    def _by_panels(self, product: Launch, layout: Layout, dtype: DType, scratch: Scratch) -> Launch:
        rows, panels = layout.shape[0], layout.panels
        parts = scratch.empty(rows * panels, dtype)
        add_up = self.bind_for_each(instantiation("sum_panels", (dtype,)), rows, panels, parts)

        def launch(x: int, y: int, out: int, alpha: complex, beta: complex) -> None:
            product(x, 0, parts, ONE, ZERO)
            add_up(y, out, alpha, beta)

        return exclusive(launch)

    def assemble(self, shape: tuple[int, int], rows: Array, columns: Array, data: Array) -> Csr:
        xp = self.xp
        if len(data) == 0:
            return Csr(shape, xp.zeros(shape[0] + 1, np.int64), xp.empty(0, np.int32), data)
        keys = rows.astype(np.int64) * shape[1] + columns
        order = xp.argsort(keys, kind="stable")
        keys, data = keys[order], data[order]
        del order
        starts_run = xp.ones(len(keys) + 1, bool)
        xp.not_equal(keys[1:], keys[:-1], out=starts_run[1:-1])
        if not starts_run.all():
            starts = xp.flatnonzero(starts_run)
            keys, terms, data = keys[starts[:-1]], data, xp.empty(len(starts) - 1, data.dtype)
            self.run("sum_runs", (data.dtype,), len(data), starts, terms, data)
        indptr = xp.searchsorted(keys, xp.arange(shape[0] + 1) * shape[1])
        return Csr(shape, indptr, (keys % shape[1]).astype(np.int32), data)
