"""Launches on a grid of blocks, as on a GPU and in the tests' SIMT shim."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._base.indexing import ceil_div
from .._base.types import Array
from .limits import LANES
from .protocol import FINE, Backend, BoundKernel, Grain, instantiation


class Geometry(NamedTuple):
    """The shape of a launch."""

    blocks: int
    block_x: int
    block_y: int = 1
    shared_bytes: int = 0
    early: bool = False  # whether it may start while the kernel before it ends


class GridBackend(Backend):
    compiles_on_first_use = False  # and so has every instantiation of a kernel

    @abstractmethod
    def bind(self, name: str, geometry: Geometry, *arguments: Any) -> BoundKernel:
        """Any kernel of the device code."""

    def bind_arrays(
        self, kernel: str, types: Sequence[object], items: int, *arguments: Any, grain: Grain = FINE
    ) -> BoundKernel:
        if items == 0:
            return lambda *rest: None
        geometry = Geometry(self._count_blocks(items, grain), grain.per_block, early=grain.is_early)
        return self.bind(instantiation(kernel, types), geometry, items, *arguments)

    def _count_blocks(self, items: int, grain: Grain) -> int:
        most = self.limits.multiprocessors * self.limits.blocks_per_multiprocessor * 4
        if grain.waves:
            most = ceil_div(int(grain.waves * self.limits.warps * LANES), grain.per_block)
        return min(ceil_div(items, grain.per_block), most)

    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: Any
    ) -> BoundKernel:
        early = self.limits.is_latency_bound(elements)
        return self.bind(name, Geometry(blocks, block, early=early), *arguments)

    def assign(self, target: Array, source: Array) -> None:
        """Done by a kernel of ours, since CuPy's must be compiled, and flush subnormals."""
        if source.dtype == target.dtype == np.float16:  # the one type that it does not know
            source, target = source.view(np.uint16), target.view(np.uint16)
        elif source.dtype == np.float16:
            self.hold(source := source.astype(np.float32))
        assert target.dtype == source.dtype or target.dtype.char not in "?e"
        if source.shape != target.shape:
            source = self.xp.broadcast_to(source, target.shape)
        # The kernel takes the two longest axes, so that few launches are left for the others.
        axes = _merged_axes(source, target)
        by_length = sorted(range(len(axes)), key=lambda i: axes[i].length)
        *outer, rows, columns = (axes[i] for i in by_length[:-2] + sorted(by_length[-2:]))
        for index in np.ndindex(*(axis.length for axis in outer)):
            arguments = []
            for side, array in enumerate((source, target)):
                offset = sum(i * axis.strides[side] for i, axis in zip(index, outer, strict=True))
                code = ord(array.dtype.kind) * 256 + array.itemsize
                start = self.address(array) + offset
                arguments += [code, start, rows.strides[side], columns.strides[side]]
            count = rows.length * columns.length
            self.run("assign", (), count, columns.length, *arguments, grain=Grain(per_block=256))


class _Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # of each array


def _merged_axes(source: Array, target: Array) -> list[_Axis]:
    """Returns as few axes as will do, but at least two. The target's densest comes last."""
    axes = map(_Axis, target.shape, zip(source.strides, target.strides, strict=True))
    merged = [_Axis(1, (0, 0))] * 2
    for axis in sorted((a for a in axes if a.length != 1), key=lambda a: -abs(a.strides[1])):
        if len(merged) > 2 and merged[-1].strides == tuple(
            axis.length * stride for stride in axis.strides
        ):
            axis = axis._replace(length=merged.pop().length * axis.length)
        merged.append(axis)
    return merged[min(len(merged) - 2, 2) :]
