"""The `cpu` back end: compiled C++ on threads."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse

from .. import _cpu
from .._format import Array, Csr, DType, Layout
from .._plan import DeviceLimits, Tiling
from .product import Block, BlockLaunch, Launch, Scratch
from .protocol import Backend, instantiation

# Less work than this is done before another thread has woken.
ITEMS_PER_THREAD = 256
COLUMNS_PER_THREAD = 2048
ELEMENTS_PER_THREAD = 1 << 16


class CpuBackend(Backend):
    name = "cpu"
    # The same on every machine, so that the layout and the bits do not depend on the threads.
    limits = DeviceLimits(
        multiprocessors=4,
        threads_per_multiprocessor=1024,
        blocks_per_multiprocessor=16,
        registers_per_multiprocessor=1 << 16,
        l1_bytes=0,
        l2_bytes=0,
    )

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def describe(self) -> str:
        return f"{self.threads} threads"

    def launch(self, name: str, items: int, *arguments: complex) -> None:
        threads = min(self.threads, items // ITEMS_PER_THREAD + 1)
        _cpu.bind(name, threads, items, *arguments)()

    def prepare(
        self, layout: Layout, tiling: Tiling, chunk_slice_map: Array, dtype: DType, scratch: Scratch
    ) -> Launch:
        return _cpu.bind(
            instantiation("cpu_product", (layout.values.dtype, dtype)),
            min(self.threads, layout.profile.columns // COLUMNS_PER_THREAD + 1),
            tiling.blocks,
            *map(self.address, (*layout.arrays, chunk_slice_map)),
            *(tiling.chunks, tiling.tile_chunks, tiling.blocky),
        )

    def prepare_blocks(
        self, layout: Layout, tiling: Tiling, chunk_slice_map: Array, dtype: DType, scratch: Scratch
    ) -> BlockLaunch:
        kernel = _cpu.bind(
            instantiation("cpu_block_product", (layout.values.dtype, dtype)),
            min(self.threads, layout.profile.columns // COLUMNS_PER_THREAD + 1),
            tiling.blocks,
            *map(self.address, (*layout.arrays, chunk_slice_map)),
            *(tiling.chunks, tiling.tile_chunks, tiling.blocky),
        )

        def launch(
            count: int, x: Block, y: Block, out: Block, alpha: complex, beta: complex
        ) -> None:
            kernel(count, *x, *y, *out, alpha, beta)

        return launch

    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: complex
    ) -> Callable[..., None]:
        return _cpu.bind(name, min(self.threads, elements // ELEMENTS_PER_THREAD + 1), *arguments)

    def assemble(self, shape: tuple[int, int], rows: Array, columns: Array, data: Array) -> Csr:
        a = scipy.sparse.coo_array((data, (rows, columns)), shape).tocsr()
        return Csr(shape, a.indptr.astype(np.int64), a.indices.astype(np.int32, copy=False), a.data)
