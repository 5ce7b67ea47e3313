toolkit_version: int
architectures: list[int]

def load(name: str, /) -> int: ...
