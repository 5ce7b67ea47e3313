"""Where a solver or an eigensolver works, and how the user's operators and arrays get there."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

import numpy as np

from .._backends import backend_for
from .._base.arrays import as_operand, device_of, is_cupy, is_sparse, plain_view
from .._base.types import Array, DType, natural_type
from .._matrix import converted
from .._operators.products import Operator, linear_map_of
from .._operators.ranks import Ranks

FAILED = -(2**62)  # what a rank tells the others; no product of an operator sends this number
AS_DOUBLE = {"g": float, "O": float, "G": complex}  # long doubles and objects, as in SciPy


class Placement:
    """The back end, the MPI ranks and the dtype of one call."""

    def __init__(self, ranks: Ranks, dtype: DType, device: int | None, A: Any, *more: Any) -> None:
        """`device` is the GPU of the user's arrays, or None for the host. `more` are operators."""
        self.ranks, self.dtype, self.device = ranks, dtype, device
        ours = [linear_map_of(a).backend for a in (A, *more) if isinstance(a, Operator)]
        # A foreign operator on the host is best served there.
        self.backend = backend_for(device, operators=ours, repays_transfer=is_sparse(A))

    def converted(self, a: Any) -> Any:
        """Returns a sparse matrix as a `SELLMatrix` on the back end, and all else as it is."""
        if not is_sparse(a):
            return a
        # Naming the dtype also allows large integers to be rounded, as in SciPy's solvers.
        own, backend = natural_type(a.dtype), self.backend
        dtype = own if np.can_cast(own, self.dtype) else self.dtype
        where = {"backend": backend.name, "device": backend.device, "threads": backend.threads}
        return converted(a, dtype=dtype, **where)

    def is_native(self, operator: Any) -> bool:
        """Whether `operator` is ours, and multiplies the back end's vectors with kernels alone."""
        return (
            isinstance(operator, Operator)
            and linear_map_of(operator).backend.shares_memory_with(self.backend)
            and np.can_cast(operator.dtype, self.dtype)
        )

    def check_vector(self, name: str, x: Array, length: int, columns: int = 1) -> None:
        if columns != 1 and x.shape != (length, columns):
            raise ValueError(f"{name} must have shape {(length, columns)}, not {x.shape}")
        if x.size != length * columns or x.shape[:1] not in ((length,), ()) or x.ndim > 2:
            raise ValueError(f"{name} must have shape ({length},), not {x.shape}")
        if x.dtype.kind == "c" != self.dtype.kind:
            raise TypeError(f"{name} is complex, but A and the other inputs are real")
        self.backend.check_device(name, x)

    def vector(self, name: str, x: Any, length: int, columns: int = 1) -> Array:
        """Puts `x` on the back end, flat. The result may be the user's own array: only read it."""
        x = as_array(name, x)
        if columns == 1 and x.shape == (1, length):  # as a product with a `numpy.matrix` is
            x = x[0]
        self.check_vector(name, x, length, columns)
        return self.flat(x)

    def flat(self, x: Array) -> Array:
        """As `vector`, for an array that has been checked."""
        x = self.backend.asarray(x, self.dtype)
        return x if x.ndim == 1 else x.reshape(x.size)

    def moved(self, x: Array, device: int | None) -> Array:
        """Moves one of the back end's vectors to that GPU, or to the host for None."""
        if device_of(x) == device:
            return x
        x = self.backend.to_host(x)
        if device is None:
            return x
        import cupy

        with cupy.cuda.Device(device):
            return cupy.asarray(x)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Runs the user's code. If it raises on one rank, this raises on all.

        That code may multiply by a distributed operator. So a rank that has failed passes its
        error on until all others have come out of the block, from wherever they were waiting.
        """
        ranks = self.ranks
        try:
            with self.backend.keeping_stream():  # to which the solver's kernels are bound
                yield
            if not ranks.have_same(0):
                with ranks.all_or_none():
                    pass  # this raises the error of a rank that has failed
        except BaseException as error:  # SystemExit and KeyboardInterrupt too
            message = error if isinstance(error, Exception) else RuntimeError(repr(error))
            while not ranks.have_same(FAILED):
                with suppress(Exception), ranks.all_or_none():
                    raise message  # noqa: B904
            raise

    def progress_bar(self, is_wanted: bool, **options: Any) -> AbstractContextManager[Any]:
        """Gives a bar of tqdm's on the first rank if one is wanted, and otherwise None."""
        if not is_wanted and self.ranks.size == 1:
            return nullcontext()
        with self.ranks.all_or_none():
            if not is_wanted or self.ranks.rank != 0:
                return nullcontext()
            from tqdm.auto import tqdm

            return tqdm(**options)


def common_type(*parts: Any) -> DType:
    """Returns the value type that holds all these arrays and operators. Some may have no dtype."""
    dtypes = (getattr(part, "dtype", None) for part in parts)
    return np.result_type(np.float32, *(_value_type(np.dtype(d)) for d in dtypes if d is not None))


@cache
def _value_type(dtype: DType) -> DType:
    return natural_type(np.dtype(AS_DOUBLE.get(dtype.char, dtype)))


def _at_most_double(a: Any) -> Any:
    return a.astype(AS_DOUBLE[a.dtype.char]) if a.dtype.char in AS_DOUBLE else a


def as_array(name: str, x: Any) -> Array:
    """Returns the argument of that name as a NumPy or CuPy array, or raises."""
    if isinstance(x, list | tuple):
        x = np.asarray(x)
    return plain_view(as_operand(name, _at_most_double(x) if isinstance(x, np.ndarray) else x))


def as_operator(name: str, a: Any) -> Any:
    """Returns the argument of that name as a matrix or an object with `matvec`, or raises."""
    if isinstance(a, np.ndarray) or is_cupy(a):
        a = _at_most_double(plain_view(a))
        a = a.reshape(1, -1) if a.ndim < 2 else a
    elif is_sparse(a):
        a = _at_most_double(a)
    is_operator = hasattr(a, "matvec") or (hasattr(a, "__matmul__") and hasattr(a, "dtype"))
    if not is_operator or len(getattr(a, "shape", ())) < 2:
        raise TypeError(f"{name} must be a matrix or a linear operator, not {type(a).__name__}")
    if len(a.shape) > 2:
        raise ValueError(f"expected 2-D {name}, not one of shape {tuple(a.shape)}")
    return a
