"""The `cpu` back end: compiled C++ on threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import scipy.sparse

from .. import _cpu
from .._format import Array, Csr, DType, Layout
from .._plan import DeviceLimits, Tiling
from .product import Block, BlockLaunch, Launch, Scratch
from .protocol import Backend, Unavailable, instantiation

# Less work than this is done before another thread has woken.
ITEMS_PER_THREAD = 256
COLUMNS_PER_THREAD = 2048
ELEMENTS_PER_THREAD = 1 << 16
VECTORS_PER_PASS = 8  # at least; threads meet after each pass over the matrix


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
        self.simd = _instruction_set()

    def describe(self) -> str:
        return f"{self.threads} threads, {self.simd}"

    def launch(self, name: str, items: int, *arguments: complex) -> None:
        _cpu.bind(name, self._threads_for(items, ITEMS_PER_THREAD), items, *arguments)()

    def prepare(
        self, layout: Layout, tiling: Tiling, chunk_slice_map: Array, dtype: DType, scratch: Scratch
    ) -> Launch:
        return self._bind_product("product", layout, tiling, chunk_slice_map, dtype, 1)

    def prepare_blocks(
        self, layout: Layout, tiling: Tiling, chunk_slice_map: Array, dtype: DType, scratch: Scratch
    ) -> BlockLaunch:
        def launch(
            count: int, x: Block, y: Block, out: Block, alpha: complex, beta: complex
        ) -> None:
            kernel = bind(min(count, VECTORS_PER_PASS))
            kernel(count, *x, *y, *out, alpha, beta)

        bind = cache(
            partial(self._bind_product, "block_product", layout, tiling, chunk_slice_map, dtype)
        )
        return launch

    def _bind_product(
        self,
        kernel: str,
        layout: Layout,
        tiling: Tiling,
        chunk_slice_map: Array,
        dtype: DType,
        vectors: int,
    ) -> Callable[..., None]:
        return _cpu.bind(
            instantiation(kernel, (self.simd, layout.values.dtype, dtype)),
            self._threads_for(layout.profile.columns * vectors, COLUMNS_PER_THREAD),
            *map(self.address, (*layout.arrays, chunk_slice_map)),
            *(tiling.chunks, tiling.blocky, layout.profile.widest),
        )

    def _threads_for(self, work: int, work_per_thread: int) -> int:
        return min(self.threads, work // work_per_thread + 1)

    def bind_sweep(
        self, name: str, elements: int, blocks: int, block: int, *arguments: complex
    ) -> Callable[..., None]:
        return _cpu.bind(name, self._threads_for(elements, ELEMENTS_PER_THREAD), *arguments)

    def assemble(self, shape: tuple[int, int], rows: Array, columns: Array, data: Array) -> Csr:
        a = scipy.sparse.coo_array((data, (rows, columns)), shape).tocsr()
        return Csr(shape, a.indptr.astype(np.int64), a.indices.astype(np.int32, copy=False), a.data)


def _instruction_set() -> str:
    name = os.environ.get("SELLGPU_SIMD") or _cpu.instruction_sets[0]
    if name not in _cpu.instruction_sets:
        raise Unavailable(
            f"SELLGPU_SIMD must be one of {_cpu.instruction_sets} on this processor, not {name!r}"
        )
    return name
