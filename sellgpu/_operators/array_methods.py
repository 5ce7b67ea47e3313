"""The methods of a sparse array, for matrices and for lazy operators that are made of them."""

from __future__ import annotations

import math
import operator
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from .. import _primitives as primitives
from .._base.arrays import as_operand, is_sparse, plain_view
from .._base.checks import as_number
from .._csr.entrywise import scaled
from .._csr.reading import to_scipy
from .._csr.submatrix import submatrix
from .._interop import takes_tensors
from .advice import missing_attribute
from .indexing import rows_and_columns
from .products import Operator, linear_map_of


class ArrayMethods(Operator):
    """The part of `scipy.sparse.csr_array` that our operators have. Dense results are NumPy's."""

    _convert: Callable[[Any], Any]  # makes a `SELLMatrix` of a `Csr`

    def tocsr(self) -> scipy.sparse.csr_array:
        """Copy the matrix to the host.

        Returns
        -------
        scipy.sparse.csr_array
            With sorted indices and no duplicates; explicit zeros are kept.
        """
        with self._backend.activate():
            return to_scipy(self._backend, linear_map_of(self).entries())

    def toarray(self) -> NDArray[Any]:
        """Copy the matrix to the host, as a dense array.

        Returns
        -------
        numpy.ndarray
            Of shape ``(M, N)``.
        """
        return self.tocsr().toarray()

    def diagonal(self, k: int = 0) -> NDArray[Any]:
        """Copy a diagonal to the host.

        Parameters
        ----------
        k : int, default 0
            The diagonal of the entries ``A[i, i + k]``.

        Returns
        -------
        numpy.ndarray
            With 0 where no entry is stored.
        """
        k, backend = operator.index(k), self._backend
        with backend.activate():
            return backend.to_host(linear_map_of(self).diagonal(k))

    def trace(self, offset: int = 0) -> Any:
        """Sum a diagonal.

        Parameters
        ----------
        offset : int, default 0
            The diagonal of the entries ``A[i, i + offset]``.

        Returns
        -------
        scalar
            Of the operator's dtype.
        """
        return self.diagonal(offset).sum()

    def sum(self, axis: Any = None, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        """Sum the entries, by one product in double precision.

        Parameters
        ----------
        axis : {None, 0, 1, -1, -2} or tuple, optional
            0 sums each column, for which ``A.T`` is built; 1 sums each row. By default, all.
        dtype : dtype, optional
            The result's floating-point type; by default the operator's.
        out : numpy.ndarray, optional
            Takes the result.

        Returns
        -------
        numpy.ndarray or scalar
            With one dimension if there is one axis, as for a sparse array.
        """
        return self._reduce(axis, dtype, out, is_mean=False)

    def mean(self, axis: Any = None, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        """Average the elements, with the zeros that are not stored.

        Parameters
        ----------
        axis, dtype, out
            As for `sum`.

        Returns
        -------
        numpy.ndarray or scalar
            As for `sum`.
        """
        return self._reduce(axis, dtype, out, is_mean=True)

    def _reduce(self, axis: Any, dtype: DTypeLike | None, out: Any, is_mean: bool) -> Any:
        axes = (0, 1) if axis is None else normalize_axis_tuple(axis, 2, "axis")
        if not axes:
            raise ValueError("axis must name at least one axis")
        result_type = self.dtype if dtype is None else np.dtype(dtype)
        if result_type.kind not in "fc":  # SciPy would round each entry first.
            raise ValueError(f"dtype must be a floating-point type, not {result_type}")
        A, backend = self.T if axes == (0,) else self, self._backend
        with backend.activate():
            ones = primitives.full(backend, A.shape[1], 1, np.result_type(A.dtype, np.float64))
            sums = backend.to_host(A.matvec(ones))
        sums = sums.sum() if len(axes) == 2 else sums
        if is_mean:
            sums = sums / math.prod(self.shape[axis] for axis in axes)
        if out is None:
            return sums.astype(result_type)
        if not isinstance(out, np.ndarray) or out.shape != sums.shape:
            raise ValueError(f"out must be a NumPy array of the result's shape {sums.shape}")
        np.copyto(out, sums if dtype is None else sums.astype(dtype))
        return out

    def copy(self) -> Any:
        """Copy it on its device, so that new values of either do not change the other.

        Returns
        -------
        SELLMatrix or lazy operator
            A lazy operator stays lazy, on copies of its matrices.
        """
        return self._copied(conjugate=False)

    def conj(self, copy: bool = True) -> Any:
        """Conjugate each entry. For the adjoint, ``A.H`` is cheaper than ``A.conj().T``.

        Parameters
        ----------
        copy : bool, default True
            With False, the result follows new values, as ``A.T`` does.

        Returns
        -------
        SELLMatrix or lazy operator
            As for `copy`.
        """
        if self.dtype.kind != "c":
            return self.copy() if copy else self
        return self._copied(conjugate=True) if copy else self.H.T

    conjugate = conj

    @abstractmethod
    def _copied(self, conjugate: bool) -> Any:
        """Makes a copy, or the conjugate's if `conjugate`, which implies a complex dtype."""

    @takes_tensors
    def multiply(self, other: Any) -> Any:
        """Multiply elementwise by a number, a row or a column.

        Parameters
        ----------
        other : scalar or array_like
            The shape ``(N,)`` or ``(1, N)`` scales the columns, and ``(M, 1)`` scales the rows.

        Returns
        -------
        SELLMatrix
            A new matrix with the same pattern.
        """
        (rows, columns), backend, number = self.shape, self._backend, as_number(other)
        if number is not None:
            other = np.array(number, np.result_type(self.dtype, number))
        is_dense = not (is_sparse(other) or hasattr(other, "matvec"))
        other = plain_view(as_operand("other", other)) if is_dense else other
        shape = (1,) * (2 - len(other.shape)) + tuple(other.shape)
        if not is_dense or shape not in ((1, 1), (1, columns), (rows, 1)):
            raise ValueError(
                f"other must be a number, or a dense array of shape {(columns,)}, {(1, columns)} "
                f"or {(rows, 1)}, not a {type(other).__name__} of shape {other.shape}; "
                "A.tocsr().multiply takes any matrix"
            )
        with backend.activate():
            factors = backend.asarray(other, np.result_type(self.dtype, other.dtype))
            entries = linear_map_of(self).entries()
            return self._convert(scaled(backend, entries, factors.reshape(shape)))

    @takes_tensors
    def __getitem__(self, key: Any) -> Any:
        """Returns a new `SELLMatrix` with some rows and columns."""
        with (backend := self._backend).activate():
            rows, columns = rows_and_columns(backend, self.shape, key)
            return self._convert(submatrix(backend, linear_map_of(self).entries(), rows, columns))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "entries cannot be assigned; use A.set_values for new values, or change A.tocsr() and "
            "convert it again"
        )

    def __abs__(self) -> NoReturn:
        raise TypeError("abs(A) is not supported; use abs(A.tocsr()), which is on the host")

    __iter__ = None  # Python would iterate by `__getitem__`, and take its IndexError for the end.

    def __getattr__(self, name: str) -> Any:
        raise missing_attribute(self, name)
