class Kernel:
    def launch(self, blocks: int, x: int, y: int, stream: int, *arguments: complex) -> None: ...

kernels: dict[str, Kernel]
toolkit_version: int

def probe(kernel: Kernel, /) -> None: ...
