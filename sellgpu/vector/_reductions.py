"""Operations that give a number for each vector: dot products, norms and minima."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._steps.policies import Policy
from ._call import Call, operation, run


@operation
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


@operation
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


@operation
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


@operation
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
    return run("Min", Call({"x": x}, {}, backend, policy).require_real(), gives="same")[1]


@operation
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


@operation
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


@operation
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


@operation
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
    call = Call({"x": x, "y": y}, {}, backend, policy).require_real()
    call.scalars = [float(np.finfo(call.dtype).max)]
    return run("MinQuotient", call, gives="same")[1]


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
