"""Marks for the code that `torch.compile` cannot read. This module does not import PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def _is_compiler_loaded() -> bool:
    """The compiler takes a second to import, so it is left alone unless the user has loaded it."""
    return "torch._dynamo" in sys.modules


def uncompiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it unseen by `torch.compile`, which would turn its NumPy calls into PyTorch's."""
    if not _is_compiler_loaded():
        return function(*arguments)
    import sellgpu._interop.compile_time as compile_time  # A relative import takes 1.5 us longer.

    return compile_time.call_unseen(function, *arguments)


def made_once_if_compiled(method: Function) -> Function:
    """Marks a method that makes an operator out of others and numbers, as `A.T` or `2 * A` do.

    The compiler cannot read that. So it is made while compiling, and the graph is guarded on the
    operators' keys and on the numbers. With any other argument, the method is read as usual.
    """
    name = method.__name__

    @wraps(method)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        is_compiling = _is_compiler_loaded() and sys.modules["torch"].compiler.is_compiling()
        if is_compiling and not keywords and all(map(_is_constant, arguments)):
            from . import compile_time

            return compile_time.made_once(name, arguments)
        return method(*arguments, **keywords)

    return cast(Function, marked)


def _is_constant(argument: Any) -> bool:
    return isinstance(argument, (int, float, complex)) or hasattr(argument, "_key")
