"""The `cuda` back end: kernels that nvcc compiled when sellgpu was installed."""

from __future__ import annotations

from .gpu import GpuBackend
from .protocol import Unavailable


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
        self._load = _cuda.load
        self._toolkit = "{}.{}".format(*divmod(_cuda.toolkit_version // 10, 100))
        try:
            with self.activate():
                self.load("assign<void>")
        except RuntimeError as error:
            raise Unavailable(
                f"its module, built with CUDA {self._toolkit}, does not suit this GPU or driver "
                f"({error}); reinstall sellgpu on this machine, or use backend='cupy'"
            ) from error

    def describe(self) -> str:
        return f"{super().describe()}, built with CUDA {self._toolkit}"

    def load(self, name: str) -> int:
        return self._load(name)


open_backend = CudaBackend
