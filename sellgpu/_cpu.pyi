from typing import Any

from numpy.typing import NDArray

class Kernel:
    def launch(self, threads: int, *arguments: complex) -> None: ...

kernels: dict[str, Kernel]

def address(array: NDArray[Any]) -> int: ...
def copy(to: int, source: int, size: int, threads: int, /) -> None: ...
