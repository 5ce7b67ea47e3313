"""The arrays of any library that supports DLPack, as NumPy or CuPy arrays."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._base.types import Array

HOST_MEMORY, GPU_MEMORY = (1, 3), (2, 13)  # DLPack's device types, with pinned and managed memory


def view(name: str, x: Any, is_written: bool = False) -> Array:
    """Returns a NumPy or CuPy array on the same memory."""
    kind = type(x).__name__
    if is_written:
        raise TypeError(
            f"{name} must be a NumPy, CuPy or PyTorch array, since a {kind} may be immutable"
        )
    try:
        if (memory := x.__dlpack_device__()[0]) in HOST_MEMORY:
            return np.from_dlpack(x)
        if memory not in GPU_MEMORY:
            raise BufferError("it is neither in host memory nor on a CUDA device")
        import cupy

        return cupy.from_dlpack(x)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        advice = "; traced arrays need a newer JAX" if "Tracer" in kind else ""
        raise TypeError(f"{name} is a {kind} that DLPack cannot read{advice}") from error


def wrap(array: Array, like: Any) -> Any:
    """Returns `array` in the library of `like`, if that follows the array API standard."""
    if not hasattr(like, "__array_namespace__"):
        return array
    return like.__array_namespace__().from_dlpack(array)


@contextmanager
def calling_with(x: Any) -> Iterator[None]:
    """Surrounds a call that takes `x`. DLPack names no stream, so this waits for the call's end."""
    try:
        memory, device = x.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError):  # `view` will explain
        memory = None
    if memory not in GPU_MEMORY:
        yield
        return
    import cupy

    with cupy.cuda.Device(device):
        try:
            yield
        finally:
            cupy.cuda.get_current_stream().synchronize()
