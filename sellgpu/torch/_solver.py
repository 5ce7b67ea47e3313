"""The solves of one call of `solve`, on tensors and out of autograd's sight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from .._gradients import Solves
from .._operators.orientations import Orientation
from ._tensors import Tensor


class _WithoutAutograd(torch.autograd.Function):
    """`apply(f)` calls `f` with both modes of autograd off: `no_grad` leaves forward mode on."""

    @staticmethod
    def forward(ctx: Any, function: Any) -> Any:
        return function()


class TensorSolves:
    """`Solves` with PyTorch's results and errors."""

    def __init__(self, A: Any, shape_of_b: Sequence[int], options: dict[str, Any]) -> None:
        self._x0 = options.pop("x0", None)
        self._solves = Solves(A, shape_of_b, options)  # Its A lives on for the backward pass.
        self._skips = False

    @contextmanager
    def skipping(self) -> Iterator[None]:
        """Within this, solves are skipped, and their solutions are NaN."""
        before, self._skips = self._skips, True
        try:
            yield
        finally:
            self._skips = before

    def solve(self, b: Tensor, values: Tensor, adjoint: bool, is_derivative: bool) -> Tensor:
        """`b` is a block, and `values` are in the order of CSR."""
        if self._skips or not b.numel():
            return b.new_full(b.shape, torch.nan)
        x0, orientation = None if is_derivative else self._x0, Orientation(adjoint, adjoint)

        def solution() -> Tensor:
            x = self._solves.solve(b, values, x0, orientation, is_derivative)
            return b.new_empty(b.shape).copy_(x)

        try:
            # No derivative is lost here: that of a solution depends neither on x0 nor on M.
            return _WithoutAutograd.apply(solution)
        except np.linalg.LinAlgError as error:
            failure = torch.linalg.LinAlgError(*error.args)
            vars(failure).update(vars(error))  # its `result`
            raise failure from None
