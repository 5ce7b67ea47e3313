class Kernel:
    def launch(
        self, blocks: int, x: int, y: int, shared: int, early: bool, stream: int, *values: complex
    ) -> None: ...

kernels: dict[str, Kernel]
toolkit_version: int

def compiled_for(kernel: Kernel, /) -> int: ...
def allow_shared_bytes(kernel: Kernel, size: int, /) -> None: ...
