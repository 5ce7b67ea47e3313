"""Operations whose result has an element for each element of the input."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.types import Array
from .._steps.policies import Policy
from ._call import Call, operation, run


@operation
def fill(c: Any, out: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Set every element to a number.

    Parameters
    ----------
    c : scalar or sequence
        A number, or one for each vector.
    out : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        `out`.
    """
    return run("Fill", Call({"out": out}, {"c": c}, backend, policy), out, writes="same")[0]


@operation
def linear_sum(
    a: Any,
    x: Any,
    b: Any,
    y: Any,
    *,
    out: Any = None,
    backend: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """Add two scaled vectors.

    Parameters
    ----------
    a, b : scalar or sequence
        A number, or one for each vector.
    x, y : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``a * x + b * y``.
    """
    return run(
        "LinearSum", Call({"x": x, "y": y}, {"a": a, "b": b}, backend, policy), out, writes="same"
    )[0]


@operation
def multiply(
    x: Any, y: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Multiply element by element.

    Parameters
    ----------
    x, y : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``x * y``.
    """
    return run("Multiply", Call({"x": x, "y": y}, {}, backend, policy), out, writes="same")[0]


@operation
def divide(
    x: Any, y: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Divide element by element.

    Parameters
    ----------
    x, y : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``x / y``.
    """
    return run("Divide", Call({"x": x, "y": y}, {}, backend, policy), out, writes="same")[0]


@operation
def scale(
    c: Any, x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Multiply by a number.

    Parameters
    ----------
    c : scalar or sequence
        A number, or one for each vector.
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``c * x``.
    """
    return run("Scale", Call({"x": x}, {"c": c}, backend, policy), out, writes="same")[0]


@operation
def abs(
    x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Take magnitudes.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``abs(x)``, which is real.
    """
    return run("Abs", Call({"x": x}, {}, backend, policy), out, writes="real")[0]


@operation
def reciprocal(
    x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Invert element by element.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``1 / x``.
    """
    return run("Reciprocal", Call({"x": x}, {}, backend, policy), out, writes="same")[0]


@operation
def add_const(
    x: Any, c: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Add a number to every element.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    c : scalar or sequence
        A number, or one for each vector.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``x + c``.
    """
    return run("AddConst", Call({"x": x}, {"c": c}, backend, policy), out, writes="same")[0]


@operation
def compare(
    c: Any, x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Compare magnitudes with a real number.

    Parameters
    ----------
    c : scalar or sequence
        A number, or one for each vector.
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        1 where ``abs(x) >= c`` and 0 elsewhere, as real floats.
    """
    call = Call({"x": x}, {"c": c}, backend, policy)
    if np.iscomplexobj(call.scalars[0]):
        raise TypeError("c must be real")
    return run("Compare", call, out, writes="real")[0]


@operation
def inv_test(
    x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> tuple[Array, Any]:
    """Invert element by element, and test for zeros.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    z : ndarray
        ``1 / x``, and 0 where `x` is 0.
    passed : bool or ndarray
        Whether `x` has no zero, for each vector.
    """
    return run("InvTest", Call({"x": x}, {}, backend, policy), out, writes="same", gives="bool")


@operation
def constraint_mask(
    c: Any, x: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> tuple[Array, Any]:
    """Test the signs of a real vector.

    Parameters
    ----------
    c : array_like
        For each element: 2, 1, -1 or -2 asks for ``x > 0``, ``>= 0``, ``<= 0`` or ``< 0``, and 0
        for nothing.
    x : array_like
        A vector, or a stack or list of vectors.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    failures : ndarray
        1 where `x` breaks its constraint, as a NaN always does, and 0 elsewhere.
    passed : bool or ndarray
        Whether none does, for each vector.
    """
    call = Call({"c": c, "x": x}, {}, backend, policy).require_real()
    return run("ConstraintMask", call, out, writes="same", gives="bool")
