"""The options of one call of `solve`, and what they mean for the solves of its derivatives."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import is_sparse
from .._interop import takes_tensors
from .._matrix import SELLMatrix
from .._operators.products import Operator, linear_map_of
from ..linalg import KrylovResult, _krylov, krylov
from ..linalg._context import SolverContext
from ..linalg._refinement import SOLVED
from ._tensors import Tensor

SIGNATURE = inspect.signature(krylov)
DEFAULT_RTOL = SIGNATURE.parameters["rtol"].default

_run = takes_tensors(_krylov.run)


class _WithoutAutograd(torch.autograd.Function):
    """`apply(f)` calls `f` with both modes of autograd off: `no_grad` leaves forward mode on."""

    @staticmethod
    def forward(ctx: Any, function: Any) -> Any:
        return function()


class SolveOptions:
    """The options of `krylov` for one call of `solve`, and for the solves of its derivatives."""

    def __init__(self, A: Operator, options: dict[str, Any]) -> None:
        given = SIGNATURE.bind(A, None, **options)  # which names an unknown option
        given.apply_defaults()
        self._options = given.arguments  # Its A lives on for the backward pass.
        if isinstance(method := self._options["method"], str) and method == "lsmr":
            raise ValueError("method must not be 'lsmr', whose solution has another derivative")
        self._options["M"] = _converted(self._options["M"], A)
        self._for_derivatives: dict[str, Any] = {}
        self._skips = False

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Within this, solves are skipped, and their solutions are NaN."""
        before, self._skips = self._skips, True
        try:
            yield
        finally:
            self._skips = before

    def solve(self, A: Operator, b: Tensor, adjoint: bool, is_derivative: bool) -> Tensor:
        """`A` is the adjoint already, if `adjoint`. `b` is a block."""
        if self._skips or not b.numel():
            return b.new_full(b.shape, torch.nan)
        options = (self._for_derivatives if is_derivative else self._options) | {"A": A, "b": b}

        def solution() -> Tensor:
            if adjoint and options["method"] not in ("cg", "minres"):  # Theirs is Hermitian.
                options["M"] = _adjoint_of(options["M"])
            result, cache = _run(**options)
            _check(result, is_derivative)
            if not is_derivative:
                self._for_derivatives = self._derived_options(result, cache, b)
            return b.new_empty(b.shape).copy_(result.x.reshape(b.shape))

        # No derivative is lost here: that of a solution depends neither on x0 nor on M.
        return _WithoutAutograd.apply(solution)

    def _derived_options(
        self, result: KrylovResult, cache: SolverContext, b: Tensor
    ) -> dict[str, Any]:
        """Returns what solved the system. A gradient has other units than b, so `atol` must go."""
        rtol, atol, M = (self._options[name] for name in ("rtol", "atol", "M"))
        if not rtol and atol:
            rtol = atol / max(float(torch.linalg.vector_norm(b)), atol / DEFAULT_RTOL)
        options = self._options | {"rtol": rtol, "atol": 0.0, "x0": None, "callback": None}
        if not any(attempt.iterations for attempt in result.attempts):
            return options  # The start was good enough, so nothing was tried.
        options |= _krylov.what_solved(result, cache)
        return options if isinstance(M, str) else options | {"M": M}  # as the user gave it


def _check(result: KrylovResult, is_derivative: bool) -> None:
    outcomes = np.atleast_1d(result.outcome).tolist()
    for column, outcome in enumerate(outcomes):
        if outcome not in SOLVED:
            residual, iterations = (
                fact[column] if len(outcomes) > 1 else fact
                for fact in (result.residual, result.iterations)
            )
            raise torch.linalg.LinAlgError(
                f"the solve{' for a derivative' * is_derivative} failed: the outcome of column "
                f"{column} is {outcome!r}, with a residual of {residual:.3g} after "
                f"{iterations} iterations"
            )


def _converted(M: Any, A: Operator) -> Any:
    """`krylov` would convert a sparse matrix once for each solve."""
    if not (is_sparse(M) or (isinstance(M, torch.Tensor) and M.layout != torch.strided)):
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
