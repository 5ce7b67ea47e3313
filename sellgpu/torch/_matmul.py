"""The product with given values, and the sampled product, which is its gradient to them.

Each is linear in both of its tensors, and their derivatives are made of each other. Both look at
the values' `order` only when they run, so that one compiled graph serves many matrices.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._gradients import check_operator
from .._interop.keys import owner_of
from .._matrix import SELLMatrix, coordinates_of, slots_of, stored_of, to_csr_order
from .._operators.products import key_of, multiplier_of
from ._library import CustomOp, key_in_graph
from ._product import ProductOp, cast, check_operands, result_type, run
from ._tensors import Tensor, memory_of, on_stream_of


def matmul(A: Any, x: Tensor, values: Tensor, order: str | None) -> Tensor:
    check_operands(x=x, values=values)
    values = checked_values(A, values, order)
    if values is None:
        return A.matvec(x) if x.ndim < 2 else A.matmat(x)
    multiplier, axis = multiplier_of(A), -1 if x.ndim < 2 else -2
    rows = multiplier.result_shape(x.shape, axis)[axis]
    x = cast(x, result_type(multiplier, x))
    return MatmulOp.call(x, values, None, key_in_graph(key_of(A)), rows, False, axis, order)


def checked_values(A: Any, values: Tensor, order: str | None) -> Tensor:
    """Checks the arguments, and returns `values` in the dtype of `A` or in a wider one."""
    check_operator(A, order, values is not None, values is not None and values.is_complex())
    if values is None:
        return None
    return cast(values, result_type(multiplier_of(A), values))


def in_csr_order(A: SELLMatrix, values: Tensor, order: str | None) -> Tensor:
    """Reorders a plain tensor on the current stream, or raises if it does not fit `order`."""
    P = to_csr_order(A, order, values.shape)
    flat = values if values.ndim == 1 else values.reshape(-1)
    return flat if P is None else run(multiplier_of(P), flat, -1)


def _needs_host_copy(A: Any, x: Tensor) -> bool:
    """PyTorch makes the copies for a matrix on the CPU, since CuPy may not be installed."""
    return x.is_cuda and multiplier_of(A).linear_map.backend.device is None


class MatmulOp(CustomOp):
    """`A @ x` for the pattern of A with these values, or `A.H @ x` if `adjoint`."""

    schema = (
        "matmul(Tensor x, Tensor values, Tensor? stamp, SymInt key, SymInt rows, bool adjoint, "
        "int axis, str? order) -> Tensor"
    )

    @classmethod
    def compute(cls, x: Tensor, values: Tensor, *rest: Any) -> Tensor:
        _, key, _, adjoint, axis, order = rest
        if _needs_host_copy(A := owner_of(key), x):
            return cls.compute(x.cpu(), values.cpu(), *rest).to(x.device)
        with on_stream_of(x), stored_of(A).backend.activate():
            values = in_csr_order(A, values, order)
            with slots_of(A, adjoint).lend(memory_of(values)) as multiplier:
                return run(multiplier, x, axis)

    empty = staticmethod(ProductOp.empty)

    @classmethod
    def backward(cls, ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, values), (stamp, key, _, adjoint, axis, order) = ctx.saved_tensors, ctx.rest
        of_x = of_values = None
        if ctx.needs_input_grad[0]:
            of_x = cls.call(gradient, values, stamp, key, x.shape[axis], not adjoint, axis, order)
        if ctx.needs_input_grad[1]:
            sides = (x, gradient) if adjoint else (gradient, x)
            of_values = gradient_to(values, *sides, stamp, key, axis, order)
        return of_x, of_values

    @classmethod
    def vmap(cls, info: Any, dimensions: Sequence[int | None], *arguments: Any) -> Any:
        if dimensions[1] is not None:  # Each member of the batch has a matrix of its own.
            return super().vmap(info, dimensions, *arguments)
        return cls.call(arguments[0].movedim(dimensions[0], 0), *arguments[1:]), 0


def gradient_to(
    values: Tensor,
    left: Tensor,
    right: Tensor,
    stamp: Tensor,
    key: int,
    axis: int,
    order: str | None,
) -> Tensor:
    """Returns the sum of the vectors' `outer(left, conj(right))` at the entries, like `values`."""

    def as_columns(vectors: Tensor) -> Tensor:
        vectors = vectors.movedim(axis, 0)
        if vectors.is_complex() and not values.is_complex():
            # The real part of a * conj(b) is the dot product of their parts.
            vectors = torch.view_as_real(vectors.resolve_conj())
        return vectors.reshape(vectors.shape[0], vectors.shape[1:].numel())

    found = SampleOp.call(as_columns(left), as_columns(right), stamp, key, values.numel(), order)
    return found.reshape(values.shape).to(values.dtype)


class SampleOp(CustomOp):
    """The entries of `left @ right.mH` in the pattern of A, for `count` values in this `order`."""

    schema = (
        "sample(Tensor left, Tensor right, Tensor? stamp, SymInt key, SymInt count, str? order) "
        "-> Tensor"
    )

    @classmethod
    def compute(cls, left: Tensor, right: Tensor, *rest: Any) -> Tensor:
        _, key, count, order = rest
        if _needs_host_copy(A := owner_of(key), left):
            return cls.compute(left.cpu(), right.cpu(), *rest).to(left.device)
        # The kernel trusts these, and the operator can be called by its name.
        wanted = [(length, left.shape[-1]) for length in A.shape]
        if [left.shape, right.shape] != wanted or left.dtype != right.dtype:
            raise ValueError(f"left and right must have one dtype, and the shapes {wanted}")
        backend, out = stored_of(A).backend, left.new_empty(A.nnz)
        with on_stream_of(left), backend.activate():
            P = to_csr_order(A, order, (count,))
            arrays = [memory_of(tensor.contiguous()) for tensor in (left, right, out)]
            coordinates_of(A).sample(backend, *arrays)
            return out if P is None else run(multiplier_of(P.T), out, -1)

    @staticmethod
    def empty(left: Tensor, right: Tensor, *rest: Any) -> Tensor:
        _, _, count, _ = rest
        return left.new_empty(count)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (left, right), (stamp, key, _, order) = ctx.saved_tensors, ctx.rest
        of_left = of_right = None
        if ctx.needs_input_grad[0]:
            of_left = MatmulOp.call(right, gradient, stamp, key, left.shape[0], False, -2, order)
        if ctx.needs_input_grad[1]:
            of_right = MatmulOp.call(left, gradient, stamp, key, right.shape[0], True, -2, order)
        return of_left, of_right
