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
        return _compile(name, self.device, self.limits.most_shared_bytes)


@cache
def _compile(name: str, device: int, shared_bytes: int) -> Launcher:
    source = _kernels.source(name.partition("<")[0])
    kernel = cupy.RawModule(code=source, options=OPTIONS, name_expressions=[name]).get_function(
        name
    )
    kernel.max_dynamic_shared_size_bytes = shared_bytes

    def launch(
        blocks: int, x: int, y: int, shared: int, early: bool, stream: int, *arguments: complex
    ) -> None:
        kernel((blocks,), (x, y), arguments, shared_mem=shared)  # CuPy finds the stream itself

    return launch


open_backend = CupyBackend
