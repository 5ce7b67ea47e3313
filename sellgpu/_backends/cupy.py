"""The `cupy` back end: the same kernel files, compiled by NVRTC when first needed."""

from __future__ import annotations

from functools import cache

import cupy

from .. import _kernels
from .gpu import GpuBackend
from .tiled import Launcher

OPTIONS: tuple[str, ...] = ("--std=c++17",)


class CupyBackend(GpuBackend):
    name = "cupy"

    def kernel(self, name: str) -> Launcher:
        return _compile(name, self.device)


@cache
def _compile(name: str, device: int) -> Launcher:
    source = _kernels.source(name.partition("<")[0])
    kernel = cupy.RawModule(code=source, options=OPTIONS, name_expressions=[name]).get_function(name)

    def launch(blocks: int, block_x: int, block_y: int, stream: int, *arguments: complex) -> None:
        kernel((blocks,), (block_x, block_y), arguments)  # CuPy finds the current stream itself

    return launch


open_backend = CupyBackend
