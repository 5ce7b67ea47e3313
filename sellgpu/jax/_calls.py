"""Runs sellgpu's code for a JAX primitive: at once, or from XLA on its buffers and its stream."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from .._backends import Backend
from .._base.arrays import empty_beside
from .._base.types import Array
from .._interop.dlpack import HOST_MEMORY
from .._interop.streams import on_stream
from .._operators import changes
from .._operators.interface import ONE, ZERO
from .._operators.multiplier import Multiplier
from .._operators.products import Operator, linear_map_of
from ._arrays import calling_with, is_traced, view, wrap

_busy_streams: set[int] = set()  # the handles of XLA's streams that may still be reading values


@dataclass(frozen=True)
class Constant:
    """An operator with the values that it has now. A traced function holds it, and so its memory.

    JAX takes what a function closes over for constant. It may run the function late, or keep its
    backward pass for later, so following new values would mix them with the old ones.
    """

    operator: Any
    time: int = field(default_factory=changes.now)

    def check_unchanged(self) -> None:
        if changes.has_changed(linear_map_of(self.operator), self.time):
            raise RuntimeError(
                "a sellgpu operator got new values after JAX traced this function. Give values "
                "that change to sellgpu.jax.matmul or solve as `values`, or call "
                "jax.clear_caches() after each change, so that JAX traces again. Before a change, "
                "wait for the results with block_until_ready"
            )


def run(
    kernel: Callable[..., None],
    shape: tuple[int, ...],
    *operands: jax.Array,
    reads: Constant | None = None,
    plain_product: Multiplier | None = None,
) -> jax.Array:
    """Returns the array of that shape, and the first operand's dtype, that `kernel` fills.

    `kernel(out, *operands)` takes NumPy or CuPy arrays. `reads` has the values that it uses. If it
    only multiplies one vector by `plain_product`, a GPU may launch that product in its place.
    """
    result = jax.ShapeDtypeStruct(shape, operands[0].dtype)
    if not (result.size and operands[0].size):
        return jnp.zeros_like(result)
    # This comes after the kernel, and so also notices a change that another thread makes meanwhile.
    check = reads.check_unchanged if reads else lambda: None

    if not any(is_traced(operand) or len(operand.devices()) > 1 for operand in operands):
        with calling_with(operands[0]):
            arrays = [view("an operand", operand) for operand in operands]
            kernel(out := empty_beside(arrays[0], shape, result.dtype), *arrays)
        check()
        return wrap(out)

    def callback(context: Any, *buffers: Any) -> None:
        memory, device = buffers[0].__dlpack_device__()
        if memory in HOST_MEMORY:
            kernel(*map(np.asarray, buffers))
        else:
            if not (plain_product and _launch_cached(plain_product, context.stream, *buffers)):
                import cupy

                with on_stream(device, context.stream):
                    kernel(*map(cupy.asarray, buffers))
            _busy_streams.add(context.stream)
        check()

    if reads:
        _wait_for_values(reads.operator)
    return buffer_callback(callback, result)(*operands)


def _launch_cached(multiplier: Multiplier, stream: int, out: Any, x: Any) -> bool:
    """Multiplies if this stream has done so before. Making CuPy's objects would take longer."""
    gpu = multiplier.linear_map.backend.gpu
    if not (launch := gpu and multiplier.known_launches.get(gpu[-1](stream))):
        return False
    source, target = (buffer.__cuda_array_interface__["data"][0] for buffer in (x, out))
    launch(source, None, target, ONE, ZERO)
    return True


def _wait_for_values(A: Operator) -> None:
    """XLA's stream does not wait for CuPy's, on which `set_values` may only have been queued."""
    with (backend := linear_map_of(A).backend).activate():
        backend.synchronize()


def _wait_for_xla() -> None:
    """CuPy's stream does not wait for XLA's, so this runs before any values change."""
    while _busy_streams:
        import cupy

        cupy.cuda.runtime.streamSynchronize(_busy_streams.pop())


changes.listeners.append(_wait_for_xla)


def multiply_into(out: Array, multiplier: Multiplier, x: Array, axis: int) -> None:
    """Multiplies the vectors that lie along `axis` of a contiguous array."""
    if multiplier.shortcut(x, out) is not None:
        return
    x, out = (a.reshape(math.prod(a.shape[:axis]), a.shape[axis], -1) for a in (x, out))
    if np.can_cast(multiplier.linear_map.dtype, out.dtype):
        multiplier.multiply(x, -2, out)
    else:  # With JAX's 64-bit types off, a product in double precision is rounded at its end.
        copy_into(out, multiplier.multiply(x, -2), multiplier.linear_map.backend)


def copy_into(out: Array, result: Array, backend: Backend) -> None:
    """The two are in the same memory, which need not be that of the back end."""
    if not backend.is_addressable(out):
        out[...] = result
        return
    with backend.activate():
        backend.assign(out, result)
