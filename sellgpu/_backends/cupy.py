"""The `cupy` back end: the same kernel files, compiled by NVRTC when first needed."""

from __future__ import annotations

import cupy

from .. import _kernels
from .._kernels.modules import compiled_with
from .gpu import GpuBackend
from .notice import Notice
from .protocol import Unavailable

OPTIONS: tuple[str, ...] = ("--std=c++17",)


class CupyBackend(GpuBackend):
    name = "cupy"
    compiles_on_first_use = True

    def __init__(self, device: int | None, threads: int) -> None:
        super().__init__(device, threads)
        try:
            with self.activate():
                self.load("assign<void>")
        except Exception as error:  # CuPy's errors for missing libraries have no common type
            raise Unavailable(
                f"CuPy cannot compile a kernel ({error}); install sellgpu's extra cuda12 or "
                "cuda13, which brings the CUDA libraries"
            ) from error

    def load(self, name: str) -> int:
        if (name, self.device) not in _compiled:
            _compile(compiled_with(name), self.device)
        return _compiled[name, self.device].kernel.ptr


_compiled: dict[tuple[str, int], cupy.RawKernel] = {}
_compiling = Notice("sellgpu: compiling kernels for this GPU; CuPy keeps them for the next run")


def _compile(names: list[str], device: int) -> None:
    """A handle is valid only while its kernel lives, so threads that race get the same one."""
    with _compiling.if_slow():
        source = _kernels.source(*names)
        module = cupy.RawModule(code=source, options=OPTIONS, name_expressions=names)
        for name in names:
            _compiled.setdefault((name, device), module.get_function(name))
