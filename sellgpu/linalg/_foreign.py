"""The adapter for foreign operators: dense arrays, and any other library's linear operators."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import device_of, is_cupy, is_sparse
from .._base.types import Array, DType
from .._operators.orientations import Orientation
from .._operators.products import Operator
from ._placement import Placement


class BackendFunction(NamedTuple):
    """An operator of our own making, whose `matvec` takes and returns the back end's vectors."""

    matvec: Callable[[Array], Array]
    shape: tuple[int, ...]
    dtype: DType
    is_equilibrated: bool = False  # If it is, `krylov` need not estimate its rows in each call.


def foreign_product(
    name: str, operator: Any, placement: Placement, adjoint: bool
) -> Callable[[Array], Array]:
    """Returns a function that multiplies a vector or a 2-D block of the back end by the operator.

    Its result is on the back end too, and flat, row by row. It may be the user's array.
    """
    backend, rows = placement.backend, int(operator.shape[adjoint])
    matvec, matmat = _methods(name, operator, adjoint)
    device = _device_for(operator, placement)

    def multiply(x: Array) -> Array:
        if x.ndim == 2 and matmat is None:
            block = backend.xp.empty((rows, x.shape[1]), x.dtype)
            for j in range(x.shape[1]):
                backend.assign(block[:, j], multiply(backend.copy(x[:, j])))
            return block.reshape(-1)
        # The solver deals with overflow and NaN, and its kernels are bound to this stream.
        with np.errstate(over="ignore", invalid="ignore"), backend.keeping_stream():
            result = (matvec if x.ndim == 1 else matmat)(placement.moved(x, device))
        return placement.vector(f"the product with {name}", result, rows, *x.shape[1:])

    return multiply


def oriented(operator: Any, orientation: Orientation, or_itself: bool = False) -> Any:
    """Returns an operator of any kind, transposed or conjugated.

    With `or_itself`, one that has no adjoint stays as it is, which suits a preconditioner.
    """
    if orientation == Orientation() or operator is None:
        return operator
    if is_sparse(operator) or isinstance(operator, np.ndarray) or is_cupy(operator):
        operator = operator.conj() if orientation.conjugated else operator
        return operator.T if orientation.transposed else operator
    if or_itself and not _has_adjoint(operator):
        return operator
    if not hasattr(operator, "H"):
        return _oriented_functions(operator, orientation)
    operator = operator.H if orientation.conjugated else operator
    return operator.T if orientation.transposed != orientation.conjugated else operator


def _oriented_functions(operator: Any, orientation: Orientation) -> Any:
    """For one that has only `matvec` and `rmatvec`. SciPy's wrapper would give it NumPy arrays."""
    products = [operator.matvec, operator.rmatvec]
    if orientation.transposed != orientation.conjugated:  # A.T x = conj(A.H conj(x))
        products = [lambda x, f=f: f(x.conj()).conj() for f in products]
    step = -1 if orientation.transposed else 1
    matvec, rmatvec = products[::step]
    dtype = {"dtype": operator.dtype} if hasattr(operator, "dtype") else {}
    return SimpleNamespace(shape=operator.shape[::step], matvec=matvec, rmatvec=rmatvec, **dtype)


def _has_adjoint(operator: Any) -> bool:
    if isinstance(operator, LinearOperator) and not isinstance(operator, Operator):
        try:
            operator.rmatvec(np.zeros(operator.shape[0], operator.dtype))
        except NotImplementedError:
            return False
    return hasattr(operator, "rmatvec")


def _methods(name: str, operator: Any, adjoint: bool) -> tuple[Any, Any]:
    """Returns the operator's products with a vector and with a block. The second may be None."""
    if not hasattr(operator, "matvec"):
        multiply = (lambda x: (operator.T @ x.conj()).conj()) if adjoint else operator.__matmul__
        return multiply, multiply
    if adjoint and not hasattr(operator, "rmatvec"):
        raise TypeError(f"{name} needs an rmatvec, for products with its adjoint")
    matvec = operator.rmatvec if adjoint else operator.matvec
    if not _wraps_functions(operator):
        return matvec, getattr(operator, "rmatmat" if adjoint else "matmat", None)

    def with_flat_copy(x: Array) -> Array:
        return matvec(x.flatten()).reshape(-1, *x.shape[1:])

    def matmat(block: Array) -> Array:
        # With no `matmat` of the user's, these libraries call one of the two documented methods
        # below, with columns of shape (n, 1) or with strides. Many users' functions take neither.
        twin = copy.copy(operator.H if adjoint else operator)
        twin.matvec = twin._matvec = with_flat_copy  # noqa: SLF001
        return twin.matmat(block)

    return matvec, matmat


def preferring_blocks(operator: Any) -> Any:
    """Returns an operator that gives even one vector to the user's `matmat`, if there is one."""
    if not _wraps_functions(operator):
        return operator
    matmat, twin = _methods("", operator, adjoint=False)[1], copy.copy(operator)
    twin.matvec = lambda x: matmat(x.reshape(-1, 1)).reshape(-1)
    return twin


def _wraps_functions(operator: Any) -> bool:
    """Whether it was made by calling the `LinearOperator` of SciPy or CuPy, and not a subclass."""
    bases = (base for base in (LinearOperator, _cupy_operator()) if isinstance(operator, base))
    return any(type(operator) is type(base((1, 1), None, dtype=float)) for base in bases)


def _cupy_operator() -> Any:
    return getattr(sys.modules.get("cupyx.scipy.sparse.linalg"), "LinearOperator", ())


def _device_for(operator: Any, placement: Placement) -> int | None:
    """Returns the GPU on which the operator wants its vectors, or None for the host.

    Dense arrays and the operators of SciPy and CuPy take one kind only. Others get the user's kind.
    """
    if isinstance(operator, BackendFunction):
        return placement.backend.device
    is_scipys = getattr(type(operator), "matvec", None) is LinearOperator.matvec
    if is_scipys or isinstance(operator, np.ndarray):
        return None
    return placement.device if (own := gpu_of(operator)) is None else own


def gpu_of(operator: Any) -> int | None:
    """Returns the GPU of an array, a sparse matrix or an operator of CuPy's, and otherwise None."""
    if isinstance(operator, _cupy_operator()):
        return int(sys.modules["cupy"].cuda.Device().id)
    return device_of(getattr(operator, "data", None) if is_sparse(operator) else operator)
