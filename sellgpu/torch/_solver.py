"""The options of one call of `solve`, and what they mean for the solves of its derivatives."""

from __future__ import annotations

import inspect
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator
from torch.autograd import forward_ad

from .._base.arrays import is_sparse, is_tensor
from .._interop.tensors import Tensor
from .._matrix import SELLMatrix
from .._operators.products import Operator, linear_map_of
from ..linalg import krylov

SIGNATURE = inspect.signature(krylov)
DEFAULT_RTOL = SIGNATURE.parameters["rtol"].default


class Solver:
    def __init__(self, A: Operator, options: dict[str, Any]) -> None:
        SIGNATURE.bind(A, None, **options)  # which names an unknown option
        if isinstance(method := options.get("method"), str) and method == "lsmr":
            raise ValueError("method must not be 'lsmr', whose solution has another derivative")
        self._A = A  # A backward pass needs it, even if the user has let it go.
        self._options = options | {"M": _converted(options.get("M"), A)}
        self._b_norm = 0.0

    def solve(self, A: Operator, b: Tensor, adjoint: bool, is_derivative: bool) -> Tensor:
        """`A` is the adjoint already, if `adjoint`. `b` is a block."""
        x = b.new_empty(b.shape)
        if not x.numel():
            return x
        # No derivative is lost here: that of a solution depends neither on x0 nor on M.
        with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):  # noqa: SLF001
            options = self._for_derivative(adjoint) if is_derivative else dict(self._options)
            if not is_derivative and not options.get("rtol", DEFAULT_RTOL):
                self._b_norm = float(torch.linalg.vector_norm(b))
            x0 = options.pop("x0", None)
            is_block = getattr(x0, "ndim", 0) == 2
            for column in range(b.shape[1]):
                result = krylov(A, b[:, column], x0[:, column] if is_block else x0, **options)
                if result.outcome != "converged":
                    raise torch.linalg.LinAlgError(
                        f"the solve{' for a derivative' * is_derivative} failed: its outcome is "
                        f"{result.outcome!r}, with a residual of {result.residual:.3g} after "
                        f"{result.iterations} iterations"
                    )
                x[:, column] = result.x
        return x

    def _for_derivative(self, adjoint: bool) -> dict[str, Any]:
        """A gradient has other units than b, so `atol` could let 0 pass for its solution."""
        options = dict(self._options)
        atol = options.pop("atol", 0)
        for name in ("x0", "callback"):
            options.pop(name, None)
        if not options.get("rtol", DEFAULT_RTOL) and atol:
            options["rtol"] = atol / max(self._b_norm, atol / DEFAULT_RTOL)
        if adjoint and options.get("method") not in ("cg", "minres"):  # Theirs is Hermitian.
            options["M"] = _adjoint_of(options["M"])
        return options


def _converted(M: Any, A: Operator) -> Any:
    """`krylov` would convert a sparse matrix once for each solve."""
    if not (is_sparse(M) or (is_tensor(M) and M.layout != torch.strided)):
        return M
    backend = linear_map_of(A).backend
    with torch.no_grad():
        return SELLMatrix(M, backend=backend.name, device=backend.device, threads=backend.threads)


def _adjoint_of(M: Any) -> Any:
    """Returns `M` itself if it has no adjoint, since that costs only iterations."""
    if isinstance(M, LinearOperator) and not isinstance(M, Operator):
        try:
            M.rmatvec(np.zeros(M.shape[0], M.dtype))
        except NotImplementedError:
            return M
    if hasattr(M, "rmatvec"):
        return M.H if hasattr(M, "H") else SimpleNamespace(shape=M.shape, matvec=M.rmatvec)
    return M.conj().T if hasattr(M, "conj") else M
