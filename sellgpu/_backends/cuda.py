"""The `cuda` back end: kernels that nvcc compiled when sellgpu was installed."""

from __future__ import annotations

from collections.abc import Callable

from .gpu import GpuBackend
from .protocol import Geometry, Unavailable


class CudaBackend(GpuBackend):
    name = "cuda"

    def __init__(self, device: int | None, threads: int) -> None:
        try:
            from .. import _cuda
        except ImportError as error:
            raise Unavailable(
                "its module was not built; reinstall sellgpu with nvcc on PATH and "
                "SELLGPU_CUDA=on, or use backend='cupy'"
            ) from error
        super().__init__(device, threads)
        self._module = _cuda
        self._toolkit = "{}.{}".format(*divmod(_cuda.toolkit_version // 10, 100))
        try:
            with self.activate():
                self.launches_early = _cuda.compiled_for("map_chunks<void>") >= 90
        except RuntimeError as error:
            raise Unavailable(
                f"its module, built with CUDA {self._toolkit}, does not suit this GPU or driver "
                f"({error}); reinstall sellgpu on this machine, or use backend='cupy'"
            ) from error

    def describe(self) -> str:
        return f"{super().describe()}, built with CUDA {self._toolkit}"

    def bind(self, name: str, geometry: Geometry, *arguments: complex) -> Callable[..., None]:
        if geometry.shared_bytes:
            self._module.allow_shared_bytes(name, self.limits.most_shared_bytes)
        return self._module.bind(name, *geometry, self.stream(), *arguments)


open_backend = CudaBackend
