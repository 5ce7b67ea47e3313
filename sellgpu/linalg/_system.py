"""A linear system as users give it, checked and placed on one back end."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._backends import backend_for
from .._base.arrays import as_operand, device_of, is_cupy, is_sparse, plain_view
from .._base.checks import check_count, check_real, check_tolerance
from .._base.types import Array, DType, natural_type
from .._matrix import converted
from .._operators.products import Operator, linear_map_of
from ._share import Distributed, name_on_all_ranks, share_of

FAILED = -(2**62)  # what a rank tells the others; no product of an operator sends this number


class System:
    """A, b, x0 and M. If `A` is distributed, these and `shape` are this rank's parts."""

    def __init__(
        self,
        solver: str,
        A: Any,
        b: Any,
        x0: Any,
        M: Any,
        settings: Callable[[], Mapping[str, Any]],
        callback: Any = None,
        least_squares: bool = False,
        takes_blocks: bool = False,
    ) -> None:
        """`settings` checks the solver's other arguments, and returns them by name.

        If the solver `takes_blocks`, then b may have any number of `columns`. Every check is made
        here, so that bad input on one rank is an error on all.
        """
        share = share_of(A)
        self.ranks = share.ranks
        with self.ranks.all_or_none() as must_match:
            self.settings = settings()
            if callback is not None and not callable(callback):
                raise TypeError(f"callback must be a function, not {callback!r}")
            if isinstance(x0, str) and x0 != "Mb":
                raise ValueError(f"x0 must be a vector or 'Mb', not {x0!r}")
            if isinstance(A, Distributed) and not least_squares:
                share.check_square()
            if isinstance(M, Distributed) and not isinstance(A, Distributed):
                raise TypeError("M is distributed, but A is not")
            is_vector = x0 is not None and not isinstance(x0, str)
            self.x0 = _as_array("x0", x0) if is_vector else x0
            self._place(share.operator, b, share_of(M).operator, least_squares, takes_blocks)
            if is_vector:
                self._check_vector("x0", self.x0, self.shape[1], self.columns)
            elif x0 is not None and self.shape[0] != self.shape[1]:
                raise ValueError(f"x0='Mb' needs a square A, not one of shape {self.shape}")
            kind_of_M = None if self.M is None else name_on_all_ranks(self.M, self.ranks)
            must_match.update(solver=solver, A=name_on_all_ranks(self.A, self.ranks))
            must_match.update(self.settings, x0="a vector" if is_vector else x0, M=kind_of_M)
            must_match.update({"the dtype": self.dtype, "the columns of b": self.columns})
        self.whole_shape: tuple[int, ...] = share.whole_shape or self.shape
        has_foreign_M = self.M is not None and not self.is_native(self.M)
        of_ranks = self.ranks.gather((callback is not None, has_foreign_M))
        self.has_callback = any(given for given, _ in of_ranks)  # on any rank
        self.M_may_fail_alone = self.ranks.size > 1 and any(given for _, given in of_ranks)

    def _place(self, A: Any, b: Any, M: Any, least_squares: bool, takes_blocks: bool) -> None:
        b, A = _as_array("b", b), _as_operator("A", A)
        is_block = takes_blocks and b.ndim == 2 and b.shape[0] == A.shape[0]
        self.columns: int = b.shape[1] if is_block else 1
        is_one_line = least_squares and not is_block and b.squeeze().ndim < 2
        self.given_b = self.b = b = b.reshape(-1) if is_one_line else b
        if M is None and hasattr(A, "psolve") and not least_squares:
            M = _Solves(A)  # as in SciPy
        M = None if M is None else _as_operator("M", M)
        self.shape = rows, columns = tuple(map(int, A.shape))
        if rows != columns and not least_squares:
            raise ValueError(f"A must be square, not of shape {self.shape}")
        if b.shape not in ((rows,), (rows, self.columns)):
            shapes = f"({rows},) or ({rows}, k)" if takes_blocks else f"({rows},)"
            raise ValueError(
                f"b must have shape {shapes} for A of shape {self.shape}, not {b.shape}"
            )
        if M is not None and tuple(M.shape) != (columns, columns):
            raise ValueError(f"M must have shape {(columns, columns)}, not {tuple(M.shape)}")
        if getattr(A, "dtype", None) is None and hasattr(A, "matvec") and not is_cupy(b):
            A = LinearOperator(A.shape, A.matvec, getattr(A, "rmatvec", None))  # finds the dtype
        types = [_type_of(part) for part in (A, b, self.x0 if least_squares else None)]
        self.dtype: DType = np.result_type(*types, np.float64 if least_squares else np.float32)
        if _type_of(M).kind == "c" != self.dtype.kind:
            raise TypeError("M is complex, but A and b are real")

        ours = [linear_map_of(part).backend for part in (A, M) if isinstance(part, Operator)]
        # A foreign operator on the host is best served there.
        self.backend = backend_for(device_of(b), operators=ours, repays_transfer=is_sparse(A))
        self.backend.check_device("b", b)
        self.A, self.M = self.converted(A), self.converted(M)

    def converted(self, a: Any) -> Any:
        if not is_sparse(a):
            return a
        # Naming the dtype also allows large integers to be rounded, as in SciPy's solvers.
        own = natural_type(a.dtype)
        dtype = own if np.can_cast(own, self.dtype) else self.dtype
        backend = self.backend
        placement = {"backend": backend.name, "device": backend.device, "threads": backend.threads}
        return converted(a, dtype=dtype, **placement)

    def part(self, columns: slice) -> System:
        """Returns the system of some right-hand sides, which it puts on the back end once."""
        part = copy.copy(self)
        if self.columns > 1:
            part.b = self.b[:, columns]
            part.columns = part.b.shape[1]
            part.x0 = (
                self.x0 if self.x0 is None or isinstance(self.x0, str) else self.x0[:, columns]
            )
        part.b = self.backend.asarray(part.b, self.dtype)
        return part

    def changed(self, **parts: Any) -> System:
        """Returns the same with another x0 or M. The latter must be ours, or the only rank's."""
        vars(other := copy.copy(self)).update(parts)
        return other

    def iteration_limit(self, per_unknown: int) -> int:
        """Returns `maxiter` or, by default, so many iterations for each unknown."""
        return int(self.settings["maxiter"] or max(per_unknown * self.whole_shape[1], 1))

    def is_native(self, operator: Any) -> bool:
        """Whether `operator` can multiply the solve's vectors where they lie, as kernels alone."""
        return (
            isinstance(operator, Operator)
            and linear_map_of(operator).backend.shares_memory_with(self.backend)
            and np.can_cast(operator.dtype, self.dtype)
        )

    @property
    def can_be_recorded(self) -> bool:
        native = self.is_native(self.A) and (self.M is None or self.is_native(self.M))
        return native and self.ranks.size == 1 and not self.has_callback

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

    def _check_vector(self, name: str, x: Array, length: int, columns: int) -> None:
        if columns != 1 and x.shape != (length, columns):
            raise ValueError(f"{name} must have shape {(length, columns)}, not {x.shape}")
        if x.size != length * columns or x.shape[:1] not in ((length,), ()) or x.ndim > 2:
            raise ValueError(f"{name} must have shape ({length},), not {x.shape}")
        if x.dtype.kind == "c" != self.dtype.kind:
            raise TypeError(f"{name} is complex, but A and b are real")
        self.backend.check_device(name, x)

    def vector(self, name: str, x: Any, length: int, columns: int = 1) -> Array:
        """Puts `x` on the back end, flat. The result may be the user's own array: only read it."""
        x = _as_array(name, x)
        if columns == 1 and x.shape == (1, length):  # as a product with a `numpy.matrix` is
            x = x[0]
        self._check_vector(name, x, length, columns)
        return self.backend.asarray(x, self.dtype).reshape(length * columns)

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


def stopping_rule(rtol: Any, atol: Any, maxiter: Any) -> dict[str, Any]:
    """Checks the settings that most solvers have. As in SciPy, `rtol` may be negative."""
    tolerances = {"rtol": check_real("rtol", rtol), "atol": check_tolerance("atol", atol)}
    return tolerances | {"maxiter": check_count("maxiter", maxiter)}


class _Solves:
    """The preconditioner that an operator brings as its method `psolve`."""

    def __init__(self, A: Any) -> None:
        self.shape, self.matvec = A.shape, A.psolve


def _type_of(part: Any) -> DType:
    """The value type that `part` asks for: the narrowest, if it has no dtype."""
    dtype = getattr(part, "dtype", None)
    return _value_type(np.dtype(np.float32 if dtype is None else dtype))


@cache
def _value_type(dtype: DType) -> DType:
    return natural_type(_at_most_double(dtype))


def _at_most_double(dtype: DType) -> DType:
    """SciPy's solvers take long doubles and Python's objects, and work on them as doubles."""
    return np.dtype({"g": float, "O": float, "G": complex}.get(dtype.char, dtype))


def _narrowed(a: Any) -> Any:
    return a.astype(_at_most_double(a.dtype)) if a.dtype.char in "gGO" else a


def _as_array(name: str, x: Any) -> Array:
    if isinstance(x, list | tuple):
        x = np.asarray(x)
    return plain_view(as_operand(name, _narrowed(x) if isinstance(x, np.ndarray) else x))


def _as_operator(name: str, a: Any) -> Any:
    if isinstance(a, np.ndarray) or is_cupy(a):
        a = _narrowed(plain_view(a))
        a = a.reshape(1, -1) if a.ndim < 2 else a
    elif is_sparse(a):
        a = _narrowed(a)
    is_operator = hasattr(a, "matvec") or (hasattr(a, "__matmul__") and hasattr(a, "dtype"))
    if not is_operator or len(getattr(a, "shape", ())) < 2:
        raise TypeError(f"{name} must be a matrix or a linear operator, not {type(a).__name__}")
    if len(a.shape) > 2:
        raise ValueError(f"expected 2-D {name}, not one of shape {tuple(a.shape)}")
    return a
