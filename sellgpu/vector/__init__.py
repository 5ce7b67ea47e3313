"""Vector operations on arrays and tensors, after SUNDIALS' N_Vector. Each is one pass.

A vector argument may also be a stack ``(..., n)`` or a list of vectors, and a factor a sequence.
They broadcast against each other as in NumPy, and all go in one launch.

Every function takes two more keywords. `backend` is "cuda", "cupy" or "cpu"; by default the
work is done on the device that the vectors are on. `policy` is a `ThreadDirect`, `GridStride` or
`BlockReduce`, and sets the launch geometry.

Results are of the kind given. So a reduction of CuPy arrays or tensors is one of those, and stays
on the device until it is read. Sums are in double precision, and give the same bits every time.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._base.types import Array
from .._interop import takes_tensors
from .._steps.policies import BlockReduce, GridStride, Policy, ThreadDirect
from ._call import Call, combine, run

__all__ = [
    "BlockReduce",
    "GridStride",
    "ThreadDirect",
    "abs",
    "add_const",
    "compare",
    "constraint_mask",
    "divide",
    "fill",
    "inv_test",
    "l1_norm",
    "linear_combination",
    "linear_sum",
    "max_norm",
    "min",
    "min_quotient",
    "multiply",
    "reciprocal",
    "scale",
    "scale_add_multi",
    "vdot",
    "vdot_multi",
    "wl2_norm",
    "wrms_norm",
    "wsqr_sum",
]

for _policy in (BlockReduce, GridStride, ThreadDirect):
    _policy.__module__ = __name__

_takes_tensors = takes_tensors(scalars=True)  # A reduction of tensors is a tensor on a CPU too.


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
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


@_takes_tensors
def vdot(x: Any, y: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Take the dot product, with `x` conjugated.

    Parameters
    ----------
    x, y : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``sum(conj(x) * y)``, for each vector.
    """
    return run("Dot", Call({"x": x, "y": y}, {}, backend, policy), gives="same")[1]


@_takes_tensors
def max_norm(x: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Find the largest magnitude.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``max(abs(x))``, for each vector.
    """
    return run("MaxNorm", Call({"x": x}, {}, backend, policy), gives="real")[1]


@_takes_tensors
def l1_norm(x: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Add up the magnitudes.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``sum(abs(x))``, for each vector.
    """
    return run("L1Norm", Call({"x": x}, {}, backend, policy), gives="real")[1]


@_takes_tensors
def min(x: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Find the smallest element of a real vector.

    Parameters
    ----------
    x : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``min(x)``, or infinity if it is empty, for each vector.
    """
    return run("Min", _real(Call({"x": x}, {}, backend, policy)), gives="same")[1]


@_takes_tensors
def wl2_norm(x: Any, w: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Take the weighted 2-norm.

    Parameters
    ----------
    x, w : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``sqrt(sum(abs(x * w) ** 2))``, for each vector.
    """
    return _weighted("Norm", x, w, None, backend, policy)


@_takes_tensors
def wrms_norm(
    x: Any, w: Any, *, mask: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Take the weighted root mean square.

    Parameters
    ----------
    x, w : array_like
        A vector, or a stack or list of vectors.
    mask : array_like, optional
        Only the elements where it is positive count.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``sqrt(sum(abs(x * w) ** 2) / n)`` with the full length ``n``, for each vector.
    """
    return _weighted("Norm", x, w, mask, backend, policy, mean=True)


@_takes_tensors
def wsqr_sum(
    x: Any, w: Any, *, mask: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Add up weighted squares.

    Parameters
    ----------
    x, w : array_like
        A vector, or a stack or list of vectors.
    mask : array_like, optional
        Only the elements where it is positive count.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``sum(abs(x * w) ** 2)``, for each vector.
    """
    return _weighted("Squares", x, w, mask, backend, policy)


@_takes_tensors
def min_quotient(
    x: Any, y: Any, *, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Find the smallest quotient of two real vectors.

    Parameters
    ----------
    x, y : array_like
        A vector, or a stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    scalar or ndarray
        ``min(x / y)`` where `y` is not 0, and at most the largest float, for each vector.
    """
    call = _real(Call({"x": x, "y": y}, {}, backend, policy))
    call.scalars = [float(np.finfo(call.dtype).max)]
    return run("MinQuotient", call, gives="same")[1]


@_takes_tensors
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


@_takes_tensors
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
    call = _real(Call({"c": c, "x": x}, {}, backend, policy))
    return run("ConstraintMask", call, out, writes="same", gives="bool")


@_takes_tensors
def linear_combination(
    c: Any, X: Any, *, out: Any = None, backend: str | None = None, policy: Policy | None = None
) -> Any:
    """Add any number of scaled vectors.

    Parameters
    ----------
    c : sequence
        A factor for each ``X[j]``.
    X : array_like
        A stack or list of vectors, or of stacks or lists of them.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        The sum of ``c[j] * X[j]``.
    """
    return combine(Call({"X": X}, {"c": c}, backend, policy), out)


@_takes_tensors
def scale_add_multi(
    a: Any,
    x: Any,
    Y: Any,
    *,
    out: Any = None,
    backend: str | None = None,
    policy: Policy | None = None,
) -> Any:
    """Add multiples of one vector to several.

    Parameters
    ----------
    a : sequence
        A factor for each ``Y[j]``.
    x : array_like
        Of the shape of ``Y[j]``.
    Y : array_like
        A stack or list of vectors, or of stacks or lists of them.
    out : ndarray or list of ndarray, optional
        Takes the result. It may be an input.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``Z[j] = a[j] * x + Y[j]``.
    """
    call = Call({"x": x, "Y": Y}, {"a": a, "b": 1}, backend, policy)
    call.scalars[0] = np.reshape(
        call.scalars[0], (-1,) + (1,) * (len(call.operands["Y"].shape) - 2)
    )
    return run("LinearSum", call, out, writes="same")[0]


@_takes_tensors
def vdot_multi(x: Any, Y: Any, *, backend: str | None = None, policy: Policy | None = None) -> Any:
    """Take the dot products of one vector, conjugated, with several.

    Parameters
    ----------
    x : array_like
        A vector.
    Y : array_like
        A stack or list of vectors.
    backend, policy : optional
        See `sellgpu.vector`.

    Returns
    -------
    ndarray
        ``vdot(x, Y[j])`` for each ``j``.
    """
    return run("Dot", Call({"x": x, "Y": Y}, {}, backend, policy), gives="same")[1]


def _real(call: Call) -> Call:
    if call.dtype.kind == "c":
        raise TypeError(
            f"{' and '.join(call.operands)} must be real: complex numbers have no order"
        )
    return call


def _weighted(
    step: str,
    x: Any,
    w: Any,
    mask: Any,
    backend: str | None,
    policy: Policy | None,
    mean: bool = False,
) -> Any:
    call = Call({"x": x, "w": w}, {}, backend, policy)
    if mask is not None:
        dtype, step = call.dtype, "Masked" + step
        call = Call({"x": x, "w": w, "mask": mask}, {}, backend, policy)
        call.dtype = dtype
    call.scalars = [call.n or 1 if mean else 1]
    return run(step, call, gives="real")[1]
