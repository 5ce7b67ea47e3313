"""Keeps `torch.compile` out of code that it cannot trace. This module does not import PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

COMPILER = "torch._dynamo"  # It takes a second to import, so only a user's own call loads it.


def is_compiling() -> bool:
    return COMPILER in sys.modules and sys.modules["torch"].compiler.is_compiling()


def uncompiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Hides the call from the compiler, which would turn its NumPy calls into PyTorch's."""
    if COMPILER not in sys.modules:
        return function(*arguments)
    import sellgpu.torch._compile_time as compile_time  # A relative import takes 1.5 us longer.

    return compile_time.call_untraced(function, *arguments)


def compiled_operator(method: str, arguments: Sequence[Any]) -> Any:
    """While compiling, returns what the method makes of operators and numbers. Otherwise None."""
    if not is_compiling():
        return None
    if not all(isinstance(a, (int, float, complex)) or hasattr(a, "_key") for a in arguments):
        return None
    from . import _compile_time

    return _compile_time.constant_operator(method, arguments)
