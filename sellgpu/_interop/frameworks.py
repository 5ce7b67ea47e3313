"""The hook through which an array framework, PyTorch or JAX, reaches the lower layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Framework(Protocol):
    """An array library with gradients and a compiler. It is imported only once it is in use."""

    def owns(self, x: object) -> bool:
        """Returns whether `x` is one of its arrays or sparse matrices."""

    def arrays(self) -> Any:
        """Returns a module with the functions of `dlpack.py`, for its arrays."""

    def multiply(self, multiplier: Any, key: int, x: Any, *operands: Any) -> Any:
        """`Multiplier.multiply` for its arrays. `key` stands for the operator in a graph."""

    def shortcut(self, multiplier: Any, key: int, x: object) -> Any:
        """Returns `A @ x` if `x` is a vector of its own that needs few checks, and else None."""

    def uncompiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the function, and keeps the compiler from tracing it."""

    def compiled_operator(self, method: str, arguments: Sequence[Any]) -> Any:
        """Returns the result of a `makes_operator` method while compiling, and otherwise None."""


FRAMEWORKS: list[Framework] = []  # Each subpackage for a framework adds its own.


def framework_of(x: object) -> Framework | None:
    for framework in FRAMEWORKS:
        if framework.owns(x):
            return framework
    return None


def makes_operator(method: Function) -> Function:
    """Marks a method that makes an operator, as `A.T` or `2 * A` do. No compiler can trace that."""
    name = method.__name__

    @wraps(method)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        for framework in () if keywords else FRAMEWORKS:
            if (result := framework.compiled_operator(name, arguments)) is not None:
                return result
        return method(*arguments, **keywords)

    return cast(Function, marked)
