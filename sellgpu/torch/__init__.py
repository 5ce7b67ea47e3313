"""Products and solves that PyTorch can differentiate, also with respect to a matrix's values.

PyTorch itself is imported by the first call, and not with this module.
"""

from __future__ import annotations

from typing import Any

from . import _compiler, _hook

__all__ = ["matmul", "solve"]

_hook.install()


def matmul(A: Any, x: Any, values: Any = None, *, order: str | None = None) -> Any:
    """Multiply by a matrix, or by its pattern with other values.

    It is differentiable in `x` and `values`, to any order and in both modes. With ``g`` for the
    gradient to the result, that to `x` is ``A.H @ g``, and that to the value in row ``i`` and
    column ``j`` is ``sum(g[i] * conj(x[j]))``.

    Parameters
    ----------
    A : SELLMatrix
        With no `values`, it may be any of sellgpu's operators.
    x : torch.Tensor
        Of shape ``(N,)`` or ``(..., N, K)``.
    values : torch.Tensor, optional
        One for each entry, on the device of `x`. They are rounded as by `set_values`, but serve
        this call only: `A` keeps its own.
    order : {"csr", "given"}, optional
        The order of `values` and of their gradient, as for `set_values`: that of
        ``A.tocsr().data``, or of the ``data`` of the matrix that `A` was made from. It is needed
        where the two differ.

    Returns
    -------
    torch.Tensor
        ``A @ x``, with dtype ``result_type(A.dtype, x.dtype)``.
    """
    from . import _matmul

    return _matmul.matmul(A, x, values, order)


def solve(A: Any, b: Any, values: Any = None, *, order: str | None = None, **options: Any) -> Any:
    """Solve ``A x = b`` with `sellgpu.linalg.krylov`.

    It is differentiable in `b` and `values`, to any order and in both modes. With ``g`` for the
    gradient to ``x``, that to `b` is the solution ``y`` of ``A.H y = g``, and that to the value in
    row ``i`` and column ``j`` is ``-sum(y[i] * conj(x[j]))`` (Giles, "Collected matrix derivative
    results for forward and reverse mode algorithmic differentiation", 2008). So only ``x`` and
    `values` are kept for the backward pass, however many iterations there were.

    Parameters
    ----------
    A : SELLMatrix
        Square and not singular. With no `values`, it may be any of sellgpu's operators.
    b : torch.Tensor
        Of shape ``(N,)`` or ``(N, K)``.
    values : torch.Tensor, optional
        As for `matmul`.
    order : {"csr", "given"}, optional
        As for `matmul`.
    **options
        Those of `krylov`, with any method but "lsmr". The solves for a derivative have the same
        method, preconditioner, `rtol` and `maxiter`, but start from 0 and have no `atol`.

    Returns
    -------
    torch.Tensor
        ``x``, with the shape of `b` and dtype ``result_type(A.dtype, b.dtype)``.

    Raises
    ------
    torch.linalg.LinAlgError
        If this solve, or one for a derivative, ends as neither "converged" nor "rounding limit".
    """
    from . import _solve

    return _compiler.uncompiled(_solve.solve, A, b, values, order, options)
