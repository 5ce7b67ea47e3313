"""Tells users' arrays apart, without importing CuPy or PyTorch for those who have not."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse

from .types import VALUE_TYPES, Array, DType, is_supported


def is_cupy(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ()))


def has_dlpack(x: object) -> bool:
    """Return whether `x` is an array that DLPack can read.

    From NumPy 2.6 on, its scalars have `__dlpack__` too, but they count as numbers.
    """
    return hasattr(type(x), "__dlpack__") and not isinstance(x, np.generic)


def is_foreign(x: object) -> bool:
    """Return whether `x` is a tensor, or an array of another library than NumPy and CuPy."""
    return has_dlpack(x) and not isinstance(x, np.ndarray) and not is_cupy(x)


def is_distributed(a: object) -> bool:
    return isinstance(a, getattr(sys.modules.get("sellgpu.mpi"), "DistributedMatrix", ()))


def as_numpy_type(dtype: Any) -> Any:
    """Return the name of a dtype of PyTorch's, which NumPy understands, and others as they are."""
    is_of_torch = isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ()))
    return str(dtype).removeprefix("torch.") if is_of_torch else dtype


@dataclass(frozen=True, eq=False)
class SparseArrays:
    """A sparse tensor's arrays, under SciPy's names. `SELLMatrix` and `read_csr` take it."""

    format: str
    shape: tuple[int, ...]
    data: Array
    indptr: Array = None
    indices: Array = None
    row: Array = None
    col: Array = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def __matmul__(self, x: object) -> Any:
        """Mark it as an operator for the solvers, which convert it before they multiply."""
        return NotImplemented


def is_sparse(a: object) -> bool:
    if isinstance(a, SparseArrays):
        return True
    cupyx = sys.modules.get("cupyx.scipy.sparse")
    return scipy.sparse.issparse(a) or (cupyx is not None and cupyx.issparse(a))


def is_sparse_array(a: object) -> bool:
    """Return whether `a` is sparse and, unlike a sparse matrix, takes `*` to be elementwise."""
    of_cupy = getattr(sys.modules.get("cupyx.scipy.sparse"), "sparray", ())
    # torch.compile cannot read one call with both, since it takes no nested tuple.
    return isinstance(a, scipy.sparse.sparray) or isinstance(a, of_cupy)  # noqa: SIM101


def as_operand(name: str, x: Any) -> Array:
    """Return `x` as a NumPy or CuPy array of numbers."""
    if (type(x) is np.ndarray or is_cupy(x)) and x.dtype in VALUE_TYPES:
        return x
    if is_sparse(x):
        raise TypeError(
            f"{name} must be dense, as {name}.toarray() is. For a sparse B, `A @ B` gives an "
            "operator and `spsolve(A, B)` a sparse solution"
        )
    if type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be ignored; use {name}.filled()"
        )
    if not isinstance(x, np.ndarray) and not is_cupy(x):
        # These would come back as another kind of array than went in.
        if has_dlpack(x) or hasattr(x, "__cuda_array_interface__"):
            raise TypeError(
                f"{name} must be a NumPy or CuPy array, not a {type(x).__name__}; "
                "numpy.from_dlpack or cupy.from_dlpack gives one without a copy"
            )
        given, x = x, np.asarray(x)
        if x.dtype == object and x.ndim == 0:
            raise TypeError(f"{name} must be an array of numbers, not a {type(given).__name__}")
    if not is_supported(x.dtype):
        raise TypeError(f"{name} must hold numbers of at most double precision, not {x.dtype}")
    return x


def plain_view(array: Array) -> Array:
    """Return the array without a subclass such as `numpy.matrix`."""
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def device_of(array: Array) -> int | None:
    return array.device.id if is_cupy(array) else None


def place(array: Array) -> str:
    return f"on GPU {array.device.id}" if is_cupy(array) else "in host memory"


def empty_beside(like: Array, shape: tuple[int, ...], dtype: DType, order: Any = "C") -> Array:
    """Return a new array of `like`'s kind, on its device."""
    if not is_cupy(like):
        return np.empty(shape, dtype, order)
    import cupy

    with like.device:
        return cupy.empty(shape, dtype, order)


def overlap(a: Array, b: Array) -> bool:
    """Return whether two arrays share an element. This is exact, and never waits for a GPU."""
    return is_cupy(a) == is_cupy(b) and bool(np.shares_memory(_outline(a), _outline(b)))


def _outline(array: Array) -> Array:
    """Return a NumPy array at the same addresses, which is never read."""
    if not is_cupy(array):
        return array
    if array.size == 0:
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (array.data.ptr, True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": array.dtype.str,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
