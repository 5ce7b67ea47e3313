"""The `cupy` back end: the same kernel files, compiled by NVRTC when first needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import cupy

from .. import _kernels
from .gpu import GpuBackend
from .protocol import Geometry

OPTIONS: tuple[str, ...] = ("--std=c++17",)


class CupyBackend(GpuBackend):
    name = "cupy"

    def bind(self, name: str, geometry: Geometry, *arguments: complex) -> Callable[..., None]:
        kernel, shared_bytes = _compile(name, self.device), geometry.shared_bytes
        if shared_bytes:
            kernel.max_dynamic_shared_size_bytes = self.limits.most_shared_bytes
        grid, block = (geometry.blocks,), (geometry.block_x, geometry.block_y)
        # CuPy finds the current stream itself.
        return lambda *rest: kernel(grid, block, arguments + rest, shared_mem=shared_bytes)


@cache
def _compile(name: str, device: int) -> cupy.RawKernel:
    source = _kernels.source(name)
    return cupy.RawModule(code=source, options=OPTIONS, name_expressions=[name]).get_function(name)


open_backend = CupyBackend
