"""The product of any of sellgpu's operators with a tensor."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._base.types import VALUE_TYPES
from .._interop.keys import owner_of
from .._operators.changes import has_changed
from .._operators.interface import ONE, ZERO, LinearMap
from .._operators.multiplier import Multiplier
from .._operators.products import Operator, multiplier_of
from ._library import CustomOp, is_eager, key_in_graph
from ._tensors import (
    NUMPY_TYPES,
    WIDENED,
    Tensor,
    check_dense,
    check_writable,
    current_stream,
    is_plain,
    memory_of,
    needs_derivative,
    on_stream_of,
)

TORCH_TYPES = {dtype.char: getattr(torch, dtype.name) for dtype in VALUE_TYPES}
# NumPy's rule, as a table that `torch.compile` can trace. Half precision never widens a result.
PROMOTED = {
    (TORCH_TYPES[ours.char], theirs): TORCH_TYPES[
        np.result_type(ours, NUMPY_TYPES[WIDENED.get(theirs, theirs)]).char
    ]
    for ours in VALUE_TYPES
    for theirs in (*NUMPY_TYPES, *WIDENED)
}
MATMULS = (operator.matmul, torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)

_adjoints: weakref.WeakValueDictionary[int, Operator] = weakref.WeakValueDictionary()  # by A's key


def dispatch_matmul(function: Any, arguments: Sequence[Any]) -> Any:
    """Runs one of PyTorch's functions with an operator among its arguments, if it is a product."""
    if torch.compiler.is_dynamo_compiling():
        from . import _compile_time

        _compile_time.keep_order_of_matmul()
    if function is torch.Tensor.__rmatmul__:
        right, left = arguments
    elif function in MATMULS:
        left, right = arguments
    else:
        return NotImplemented
    return left.__matmul__(right) if isinstance(left, Operator) else right.__rmatmul__(left)


def shortcut(multiplier: Multiplier, key: int, x: Tensor) -> Tensor | None:
    """Multiplies a plain vector of the operator's own type. For all else it returns None."""
    if not (is_eager() and is_plain(x)):
        return None
    rows, columns = multiplier.linear_map.shape
    if x.shape != (columns,) or x.dtype is not TORCH_TYPES[multiplier.type_code]:
        return None
    if x.requires_grad and torch.is_grad_enabled():
        return ProductOp.record(x, None, None, key, rows, False, -1, 1.0, 0.0)
    return _launch_cached(multiplier, x)


def _launch_cached(multiplier: Multiplier, x: Tensor) -> Tensor | None:
    """Multiplies such a vector if its stream has done so before, with no call to CuPy's streams."""
    linear_map, stream_key = multiplier.linear_map, 0
    if gpu := linear_map.backend.gpu:
        device, current_device, _, key_of = gpu
        if not x.get_device() == device == current_device():
            return None
        stream = current_stream(device)
        stream_key = stream and key_of(stream)
    elif not x.is_cpu:
        return None
    launch, source = multiplier.known_launches.get(stream_key), x.data_ptr()
    if launch is None or not source or source % x.itemsize or not x.is_contiguous():
        return None
    out = x.new_empty(linear_map.shape[0])
    launch(source, None, out.data_ptr(), ONE, ZERO)
    return out


def multiply(
    multiplier: Multiplier,
    key: int,
    x: Tensor,
    axis: int,
    out: Tensor = None,
    y: Tensor = None,
    alpha: complex = 1,
    beta: complex = 0,
) -> Tensor:
    """`Multiplier.multiply` for tensors, with derivatives. `key` stands for the public operator."""
    check_operands(x=x, y=y, out=out)
    shape = multiplier.result_shape(x.shape, axis)
    dtype = result_type(multiplier, x, y, alpha, beta)
    for name, tensor in (("y", y), ("out", out)):
        if tensor is not None and tensor.shape != shape:
            raise ValueError(
                f"{name} must have the result's shape {shape}, not {tuple(tensor.shape)}"
            )
    x, y = cast(x, dtype), cast(y, dtype)
    if out is not None:
        tensors = [tensor for tensor in (x, y, out) if tensor is not None]
        if any(needs_derivative(tensor) for tensor in tensors):
            raise ValueError("out= cannot record gradients: leave it out, or use torch.no_grad()")
        if out.dtype != dtype:
            raise ValueError(f"out must have the result's dtype {dtype}, not {out.dtype}")
        if is_eager():
            check_writable("out", out)
            if all(map(is_plain, tensors)):
                torch.autograd.graph.increment_version(out)
                return run(multiplier, x, axis, out, y, alpha, beta)
    factors = _as_python(alpha), _as_python(beta)
    result = ProductOp.call(x, y, None, key_in_graph(key), shape[axis], False, axis, *factors)
    return result if out is None else out.copy_(result)


def check_operands(**tensors: Tensor) -> None:
    """Refuses all but dense tensors on the device of the first. The others may be None."""
    first_name, first = next(iter(tensors.items()))
    for name, tensor in tensors.items():
        if tensor is None and name != first_name:
            continue
        if not isinstance(tensor, torch.Tensor):
            since = "" if name == first_name else f", since {first_name} is"
            raise TypeError(f"{name} must be a tensor{since}, not a {type(tensor).__name__}")
        check_dense(name, tensor)
        if tensor.device != first.device:
            raise ValueError(f"{name} is on {tensor.device}, but {first_name} is on {first.device}")


def result_type(multiplier: Multiplier, *operands: Any) -> Any:
    """Returns the dtype that NumPy gives the operator with these tensors and numbers."""
    dtype = TORCH_TYPES[multiplier.type_code]
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            dtype = PROMOTED[dtype, operand.dtype]
        elif type(operand) is complex:
            dtype = PROMOTED[dtype, torch.complex64]
        elif type(operand) not in (type(None), bool, int, float):
            dtype = TORCH_TYPES[np.result_type(NUMPY_TYPES[dtype], operand).char]
    return dtype


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    """Casts within autograd, so that a gradient gets the dtype of the user's tensor."""
    if tensor is None or tensor.dtype == dtype:
        return tensor
    if dtype.is_complex and tensor.is_floating_point():  # The backward pass of `to` would warn.
        real = tensor.to(torch.float32 if dtype == torch.complex64 else torch.float64)
        return torch.complex(real, torch.zeros_like(real))
    return tensor.to(dtype)


def _as_python(number: Any) -> complex:
    if type(number) in (float, complex):
        return number
    return complex(number) if isinstance(number, complex | np.complexfloating) else float(number)


def empty_result(x: Tensor, rows: int, axis: int) -> Tensor:
    """Allocates a product's result, which is column-major if `x` is."""
    shape = list(x.shape)
    shape[axis] = rows
    if x.ndim == 2 and not x.is_contiguous() and x.mT.is_contiguous():
        return x.new_empty_strided(shape, (1, torch.sym_max(shape[0], 1)))
    return x.new_empty(shape)


def run(
    multiplier: Multiplier,
    x: Tensor,
    axis: int,
    out: Tensor = None,
    y: Tensor = None,
    alpha: complex = 1,
    beta: complex = 0,
) -> Tensor:
    """`Multiplier.multiply` for plain tensors that have the result's dtype."""
    if x.is_cuda and multiplier.linear_map.backend.device is None:  # CuPy may not be installed.
        x_there, out_there, y_there = (t if t is None else t.cpu() for t in (x, out, y))
        result = run(multiplier, x_there, axis, out_there, y_there, alpha, beta)
        return result.to(x.device) if out is None else out.copy_(result)
    if out is None:
        rows, columns = multiplier.linear_map.shape
        is_simple = x.shape == (columns,) and x.dtype is TORCH_TYPES[multiplier.type_code]
        if is_simple and y is None and alpha == 1:
            out = _launch_cached(multiplier, x := x.contiguous())
            if out is not None:
                return out
        out = empty_result(x, rows, axis)
    with on_stream_of(x):
        addend = None if y is None else memory_of(y)
        multiplier.multiply(memory_of(x), axis, memory_of(out), addend, alpha, beta)
    return out


def check_unchanged(linear_map: LinearMap, stamp: Tensor) -> None:
    if stamp is not None and has_changed(linear_map, stamp.item()):
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            "operation: a sellgpu operator got new values after the forward pass. Change them "
            "after the backward pass, or give them to sellgpu.torch.matmul or solve as `values`"
        )


class ProductOp(CustomOp):
    """`alpha * A @ x + beta * y`, with `A.H` for `A` if `adjoint`. It is linear in x and y."""

    schema = (
        "product(Tensor x, Tensor? y, Tensor? stamp, SymInt key, SymInt rows, bool adjoint, "
        "int axis, Scalar alpha, Scalar beta) -> Tensor"
    )

    @staticmethod
    def compute(x: Tensor, y: Tensor, stamp: Tensor, *rest: Any) -> Tensor:
        key, _, adjoint, axis, alpha, beta = rest
        A = owner_of(key)
        check_unchanged(multiplier_of(A).linear_map, stamp)
        if adjoint:
            if (known := _adjoints.get(key)) is None:
                with on_stream_of(x):  # which may have set the values
                    known = _adjoints[key] = A.H
            A = known
        return run(multiplier_of(A), x, axis, None, y, alpha, beta)

    @staticmethod
    def empty(x: Tensor, y: Tensor, *rest: Any) -> Tensor:
        _, _, rows, _, axis, *_ = rest
        return empty_result(x, rows, axis)

    @staticmethod
    def save(ctx: Any, x: Tensor, y: Tensor, result: Tensor) -> tuple[Tensor, ...]:
        ctx.x_shape = x.shape
        return ()

    @classmethod
    def backward(cls, ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        stamp, key, _, adjoint, axis, alpha, beta = ctx.rest
        of_x = of_y = None
        if ctx.needs_input_grad[0]:
            flipped = (stamp, key, ctx.x_shape[axis], not adjoint, axis)
            of_x = cls.call(gradient, None, *flipped, alpha.conjugate(), 0.0)
        if ctx.needs_input_grad[1]:
            of_y = gradient * beta.conjugate()
        return of_x, of_y

    @classmethod
    def jvp(cls, ctx: Any, dx: Tensor, dy: Tensor) -> Tensor:
        if dx is not None:
            return cls.call(dx, dy, *ctx.rest)
        beta = ctx.rest[-1]
        return dy * beta if beta else torch.zeros_like(dy)

    @classmethod
    def vmap(cls, info: Any, dimensions: Sequence[int | None], *arguments: Any) -> Any:
        def batched(tensor: Tensor, dimension: int | None) -> Tensor:
            if dimension is not None:
                return tensor.movedim(dimension, 0)
            return tensor if tensor is None else tensor.expand(info.batch_size, *tensor.shape)

        return cls.call(*map(batched, arguments[:2], dimensions), *arguments[2:]), 0
