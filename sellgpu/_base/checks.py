"""Checks of arguments, which every entry point shares. Each error names the argument."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import as_numpy_type, is_cupy, overlap, place
from .types import VALUE_TYPES, Array, DType, is_supported


def bad_value(name: str, value: object, good: str) -> ValueError:
    return ValueError(f"{name} must be {good}, not {value!r}")


def listed(values: Sequence[object]) -> str:
    *others, last = map(repr, values)
    return f"{', '.join(others)} or {last}" if others else last


def _as_int(value: Any) -> int | None:
    try:
        return None if isinstance(value, bool | np.bool_) else operator.index(value)
    except TypeError:
        return None


def one_of(choices: Sequence[int]) -> Callable[[str, object], int]:
    def check(name: str, value: object) -> int:
        if (number := _as_int(value)) is None or number not in choices:
            raise bad_value(name, value, listed(choices))
        return number

    return check


def at_least(least: int) -> Callable[[str, object], int]:
    def check(name: str, value: object) -> int:
        if (number := _as_int(value)) is None or number < least:
            raise bad_value(name, value, f"an integer of {least} or more")
        return number

    return check


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise bad_value(name, value, "True or False")
    return bool(value)


def check_value_type(name: str, value: Any) -> DType:
    """Return `value` as one of the four types that a matrix can have."""
    try:
        dtype = np.dtype(as_numpy_type(value)).newbyteorder("=")
    except (TypeError, ValueError):
        raise bad_value(name, value, listed([dtype.name for dtype in VALUE_TYPES])) from None
    if dtype not in VALUE_TYPES:
        error = TypeError if dtype.char in "gG" else ValueError
        raise error(*bad_value(name, value, listed([dtype.name for dtype in VALUE_TYPES])).args)
    return dtype


def as_number(value: Any) -> Any:
    """Return `value` as a Python or NumPy scalar, or None if it is not a single number."""
    if (type(value) is np.ndarray or is_cupy(value)) and value.ndim == 0:
        value = (value.get() if is_cupy(value) else value)[()]
    if isinstance(value, np.generic):
        return value if is_supported(value.dtype) else None
    if isinstance(value, int | float | complex):
        return value
    return float(value) if isinstance(value, numbers.Real) else None


def check_number(name: str, value: Any) -> Any:
    if (number := as_number(value)) is None:
        raise TypeError(f"{name} must be a Python or NumPy number, not {value!r}")
    if isinstance(number, int) and abs(number) > sys.float_info.max:
        raise ValueError(f"{name} is too large for a float")
    return number


def check_real(name: str, value: Any, least: float = -math.inf) -> float:
    """Accept whatever `float` takes, as SciPy's solvers do, except NaN and complex numbers."""
    try:
        number = float(value.item() if isinstance(value, (np.ndarray, np.generic)) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not number >= least:
        bound = f" of {least} or more" if least > -math.inf else ""
        raise bad_value(name, value, f"a real number{bound}")
    return number


def check_tolerance(name: str, value: Any) -> float:
    return check_real(name, value, 0)


def check_count(name: str, value: Any, least: int = 1) -> int | None:
    """Return a number of iterations, which may be given as a float like 1e4. None stays None."""
    if value is None:
        return None
    number = as_number(value)
    if number is None or isinstance(number, (complex, np.complexfloating)) or not number >= least:
        raise bad_value(name, value, f"{least} or more")
    return 2**62 if number == math.inf else min(int(number), 2**62)


def check_companion(name: str, array: Array, x_name: str, x: Array, shape: tuple[int, ...]) -> None:
    """Refuse a `y` or an `out` that is not where `x` is, or lacks the result's shape."""
    if place(array) != place(x):
        raise ValueError(f"{name} is {place(array)}, but {x_name} is {place(x)}")
    if array.shape != shape:
        raise ValueError(f"{name} must have the result's shape {shape}, not {array.shape}")


def check_out(out: Any, x_name: str, x: Array, shape: tuple[int, ...], dtype: DType) -> None:
    if not isinstance(out, np.ndarray) and not is_cupy(out):
        raise TypeError(f"out must be a NumPy or CuPy array, not {type(out).__name__}")
    check_companion("out", out, x_name, x, shape)
    check_writable(out, dtype)
    if overlap(out, x):
        raise ValueError(f"out must not overlap {x_name}")


def check_writable(out: Array, dtype: DType) -> None:
    if out.dtype != dtype:
        raise ValueError(f"out must have the result's dtype {dtype}, not {out.dtype}")
    repeats = out.size and any(n > 1 and not s for n, s in zip(out.shape, out.strides, strict=True))
    if repeats or not (is_cupy(out) or out.flags.writeable):
        raise ValueError("out must be writable, and not a broadcast view")
