"""The `cuda` back end: kernels that nvcc compiled when sellgpu was installed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from .gpu import GpuBackend
from .protocol import Unavailable, Unsuited

CURE = "reinstall sellgpu on this machine with `pip install --no-cache-dir`"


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
        self._toolkit = "{}.{}".format(*divmod(_cuda.toolkit_version // 10, 100))
        check_machine_code(self._card, self._capability, _cuda.architectures)
        try:
            with self.activate():
                self.load("assign<void>")
        except RuntimeError as error:
            raise Unsuited(
                f"its module, built with CUDA {self._toolkit}, does not suit this GPU or driver "
                f"({error}); {CURE}, or use backend='cupy'"
            ) from error

    def describe(self) -> str:
        return f"{super().describe()}, built with CUDA {self._toolkit}"

    def load(self, name: str) -> int:
        return _load(name, self.device)


@cache
def _load(name: str, device: int) -> int:
    """That GPU must be the current one."""
    from .. import _cuda

    return _cuda.load(name)


def check_machine_code(card: str, capability: int, architectures: Sequence[int]) -> None:
    """Machine code serves its own compute capability, and the later ones of its generation.

    For any other GPU the driver might find PTX in the module, and compile it for minutes.
    """
    if not any(capability // 10 * 10 <= built <= capability for built in architectures):
        raise Unsuited(
            f"its module has code for compute capability "
            f"{', '.join(str(built / 10) for built in architectures)}, and the {card} has "
            f"{capability / 10}; {CURE}, or use backend='cupy'"
        )
