"""Launches the device code. The back ends that run it differ in where their kernels come from."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from .. import _plan
from .._format import LANES, SECTOR_BYTES, Array, Csr, DType, Layout
from .._plan import Tiling, ceil_div
from .protocol import Backend, instantiation

# Takes blocks, block x, block y, bytes of dynamic shared memory, whether to launch early, the
# current stream, and then the kernel's own arguments.
Launcher: TypeAlias = Callable[..., None]
# Takes x, y, out, alpha and beta.
BoundLaunch: TypeAlias = Callable[[int, int, int, complex, complex], None]

FOR_EACH_THREADS = 64
PER_THREAD_STREAM = 2  # CUDA's handle for what is another stream in each thread


class TiledBackend(Backend):
    launches_early = False  # whether a kernel can start while the one before it ends

    @abstractmethod
    def kernel(self, name: str) -> Launcher: ...

    @abstractmethod
    def stream(self) -> int:
        """The current stream's handle."""

    def launcher(self, name: str, items: int, *arguments: complex) -> Launcher:
        """A `for_each` kernel on the current stream, with its first arguments bound."""
        most = self.limits.multiprocessors * self.limits.blocks_per_multiprocessor * 4
        blocks = min(ceil_div(items, FOR_EACH_THREADS), most)
        geometry = (blocks, FOR_EACH_THREADS, 1, 0, False, self.stream())
        return partial(self.kernel(name), *geometry, items, *arguments)

    def launch(self, name: str, items: int, *arguments: complex) -> None:
        self.launcher(name, items, *arguments)()

    def bind(self, layout: Layout, tiling: Tiling, chunk_slice_map: Array) -> TiledProduct:
        return TiledProduct(self, layout, tiling, chunk_slice_map)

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


class TiledProduct:
    """One matrix's product. Each stream and dtype gets its own scratch on first use."""

    def __init__(
        self, backend: TiledBackend, layout: Layout, tiling: Tiling, chunk_slice_map: Array
    ) -> None:
        self._backend = backend
        self._layout = layout
        self._tiling = tiling
        self._chunk_slice_map = chunk_slice_map
        self._launches: dict[tuple[object, DType], BoundLaunch] = {}
        self._scratch: list[Array] = []

    @property
    def scratch_bytes(self) -> int:
        return sum(array.nbytes for array in self._scratch)

    def __call__(
        self, dtype: DType, x: int, y: int, out: int, alpha: complex, beta: complex
    ) -> None:
        stream = self._backend.stream()
        key = ((stream, threading.get_ident()) if stream == PER_THREAD_STREAM else stream, dtype)
        launch = self._launches.get(key)
        if launch is None:
            launch = self._prepare(dtype)
            # Scratch that is zeroed inside a graph is not zero for calls outside it.
            if not self._backend.capturing():
                self._launches[key] = launch
        launch(x, y, out, alpha, beta)

    def _allocate(self, count: int, dtype: DType, zeroed: bool = False) -> int:
        xp = self._backend.xp
        self._scratch.append(array := (xp.zeros if zeroed else xp.empty)(count, dtype))
        return self._backend.address(array)

    def _prepare(self, dtype: DType) -> BoundLaunch:
        backend, layout, tiling = self._backend, self._layout, self._tiling
        if tiling.blocks == 0:
            return lambda *vectors_and_factors: None
        hot = len(layout.hot_columns) and len(layout.hot_columns) + 1
        hot_x, counter = self._allocate(hot, dtype), np.dtype(np.uint32)
        uses = _plan.choose_cache_use(layout.profile, tiling, dtype.itemsize, backend.limits)
        brief = backend.limits.is_brief(layout.profile.columns * LANES)
        carriers = tiling.blocks if layout.profile.widest > tiling.block_width else 0
        product = partial(
            backend.kernel(instantiation("product", (layout.values.dtype, dtype, tiling.blocky))),
            *(tiling.blocks, LANES, tiling.blocky, uses.shared_bytes(dtype.itemsize)),
            *(backend.launches_early and brief, backend.stream()),
            *map(backend.address, (*layout.arrays, self._chunk_slice_map)),
            *(tiling.chunks, tiling.tile_chunks, tiling.warp_width, tiling.block_width),
            *(uses.queues, uses.shared_hot, uses.buffered_rows),
            self._allocate(
                uses.queues and (uses.queues + 1) * SECTOR_BYTES // 4, counter, zeroed=True
            ),
            self._allocate(carriers, counter, zeroed=True),
            self._allocate(2 * LANES * carriers, dtype),
            hot_x,
        )
        if hot:
            return self._after_gathering(product, dtype, hot_x)
        return self._by_panels(product, dtype) if layout.panels > 1 else product

    # Two launches share scratch below. The lock keeps threads on one stream from interleaving.

    def _after_gathering(self, product: BoundLaunch, dtype: DType, hot_x: int) -> BoundLaunch:
        backend, hot, lock = self._backend, self._layout.hot_columns, threading.Lock()
        name = instantiation("gather_hot", (dtype,))
        gather = backend.launcher(name, len(hot) + 1, backend.address(hot), hot_x)

        def launch(x: int, y: int, out: int, alpha: complex, beta: complex) -> None:
            with lock:
                gather(x)
                product(x, y, out, alpha, beta)

        return launch

    def _by_panels(self, product: BoundLaunch, dtype: DType) -> BoundLaunch:
        rows, panels, lock = self._layout.shape[0], self._layout.panels, threading.Lock()
        parts = self._allocate(rows * panels, dtype)
        add_up = self._backend.launcher(instantiation("sum_panels", (dtype,)), rows, panels, parts)

        def launch(x: int, y: int, out: int, alpha: complex, beta: complex) -> None:
            with lock:
                product(x, 0, parts, 1 + 0j, 0j)
                add_up(y, out, alpha, beta)

        return launch
