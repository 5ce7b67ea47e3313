from collections.abc import Callable, Hashable

class Context:
    def __init__(self, device: int, /) -> None: ...
    def bind(
        self,
        name: str,
        signature: str,
        function: int,
        blocks: int,
        block_x: int,
        block_y: int,
        shared_bytes: int,
        early: bool,
        stream: int,
        /,
        *first: object,
    ) -> Callable[..., None]: ...
    def run(
        self,
        name: str,
        signature: str,
        function: int,
        blocks: int,
        block: int,
        stream: int,
        /,
        *arguments: object,
    ) -> None: ...
    def allow_shared_bytes(self, function: int, size: int, /) -> None: ...
    def record(self, work: Callable[[], None], stream: int, /) -> Callable[[], None]: ...
    def stream_key(self, stream: int, /) -> Hashable: ...
    def watch_graph(self, stream: int, /) -> Callable[[], bool]: ...

def exchange_capture_mode(mode: int, /) -> int: ...
