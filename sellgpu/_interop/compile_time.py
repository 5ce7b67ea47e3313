"""Functions that `torch.compile` runs instead of reading. Importing this loads the compiler."""

# ruff: noqa: SLF001

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental import symbolic_shapes

from .internals import is_compiler_in_subgraph, teach_compiler_rmatmul
from .keys import new_key, owner_of

MADE = "_made_"  # starts the name of each attribute that holds a result of `made_once`


@torch.compiler.disable  # type: ignore[untyped-decorator]
def call_unseen(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """Where the compiler of PyTorch 2.11 reads the same call, it takes it to be always true."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def may_be_recomputed() -> bool:
    """Whether the backward pass may run the caller again."""
    return is_compiler_in_subgraph()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def keep_order_of_matmul() -> bool:
    teach_compiler_rmatmul()
    return True


def made_once(method: str, arguments: Sequence[Any]) -> Any:
    """Returns the operator that a method makes of these operators and numbers."""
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
