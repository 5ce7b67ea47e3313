"""Launches the CPU's product (`csrc/cpu/product.cpp`)."""

from __future__ import annotations

import numpy as np

from .._backends.cpu import CpuBackend
from .._backends.limits import PACKET_BYTES, SECTOR_BYTES
from .._backends.protocol import BoundKernel, instantiation
from .._base.types import DType
from .._operators.interface import Launch
from .._operators.workspace import Block, Vectors, Workspace, as_block
from .launch_plan import Tiling
from .slice_layout import SliceLayout
from .tiled import Tiled

BYTES_PER_THREAD = 800_000
SLAB_BYTES = 64  # a slab that is not read, such as a stencil's, takes as long as this many bytes
VECTORS_PER_PASS = 8  # at least; threads meet after each pass over the matrix
DIAGONAL_BYTES = 8


class CpuTiled(Tiled):
    def __init__(self, backend: CpuBackend, layout: SliceLayout, tiling: Tiling) -> None:
        super().__init__(backend, layout, tiling)
        self._backend = backend
        self._bytes = layout.nbytes + layout.profile.slabs * SLAB_BYTES
        self._matrix = (
            *map(backend.address, (*layout.arrays, self.chunk_slice_map)),
            *(tiling.chunks, tiling.blocky, layout.profile.widest),
            *(layout.indices.nbytes // SECTOR_BYTES, *layout.shape, layout.panels),
        )

    def prepare_vector(self, workspace: Workspace) -> Launch:
        return self._bind("product", workspace.dtype, 1)

    def prepare_block(self, workspace: Workspace) -> Launch:
        backend, layout, dtype, count = self._backend, self.layout, workspace.dtype, workspace.count
        kernel = self._bind("block_product", dtype, min(count, VECTORS_PER_PASS))
        gathers = layout.indices.nbytes > 2 * DIAGONAL_BYTES * layout.profile.slabs
        interleaving_pays = gathers and count >= 4

        def launch(x: Block, y: Vectors, out: Block, alpha: complex, beta: complex) -> None:
            y = as_block(y)
            if x.column_stride == 1 or (x.row_stride == 1 and not interleaving_pays):
                return kernel(count, *x, *y, *out, alpha, beta)
            stride = VECTORS_PER_PASS if count > 4 else 4  # whole packets in every type
            rows = np.empty((layout.shape[1], stride), dtype)
            packets = stride * dtype.itemsize // PACKET_BYTES
            for first in range(0, count, stride):
                width = min(stride, count - first)
                source, addend, target = (b.after(first, dtype.itemsize) for b in (x, y, out))
                backend.run(
                    "interleave", (dtype,), len(rows) * packets, packets, width, rows, *source
                )
                kernel(width, backend.address(rows), stride, 1, *addend, *target, alpha, beta)

        return launch

    def _bind(self, kernel: str, dtype: DType, vectors: int) -> BoundKernel:
        name = instantiation(kernel, (self._backend.simd, self.layout.values.dtype, dtype))
        work = (self._bytes + self.layout.shape[0] * dtype.itemsize) * vectors
        return self._backend.bind(name, work, BYTES_PER_THREAD, *self._matrix)
