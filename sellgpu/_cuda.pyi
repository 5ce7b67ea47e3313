from collections.abc import Callable

kernels: list[str]
toolkit_version: int

def bind(
    name: str, blocks: int, x: int, y: int, shared: int, early: bool, stream: int, *first: complex
) -> Callable[..., None]: ...
def compiled_for(name: str, /) -> int: ...
def allow_shared_bytes(name: str, size: int, /) -> None: ...
