"""What `torch.compile` needs in order to read code that uses operators.

None of this may import PyTorch before it is called, though the first call may come from within the
compiler.
"""

# ruff: noqa: SLF001

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from .keys import owner_of

Function = TypeVar("Function", bound=Callable[..., Any])

NUMBERS = (int, float, complex)


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is reading the caller."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_compiling()


def _run_by_compiler(function: Function) -> Function:
    """This is `torch.compiler.assume_constant_result`: the graph keeps what one real call gave."""
    cast(Any, function)._dynamo_marked_constant = True
    return function


def made_once_if_compiled(method: Function) -> Function:
    """Marks a method that makes an operator out of others and numbers, as `A.T` or `2 * A` do.

    The compiler cannot read that. So it is made while compiling, and the graph is guarded on the
    operators' keys and on the numbers. With any other argument, the method is read as usual.
    """
    name = method.__name__

    @wraps(method)
    def marked(*arguments: Any, **keywords: Any) -> Any:
        if is_compiling() and not keywords and all(map(_is_constant, arguments)):
            from torch.fx.experimental.symbolic_shapes import guard_scalar

            are_keys = tuple(not isinstance(argument, NUMBERS) for argument in arguments)
            numbers = [a if isinstance(a, NUMBERS) else a._key for a in arguments]
            numbers = [n if isinstance(n, complex) else guard_scalar(n) for n in numbers]
            return getattr(arguments[0], _make(name, are_keys, *numbers))
        return method(*arguments, **keywords)

    return cast(Function, marked)


def _is_constant(argument: Any) -> bool:
    return isinstance(argument, NUMBERS) or hasattr(argument, "_key")


@_run_by_compiler
def _make(name: str, are_keys: tuple[bool, ...], *numbers: Any) -> str:
    """Keeps the result in an attribute of the first operator, where the compiler can follow it."""
    first, *rest = (
        owner_of(n) if is_key else n for n, is_key in zip(numbers, are_keys, strict=True)
    )
    attribute = "_made_" + repr((name, are_keys, numbers[1:])).encode().hex()
    if not hasattr(first, attribute):
        setattr(first, attribute, getattr(type(first), name).__wrapped__(first, *rest))
    return attribute


@_run_by_compiler
def keep_order_of_matmul() -> bool:
    """Makes the compiler tell `A @ x` from `x @ A`.

    It hands both to `__torch_function__` with the tensor first. For `A @ x` it should then name the
    reflected method, as it does for other operations, but its table of those lacks this one.
    """
    import torch
    from torch._dynamo.exc import RestartAnalysis
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._dynamo.variables.builtin import BUILTIN_TO_TENSOR_RFN_MAP

    if operator.imatmul not in BUILTIN_TO_TENSOR_RFN_MAP:
        for operation in (operator.matmul, operator.imatmul):
            BUILTIN_TO_TENSOR_RFN_MAP[operation] = torch.Tensor.__rmatmul__
        InstructionTranslator.current_tx().speculation_log.clear()  # It will take another path.
        raise RestartAnalysis(restart_reason="the operands of @ may have been swapped")
    return True
