"""Converts the arguments of a public function to NumPy or CuPy arrays, and its results back."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, wraps
from types import NoneType
from typing import Any, cast, overload

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import as_numpy_type, has_dlpack, is_cupy, is_distributed, is_foreign
from . import dlpack
from .frameworks import FRAMEWORKS, Function, framework_of

OPERATORS = frozenset(("A", "B", "M", "Minv", "OPinv"))  # SciPy's names for such parameters
PRODUCTS = frozenset(("matvec", "matmat", "rmatvec", "rmatmat", "psolve"))
_NATIVE = frozenset((np.ndarray, NoneType, bool, int, float, complex, str))


@overload
def takes_tensors(function: Function) -> Function: ...
@overload
def takes_tensors(*, scalars: bool) -> Callable[[Function], Function]: ...
def takes_tensors(function: Any = None, *, scalars: bool = False) -> Any:
    """Lets a public function that is written for NumPy and CuPy take tensors and DLPack arrays.

    The function sees their memory, also from within lists, and runs on their current stream.
    It sees sparse ones as `SparseArrays`. A tensor that needs a gradient is refused. Arrays
    in its result, which may be a tuple, a list or a dataclass, go back as the kind that came in;
    with `scalars`, NumPy's scalars do too.

    Some parameters are known by their names. `out` is written, and returned as itself. `callback`
    is given the user's kind of array, and so are functions and duck-typed operators in `OPERATORS`.
    """
    if function is None:
        return partial(takes_tensors, scalars=scalars)
    names = tuple(inspect.signature(function).parameters)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not (_holds_foreign(args) or _holds_foreign(kwargs.values())):
            return function(*args, **kwargs)
        call = partial(_call_converted, function, names, scalars, args, kwargs)
        for framework in FRAMEWORKS:
            call = partial(framework.uncompiled, call)
        return call()

    return wrapper


def _needs_view(x: object) -> bool:
    """A framework's sparse matrices need not have DLPack."""
    return is_foreign(x) or framework_of(x) is not None


def _holds_foreign(values: Any) -> bool:
    for value in values:
        if type(value) in _NATIVE or is_cupy(value):
            continue
        if _holds_foreign(value) if isinstance(value, list | tuple) else _needs_view(value):
            return True
    return False


def _arrays_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _arrays_in(value)
        elif has_dlpack(value) or _needs_view(value):
            yield value


def _library_of(x: Any) -> Any:
    """Returns the module that converts `x`."""
    return dlpack if (framework := framework_of(x)) is None else framework.arrays()


def _call_converted(
    function: Callable[..., Any],
    names: tuple[str, ...],
    scalars: bool,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    given = dict(zip(names, args, strict=False)) | kwargs
    # Under MPI the function itself must refuse them, so that all ranks raise the error.
    if len(args) > len(names) or any(map(is_distributed, given.values())):
        return function(*args, **kwargs)
    # The vectors decide the results' library. If there are none, the last matrix does.
    arrays = list(_arrays_in(given.values()))
    vectors = list(_arrays_in(value for name, value in given.items() if name not in OPERATORS))
    converter = _Converter(next(filter(_needs_view, vectors or arrays[-1:]), None), scalars)
    with ExitStack() as stack:
        places = {(type(x), str(getattr(x, "device", ""))): x for x in arrays if _needs_view(x)}
        for x in places.values():
            stack.enter_context(_library_of(x).calling_with(x))
        result = function(
            *map(converter.argument, names, args),
            **{name: converter.argument(name, value) for name, value in kwargs.items()},
        )
        return converter.to_user(result)


class _Converter:
    """Converts the arrays of one call. Results get the library of `like`, unless that is None."""

    def __init__(self, like: Any, scalars: bool) -> None:
        self._like, self._scalars = like, scalars
        self._outs: list[tuple[Any, Any]] = []  # each as the function has it, and as the user does

    def argument(self, name: str, value: Any) -> Any:
        if name == "out" and value is not None:
            self._outs.append((seen := self.to_native(name, value, is_written=True), value))
            return seen
        if self._like is not None and name == "callback" and callable(value):
            return lambda *arguments: value(*self.to_user(arguments))
        if self._like is not None and name in OPERATORS and not _takes_native_arrays(value):
            if hasattr(value, "matvec"):
                return _ConvertedOperator(value, partial(self._converted, name))
            if callable(value):
                return self._converted(name, value)
        return self.to_native(name, value)

    def _converted(self, name: str, product: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda x: self.to_native(f"the product with {name}", product(self.to_user(x)))

    def to_native(self, name: str, value: Any, is_written: bool = False) -> Any:
        if isinstance(value, list | tuple) and _holds_foreign(value):
            parts = [self.to_native(name, part, is_written) for part in value]
            return parts if isinstance(value, list) else tuple(parts)
        return _library_of(value).view(name, value, is_written) if _needs_view(value) else value

    def to_user(self, result: Any) -> Any:
        for seen, given in self._outs:
            if result is seen:
                return given
        if type(result) in (list, tuple):
            return type(result)(map(self.to_user, result))
        if dataclasses.is_dataclass(result):
            fields = (field.name for field in dataclasses.fields(result) if field.init)
            changes = {name: self.to_user(getattr(result, name)) for name in fields}
            return dataclasses.replace(cast(Any, result), **changes)
        if self._scalars and isinstance(result, np.generic) and self._like is not None:
            result = np.array(result)
        is_array = isinstance(result, np.ndarray) or is_cupy(result)
        if self._like is None or not is_array or result.dtype.kind not in "biufc":
            return result
        return _library_of(self._like).wrap(result, self._like)


def _takes_native_arrays(operator: Any) -> bool:
    """The operators of SciPy and CuPy, and ours, are given NumPy or CuPy arrays in any case."""
    of_cupy = getattr(sys.modules.get("cupyx.scipy.sparse.linalg"), "LinearOperator", ())
    return isinstance(operator, (LinearOperator, of_cupy))


class _ConvertedOperator:
    """A user's operator on tensors, as one on NumPy or CuPy arrays."""

    def __init__(self, operator: Any, convert: Callable[[Any], Any]) -> None:
        self._operator, self._convert = operator, convert

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._operator, name)
        if name == "dtype":
            return as_numpy_type(value)
        if name in ("T", "H"):
            return _ConvertedOperator(value, self._convert)
        return self._convert(value) if name in PRODUCTS else value
