"""PyTorch's tensors as NumPy and CuPy arrays, and its streams as CuPy's."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.autograd import forward_ad

from .._base.arrays import SparseArrays, is_cupy
from .._base.types import Array, is_supported
from .._interop.streams import on_stream
from . import _private

Tensor: TypeAlias = Any

OLDEST = (2, 10)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"sellgpu needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later for tensors, and this is "
        f"{torch.__version__}; upgrade it, or pass NumPy or CuPy arrays"
    )

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
NUMPY_TYPES = {
    getattr(torch, name): np.dtype(name)
    for name in {
        np.dtype(code).name for code in np.typecodes["All"] if is_supported(np.dtype(code))
    }
}
WIDENED = {torch.bfloat16: torch.float32, torch.complex32: torch.complex64}  # NumPy lacks these
FORMATS = {torch.sparse_coo: "coo", torch.sparse_csr: "csr", torch.sparse_csc: "csc"}


def is_plain(tensor: Tensor) -> bool:
    """Whether a kernel may take it as it is: no subclass, lazy view, wrapper or tangent."""
    return (
        type(tensor) in PLAIN_TYPES
        and _has_memory(tensor)
        and not (tensor.is_conj() or tensor.is_neg() or tensor.is_nested or _has_tangent(tensor))
    )


def _has_memory(tensor: Tensor) -> bool:
    """Autograd's lazy zeros have a null pointer, and most wrappers of `torch.func` have none."""
    try:
        return tensor.data_ptr() != tensor.storage_offset() * tensor.itemsize or not tensor.numel()
    except RuntimeError:
        return False


def needs_derivative(tensor: Tensor) -> bool:
    """Whether a result that is made from it must carry a derivative, in either mode."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or _has_tangent(tensor)


def _has_tangent(tensor: Tensor) -> bool:
    try:
        return forward_ad.unpack_dual(tensor).tangent is not None
    except RuntimeError:  # for a sparse tensor, and below autograd, as in an operator's kernel
        return False


def is_traced() -> bool:
    """Whether `make_fx` or `torch.jit.trace` is recording the operators that are called."""
    return torch.jit.is_tracing() or is_making_fx()


def is_making_fx() -> bool:
    module = sys.modules.get("torch.fx.experimental.proxy_tensor")  # which is slow to import
    return module is not None and module.get_proxy_mode() is not None


def check_dense(name: str, tensor: Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or not (tensor.is_cpu or tensor.is_cuda):
        layout = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(
            f"{name} must be a dense tensor on the CPU or a CUDA device, not one with the layout "
            f"{layout} on {tensor.device}"
        )
    if tensor.dtype not in NUMPY_TYPES and tensor.dtype not in WIDENED:
        raise TypeError(
            f"{name} has the dtype {tensor.dtype}, which NumPy lacks; use {name}.float()"
        )


def check_writable(name: str, tensor: Tensor) -> None:
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{name} must not be a lazily conjugated or negated view")
    if tensor.dtype in WIDENED:
        raise ValueError(f"{name} must have the result's dtype, not {tensor.dtype}")


def view(name: str, tensor: Tensor, is_written: bool = False) -> Any:
    """Returns its memory for a call that PyTorch cannot see, unless that would lose something."""
    if needs_derivative(tensor):
        raise ValueError(
            f"{name} is due a gradient, and this call cannot carry one. Pass {name}.detach(), or "
            "use sellgpu.torch.matmul and sellgpu.torch.solve, which are differentiable"
        )
    if is_traced():
        raise RuntimeError(f"PyTorch cannot trace this call, and would take {name} for a constant")
    if tensor.layout in FORMATS and not is_written:
        return _sparse_view(name, tensor)
    if tensor.layout in (torch.sparse_bsr, torch.sparse_bsc):
        raise TypeError(f"{name} has the layout {tensor.layout}; {name}.to_sparse() converts it")
    check_dense(name, tensor)
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(tensor).__name__}, which has no memory of its own")
    if is_written:
        check_writable(name, tensor)
        torch.autograd.graph.increment_version(tensor)
    elif tensor.dtype in WIDENED:
        tensor = tensor.to(WIDENED[tensor.dtype])
    elif tensor.is_conj() or tensor.is_neg() or not _has_memory(tensor):
        tensor = tensor.clone()
    if not _has_memory(tensor):
        raise TypeError(
            f"{name} has no memory of its own, as under torch.func's transforms; of sellgpu's "
            "calls, only the products and sellgpu.torch work there"
        )
    return memory_of(tensor)


def _sparse_view(name: str, tensor: Tensor) -> SparseArrays:
    if (tensor.ndim, tensor.sparse_dim()) != (2, 2):
        raise ValueError(
            f"{name} must have 2 dimensions, both sparse, not {tensor.ndim} of which "
            f"{tensor.sparse_dim()} are sparse"
        )
    shape, kind = tuple(tensor.shape), FORMATS[tensor.layout]
    if kind != "coo":
        values = tensor.values()
    elif tensor.is_coalesced():
        coordinates, values = tensor.indices(), tensor.values()
    else:
        coordinates, values = _private.uncoalesced_arrays(tensor)
    data = view(name, values.float() if values.dtype == torch.float16 else values)
    if kind == "coo":
        row, col = (view(name, side) for side in coordinates)
        return SparseArrays(kind, shape, data, row=row, col=col)
    if kind == "csr":
        indptr, indices = tensor.crow_indices(), tensor.col_indices()
    else:
        indptr, indices = tensor.ccol_indices(), tensor.row_indices()
    return SparseArrays(kind, shape, data, view(name, indptr), view(name, indices))


def memory_of(tensor: Tensor) -> Array:
    """Returns an array that keeps a plain tensor alive.

    `Tensor.numpy` would forbid `resize_` for good, and DLPack would synchronise streams.
    """
    shape, dtype = tuple(tensor.shape), NUMPY_TYPES[tensor.dtype]
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    if not tensor.is_cuda:
        if not tensor.numel():
            return np.empty(shape, dtype)
        data = (tensor.data_ptr(), False)
        interface = {
            "version": 3,
            "data": data,
            "shape": shape,
            "strides": strides,
            "typestr": dtype.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))
    import cupy

    storage = tensor.untyped_storage()
    memory = cupy.cuda.UnownedMemory(
        storage.data_ptr(), storage.nbytes(), tensor, tensor.device.index
    )
    start = tensor.storage_offset() * dtype.itemsize if tensor.numel() else 0
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, start), strides)


def wrap(array: Array, like: Tensor = None) -> Tensor:
    """Returns a NumPy or CuPy array as a tensor.

    One on a GPU is copied, since `Tensor.record_stream` protects only PyTorch's own memory.
    """
    if any(stride < 0 for stride in array.strides) or not (is_cupy(array) or array.flags.writeable):
        array = array.copy()  # PyTorch has neither negative strides nor read-only tensors.
    return torch.from_dlpack(array).clone() if is_cupy(array) else torch.from_numpy(array)


def current_stream(device: int) -> int:
    """Returns the CUDA handle of PyTorch's current stream."""
    return _handle_of_current(device, torch.accelerator.current_stream(device).stream_id)


@lru_cache
def _handle_of_current(device: int, stream_id: int) -> int:
    """An ID always stands for the same handle, and this call builds a Python object each time."""
    return torch.cuda.current_stream(device).cuda_stream


def on_stream_of(x: Tensor) -> AbstractContextManager[None]:
    """Makes the GPU of `x`, if it has one, and PyTorch's stream there the current ones of CuPy."""
    if not x.is_cuda:
        return nullcontext()
    return on_stream(x.device.index, current_stream(x.device.index))


@contextmanager
def calling_with(x: Tensor) -> Iterator[None]:
    """Surrounds a call that takes `x`."""
    try:
        with on_stream_of(x):
            yield
    finally:
        _make_cupy_wait(x)


def _make_cupy_wait(x: Tensor) -> None:
    """Makes CuPy's current stream wait for PyTorch's, since a call with no tensor runs there.

    `A.T` or `M.refresh()` would otherwise read values that `set_values` has only queued.
    """
    if not x.is_cuda:
        return
    from cupy.cuda import Device, get_current_stream

    with Device(x.device.index):
        theirs = get_current_stream()
        with on_stream_of(x):
            ours = get_current_stream()
            if ours.ptr != theirs.ptr and not ours.is_capturing():
                theirs.wait_event(ours.record())
