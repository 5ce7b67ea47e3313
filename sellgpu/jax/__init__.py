"""Products and solves that JAX can compile, map and differentiate, also in a matrix's values.

JAX itself is imported by the first call, and not with this module.
"""

from __future__ import annotations

from typing import Any

from .._interop.frameworks import FRAMEWORKS
from ._hook import Jax

__all__ = ["matmul", "solve"]

FRAMEWORKS.append(Jax())


def matmul(A: Any, x: Any, values: Any = None, *, order: str | None = None) -> Any:
    """Multiply by a matrix, or by its pattern with other values.

    It is differentiable in `x` and `values`, to any order and in both modes. With ``g`` for the
    cotangent of the result, that of `x` is ``A.T @ g``, and that of the value in row ``i`` and
    column ``j`` is ``sum(g[i] * x[j])``.

    Parameters
    ----------
    A : SELLMatrix
        With no `values`, it may be any of sellgpu's operators.
    x : jax.Array
        Of shape ``(N,)`` or ``(..., N, K)``.
    values : jax.Array, optional
        One for each entry. They are rounded as `A` rounds its own, to its ``storage_dtype``. They
        serve this call only, and do not change `A`.
    order : {"csr", "given"}, optional
        The order of `values` and of their gradient, as for `set_values`: that of
        ``A.tocsr().data``, or of the ``data`` of the matrix that `A` was made from. It is needed
        where the two differ.

    Returns
    -------
    jax.Array
        ``A @ x``, with dtype ``jax.numpy.result_type(A.dtype, x)``.
    """
    from . import _products

    return _products.matmul(A, x, values, order)


def solve(A: Any, b: Any, values: Any = None, *, order: str | None = None, **options: Any) -> Any:
    """Solve ``A x = b`` as `sellgpu.linalg.Solver` does, and keep the preconditioner.

    It is differentiable in `b` and `values`, to any order and in both modes. With ``g`` for the
    cotangent of ``x``, that of `b` is the solution ``y`` of ``A.T y = g``, and that of the value in
    row ``i`` and column ``j`` is ``-sum(y[i] * x[j])``.

    Parameters
    ----------
    A : SELLMatrix
        Square and not singular. With no `values`, it may be any of sellgpu's operators.
    b : jax.Array
        Of shape ``(N,)`` or ``(N, K)``.
    values : jax.Array, optional
        As for `matmul`.
    order : {"csr", "given"}, optional
        As for `matmul`.
    **options
        Those of `krylov`, with any method but "lsmr". Only `x0` may be traced. The solves for a
        derivative have the same method, preconditioner, `rtol` and `maxiter`, but start from 0 and
        have no `atol`.

    Returns
    -------
    jax.Array
        ``x``, with the shape of `b` and dtype ``jax.numpy.result_type(A.dtype, b)``.

    Raises
    ------
    ValueError
        If `A` has double precision and JAX's 64-bit types are off.
    numpy.linalg.LinAlgError
        If this solve, or one for a derivative, ends as neither "converged" nor "rounding limit".
        From compiled code, JAX raises an error of its own with that message.
    """
    from . import _solve

    return _solve.solve(A, b, values, order, options)
