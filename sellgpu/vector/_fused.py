"""Operations that combine several vectors, which SUNDIALS calls fused."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._steps.policies import Policy
from ._call import Call, combine, operation, run


@operation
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


@operation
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


@operation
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
