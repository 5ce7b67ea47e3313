"""Launches the product with a block of vectors, strip by strip (`_kernels/product/strip.cuh`)."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial

from .._backends.grid import Geometry, GridBackend
from .._backends.limits import LANES, PACKET_BYTES
from .._backends.protocol import BoundKernel, instantiation
from .._base.indexing import ceil_div
from .._base.types import Array, DType
from .._operators.interface import ONE, ZERO, Launch
from .._operators.workspace import Block, Vectors, Workspace, as_block
from . import launch_plan
from .launch_plan import STRIP_WARPS, Strip
from .slice_layout import SliceLayout
from .tiled import map_chunks

MAX_BLOCKS_PER_TILE = 16


class Strips:
    """A layout with tiles of its own for products with blocks."""

    def __init__(self, backend: GridBackend, layout: SliceLayout, arrays: tuple[int, ...]) -> None:
        """`arrays` are the first arguments of both product kernels."""
        self._backend, self._layout = backend, layout
        tiling = launch_plan.choose_strip_tiling(layout.profile, backend.limits)
        self._tiles = tiling.blocks
        self._carriers = tiling.blocks if layout.profile.widest > tiling.block_width else 0
        self._chunk_slice_map = map_chunks(backend, layout, tiling)
        self.nbytes: int = self._chunk_slice_map.nbytes
        self._matrix = (
            *arrays,
            *map(backend.address, (layout.hot_columns, self._chunk_slice_map)),
            *(tiling.blocky, tiling.warp_width, tiling.block_width),
        )

    def prepare(self, workspace: Workspace) -> Launch:
        counters, temporary = workspace.counters(self._carriers), workspace.temporaries()
        return partial(self._launch, workspace.dtype, workspace.count, counters, temporary)

    def _launch(
        self,
        dtype: DType,
        count: int,
        counters: int,
        temporary: Callable[[tuple[int, ...], DType], Array],
        x: Block,
        y: Vectors,
        out: Block,
        alpha: complex,
        beta: complex,
    ) -> None:
        backend, layout, itemsize, y = self._backend, self._layout, dtype.itemsize, as_block(y)
        in_packets = _is_in_packets(x, count, itemsize)
        gathers = not in_packets and launch_plan.interleaving_pays(layout.profile)
        scatters = gathers and layout.profile.sorted and out.column_stride != 1
        in_parts = scatters or layout.panels > 1
        strip = launch_plan.choose_strip(count, itemsize, in_packets or gathers)
        step = strip.width(itemsize)
        if not (gathers or in_parts or self._carriers):
            per_tile = min(ceil_div(count, step), MAX_BLOCKS_PER_TILE)
            return self._bind(dtype, strip, counters, per_tile)(
                None, count, *x, *y, *out, alpha, beta
            )

        # Scratch is for one strip, so that it does not grow with the block.
        (rows, columns), panels = layout.shape, layout.panels
        kernel, packets = self._bind(dtype, strip, counters, 1), step * itemsize // PACKET_BYTES
        lengths = (columns * gathers, rows * panels * in_parts, self._carriers * 2 * LANES)
        scratch = temporary((sum(lengths), step), dtype)
        offsets = itertools.accumulate(lengths[:-1], initial=0)
        x_by_rows, parts, carries = (
            backend.address(scratch) + i * step * itemsize for i in offsets
        )
        for first in range(0, count, step):
            width = min(step, count - first)
            source, addend, target = (block.after(first, itemsize) for block in (x, y, out))
            if gathers:
                backend.run(
                    "interleave", (dtype,), columns * packets, packets, width, x_by_rows, *source
                )
                source = Block(x_by_rows, step, 1)
            if in_parts:
                whole = step if gathers else width  # packets, as an interleaved x has
                kernel(carries, whole, *source, *as_block(None), parts, step, 1, ONE, ZERO)
                backend.run(
                    "deinterleave", (dtype,), rows * packets,
                    packets, width, panels, parts, *addend, *target, alpha, beta,
                )  # fmt: skip
            else:
                kernel(carries, width, *source, *addend, *target, alpha, beta)

    def _bind(self, dtype: DType, strip: Strip, counters: int, per_tile: int) -> BoundKernel:
        return self._backend.bind(
            instantiation("block_product", (self._layout.values.dtype, dtype, *strip)),
            Geometry(self._tiles * per_tile, LANES, STRIP_WARPS),
            *(*self._matrix, counters, per_tile),
        )


def _is_in_packets(x: Block, count: int, itemsize: int) -> bool:
    """Tells whether the rows of `x` are whole, aligned packets."""
    row_bytes = x.row_stride * itemsize
    aligned = (x.address | row_bytes | count * itemsize) % PACKET_BYTES == 0
    return x.column_stride == 1 and aligned and abs(row_bytes) < 2**31
