"""A linear solve as a custom operator, whose derivatives are solves too.

From A x = b follows dx = inv(A) (db - dA x). For a gradient g to x, and y = inv(A.H) g, that makes
<g, dx> = <y, db> - <y x.H, dA>.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch

from .._interop.keys import new_key, owner_of
from .._operators.products import key_of, linear_map_of, multiplier_of
from ._library import CustomOp, key_in_graph, primals
from ._matmul import MatmulOp, checked_values, gradient_to, in_csr_order
from ._product import cast, check_operands, check_unchanged, result_type
from ._solver import TensorSolves
from ._tensors import Tensor, is_making_fx, on_stream_of


def solve(A: Any, b: Tensor, values: Tensor, order: str | None, options: dict[str, Any]) -> Tensor:
    if torch.compiler.is_exporting():
        raise NotImplementedError(
            "a solve cannot be exported, since a graph cannot hold its options"
        )
    check_operands(b=b, values=values)
    values = checked_values(A, values, order)
    solver, block = TensorSolves(A, b.shape, options), cast(b, result_type(multiplier_of(A), b))
    keys = key_in_graph(new_key(solver)), key_in_graph(key_of(A))
    block = block.reshape(len(b), b.shape[1:].numel())
    return SolveOp.call(block, values, None, *keys, False, False, order).reshape(b.shape)


class SolveOp(CustomOp):
    """`inv(A) @ b` for a block, or `inv(A.H) @ b` if `adjoint`. `key` stands for its options."""

    schema = (
        "solve(Tensor b, Tensor? values, Tensor? stamp, SymInt key, SymInt matrix_key, "
        "bool adjoint, bool is_derivative, str? order) -> Tensor"
    )

    @staticmethod
    def compute(b: Tensor, values: Tensor, *rest: Any) -> Tensor:
        stamp, key, matrix_key, adjoint, is_derivative, order = rest
        solver, A = owner_of(key), owner_of(matrix_key)
        if values is None:
            check_unchanged(linear_map_of(A), stamp)
        else:
            with on_stream_of(b):
                values = in_csr_order(A, values, order)
        return solver.solve(b, values, adjoint, is_derivative)

    @staticmethod
    def empty(b: Tensor, *rest: Any) -> Tensor:
        return b.new_empty(b.shape)

    @staticmethod
    def save(ctx: Any, b: Tensor, values: Tensor, x: Tensor) -> tuple[Tensor, ...]:
        return None if values is None else x, values

    @classmethod
    def backward(cls, ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, values), (stamp, key, matrix_key, adjoint, _, order) = ctx.saved_tensors, ctx.rest
        y = cls.call(gradient, values, stamp, key, matrix_key, not adjoint, True, order)
        if not ctx.needs_input_grad[1]:
            return y, None
        sides = (x, -y) if adjoint else (-y, x)
        return y, gradient_to(values, *sides, stamp, matrix_key, -2, order)

    @classmethod
    def jvp(cls, ctx: Any, db: Tensor, dvalues: Tensor) -> Tensor:
        (x, values), (stamp, key, matrix_key, adjoint, _, order) = primals(ctx), ctx.rest
        if dvalues is not None:
            change = MatmulOp.call(x, dvalues, stamp, matrix_key, x.shape[0], adjoint, -2, order)
            db = -change if db is None else db - change
        # `linearize` traces with tangents that it has not initialised, and drops the results.
        with owner_of(key).skipping() if is_making_fx() else nullcontext():
            return cls.call(db, values, stamp, key, matrix_key, adjoint, True, order)

    @classmethod
    def vmap(cls, info: Any, dimensions: Sequence[int | None], *arguments: Any) -> Any:
        if dimensions[1] is not None:  # Each member of the batch has a matrix of its own.
            return super().vmap(info, dimensions, *arguments)
        b = arguments[0].movedim(dimensions[0], 1)
        return cls.call(b.flatten(1), *arguments[1:]).reshape(b.shape), 1
