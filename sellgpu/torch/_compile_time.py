"""Functions that `torch.compile` runs instead of tracing. Importing this loads the compiler."""

# ruff: noqa: SLF001

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from .._interop.keys import new_key, owner_of
from . import _private

MADE = "_made_"  # the prefix of attributes that hold a result of `constant_operator`


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """PyTorch 2.11's compiler takes this call to be always true if it traces it."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def may_be_recomputed() -> bool:
    """Whether the backward pass may run the caller again."""
    return _private.is_compiler_in_subgraph()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def keep_order_of_matmul() -> bool:
    _private.register_reflected_matmul()
    return True


def constant_operator(method: str, arguments: Sequence[Any]) -> Any:
    """Calls the method once, and guards the graph on the operators' keys and on the numbers."""
    are_keys = tuple(not isinstance(argument, (int, float, complex)) for argument in arguments)
    numbers = [a._key if is_key else a for a, is_key in zip(arguments, are_keys, strict=True)]
    numbers = [n if isinstance(n, complex) else symbolic_shapes.guard_scalar(n) for n in numbers]
    return getattr(arguments[0], _make(method, are_keys, *numbers))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _make(method: str, are_keys: tuple[bool, ...], *numbers: Any) -> str:
    """Keeps the result in an attribute of the first operator, where the compiler can follow it.

    The attribute is deleted as soon as any of the operators is gone. The result is made of aliases,
    since it would otherwise keep them all alive.
    """
    first, attribute = owner_of(numbers[0]), MADE + repr((method, are_keys, numbers)).encode().hex()
    if hasattr(first, attribute):
        return attribute
    pairs = list(zip(numbers, are_keys, strict=True))
    arguments = [_alias(owner_of(n)) if is_key else n for n, is_key in pairs]
    # A transpose may be an operator of the user's too.
    result = _alias(getattr(type(first), method).__wrapped__(*arguments))
    holder = weakref.ref(first)

    def forget(_: object) -> None:
        if (operator := holder()) is not None:
            vars(operator).pop(attribute, None)

    result._operands = [weakref.ref(owner_of(n), forget) for n, is_key in pairs if is_key]
    setattr(first, attribute, result)
    return attribute


def _alias(operator: Any) -> Any:
    """Returns another object for the same storage and values, with caches and a key of its own."""
    alias = object.__new__(type(operator))
    for name, value in vars(operator).items():
        if not name.startswith(MADE):
            setattr(alias, name, value.copy() if type(value) is dict else value)
    alias._key = new_key(alias)
    return alias
