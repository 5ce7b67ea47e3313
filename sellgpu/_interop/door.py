"""The door through which tensors and other DLPack arrays reach code for NumPy and CuPy arrays."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, wraps
from types import ModuleType, NoneType
from typing import Any, TypeVar, cast, overload

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import as_numpy_type, has_dlpack, is_cupy, is_distributed, is_foreign, is_tensor
from . import dlpack
from .compiling import uncompiled

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATORS = frozenset(("A", "B", "M", "Minv", "OPinv"))  # SciPy's names for such parameters
PRODUCTS = frozenset(("matvec", "matmat", "rmatvec", "rmatmat", "psolve"))
_NATIVE = frozenset((np.ndarray, NoneType, bool, int, float, complex, str))


@overload
def takes_tensors(function: Function) -> Function: ...
@overload
def takes_tensors(*, scalars: bool) -> Callable[[Function], Function]: ...
def takes_tensors(function: Any = None, *, scalars: bool = False) -> Any:
    """Lets a public function that is written for NumPy and CuPy take tensors and DLPack arrays.

    The function sees their memory, also from within lists, and runs on PyTorch's current stream.
    It sees a sparse tensor as `SparseArrays`. A tensor that is due a gradient is refused. Arrays
    in its result, which may be a tuple, a list or a dataclass, go back as the kind that came in;
    with `scalars`, NumPy's scalars do too.

    Some parameters are known by their names. `out` is written, and returned as itself. `callback`
    is given the user's kind of array, and so are functions and duck-typed operators in `OPERATORS`.
    """
    if function is None:
        return partial(takes_tensors, scalars=scalars)
    names = tuple(inspect.signature(function).parameters)

    @wraps(function)
    def door(*args: Any, **kwargs: Any) -> Any:
        if not (_holds_foreign(args) or _holds_foreign(kwargs.values())):
            return function(*args, **kwargs)
        return uncompiled(_cross, function, names, scalars, args, kwargs)

    return door


def _holds_foreign(values: Any) -> bool:
    for value in values:
        if type(value) in _NATIVE:
            continue
        if _holds_foreign(value) if isinstance(value, list | tuple) else is_foreign(value):
            return True
    return False


def _arrays_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _arrays_in(value)
        elif has_dlpack(value):
            yield value


def _library_of(x: Any) -> ModuleType:
    """Both modules have `view`, `wrap` and `on_stream_of`."""
    if not is_tensor(x):
        return dlpack
    from . import tensors

    return tensors


def _cross(
    function: Callable[..., Any],
    names: tuple[str, ...],
    scalars: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    given = dict(zip(names, args, strict=False)) | kwargs
    # Under MPI the function itself must refuse them, so that all ranks hear of it.
    if len(args) > len(names) or any(map(is_distributed, given.values())):
        return function(*args, **kwargs)
    # The vectors decide what comes back, and the last matrix only if there are none.
    arrays = list(_arrays_in(given.values()))
    vectors = list(_arrays_in(value for name, value in given.items() if name not in OPERATORS))
    crossing = _Crossing(next(filter(is_foreign, vectors or arrays[-1:]), None), scalars)
    with ExitStack() as stack:
        places = {(type(x), str(getattr(x, "device", ""))): x for x in arrays if is_foreign(x)}
        for x in places.values():
            if is_tensor(x):
                stack.callback(_library_of(x).let_cupy_follow, x)
            stack.enter_context(_library_of(x).on_stream_of(x))
        result = function(
            *map(crossing.argument, names, args),
            **{name: crossing.argument(name, value) for name, value in kwargs.items()},
        )
        return crossing.outward(result)


class _Crossing:
    """One call's way in and out. Results become arrays like `like`, unless that is None."""

    def __init__(self, like: Any, scalars: bool) -> None:
        self._like, self._scalars = like, scalars
        self._outs: list[tuple[Any, Any]] = []  # each as the function has it, and as the user does

    def argument(self, name: str, value: Any) -> Any:
        if name == "out" and value is not None:
            self._outs.append((seen := self.inward(name, value, is_written=True), value))
            return seen
        if self._like is not None and name == "callback" and callable(value):
            return lambda *arguments: value(*self.outward(arguments))
        if self._like is not None and name in OPERATORS and not _has_own_kind(value):
            if hasattr(value, "matvec"):
                return _Translated(value, partial(self._translated, name))
            if callable(value):
                return self._translated(name, value)
        return self.inward(name, value)

    def _translated(self, name: str, product: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: self.inward(f"the product with {name}", product(self.outward(x)))

    def inward(self, name: str, value: Any, is_written: bool = False) -> Any:
        if isinstance(value, list | tuple) and _holds_foreign(value):
            parts = [self.inward(name, part, is_written) for part in value]
            return parts if isinstance(value, list) else tuple(parts)
        return _library_of(value).view(name, value, is_written) if is_foreign(value) else value

    def outward(self, result: Any) -> Any:
        for seen, given in self._outs:
            if result is seen:
                return given
        if type(result) in (list, tuple):
            return type(result)(map(self.outward, result))
        if dataclasses.is_dataclass(result):
            fields = (field.name for field in dataclasses.fields(result) if field.init)
            changes = {name: self.outward(getattr(result, name)) for name in fields}
            return dataclasses.replace(cast(Any, result), **changes)
        if self._scalars and isinstance(result, np.generic) and self._like is not None:
            result = np.array(result)
        is_array = isinstance(result, np.ndarray) or is_cupy(result)
        if self._like is None or not is_array or result.dtype.kind not in "biufc":
            return result
        return _library_of(self._like).wrap(result, self._like)


def _has_own_kind(operator: Any) -> bool:
    """The operators of SciPy and CuPy, and ours, are given NumPy or CuPy arrays in any case."""
    of_cupy = getattr(sys.modules.get("cupyx.scipy.sparse.linalg"), "LinearOperator", ())
    return isinstance(operator, (LinearOperator, of_cupy))


class _Translated:
    """A user's operator on tensors, as one on NumPy or CuPy arrays."""

    def __init__(self, operator: Any, translate: Callable[[Any], Any]) -> None:
        self._operator, self._translate = operator, translate

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._operator, name)
        if name == "dtype":
            return as_numpy_type(value)
        return self._translate(value) if name in PRODUCTS else value
