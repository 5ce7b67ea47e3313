"""The public products of an operator."""

from __future__ import annotations

from typing import Any

from scipy.sparse.linalg import LinearOperator

from .._base.arrays import as_operand, is_foreign
from .._base.checks import check_number
from .._base.types import Array
from .._interop import dlpack, keys, takes_tensors
from .._interop.frameworks import FRAMEWORKS, framework_of
from .interface import LinearMap
from .multiplier import Multiplier

_multiply_dlpack = takes_tensors(Multiplier.multiply)


class Operator(LinearOperator):
    """A `LinearMap` as a `LinearOperator`.

    SciPy's own public products are replaced: they are slow, and refuse CuPy arrays.
    """

    def __init__(self, linear_map: LinearMap) -> None:
        super().__init__(linear_map.dtype, linear_map.shape)
        self._backend = linear_map.backend
        self._multiplier = Multiplier(linear_map)
        self._shortcut, self._array_type = self._multiplier.shortcut, self._backend.xp.ndarray
        self._key = keys.new_key(self)

    def matvec(self, x: Any, *, out: Array | None = None) -> Array:
        """Multiply by a vector.

        Parameters
        ----------
        x : array_like
            A NumPy, CuPy or PyTorch array of shape ``(N,)`` or ``(N, 1)``, or a batch ``(..., N)``.
        out : ndarray, optional
            Takes the result. It must match that in shape, dtype and device, and not overlap `x`.

        Returns
        -------
        ndarray
            ``A @ x``, the same kind of array as `x`, with dtype ``result_type(A.dtype, x.dtype)``.
        """
        shortcut = self._shortcut if type(x) is self._array_type else self._framework_shortcut
        if (result := shortcut(x, out)) is not None:
            return result
        x = self._vectors("x", x)
        return self._multiply(x, -2 if x.shape == (self.shape[1], 1) else -1, out)

    def matmat(self, X: Any, *, out: Array | None = None) -> Array:
        """Multiply by a block of vectors.

        Parameters
        ----------
        X : array_like
            A NumPy, CuPy or PyTorch array of shape ``(N, K)`` or ``(..., N, K)``.
        out : ndarray, optional
            As for `matvec`.

        Returns
        -------
        ndarray
            ``A @ X``, the same kind of array as `X`.
        """
        return self._multiply(self._vectors("X", X), -2, out)

    def rmatvec(self, x: Any, *, out: Array | None = None) -> Array:
        """Multiply the adjoint by a vector: ``A.H.matvec(x, out=out)``."""
        return self.H.matvec(x, out=out)

    def rmatmat(self, X: Any, *, out: Array | None = None) -> Array:
        """Multiply the adjoint by a block of vectors: ``A.H.matmat(X, out=out)``."""
        return self.H.matmat(X, out=out)

    _matvec, _matmat, _rmatvec, _rmatmat = matvec, matmat, rmatvec, rmatmat

    def multadd(
        self, x: Any, y: Any, *, alpha: complex = 1, beta: complex = 1, out: Array | None = None
    ) -> Array:
        """Compute ``alpha * A @ x + beta * y`` in one pass.

        Parameters
        ----------
        x : array_like
            A vector or a block of vectors, as in ``A @ x``.
        y : array_like
            An array of the result's shape, on the same device as `x`. Not read if `beta` is 0.
        alpha, beta : scalar, default 1
            The factors.
        out : ndarray, optional
            As for `matvec`. It may be `y`.

        Returns
        -------
        ndarray
            The same kind of array as `x`, with the dtype that NumPy gives the expression.
        """
        with self._multiplier.checking():
            alpha, beta = check_number("alpha", alpha), check_number("beta", beta)
            y = _as_vectors("y", y) if is_foreign(x) else as_operand("y", y)
            x = _as_vectors("x", x)
        return self._multiply(x, -1 if x.ndim == 1 else -2, out, y, alpha, beta)

    def _vectors(self, name: str, x: Any) -> Array:
        with self._multiplier.checking():
            return _as_vectors(name, x)

    def _multiply(self, x: Any, *operands: Any) -> Array:
        """Takes the arguments of `Multiplier.multiply`, with arrays of any library."""
        if not is_foreign(x):
            return self._multiplier.multiply(x, *operands)
        if (framework := framework_of(x)) is not None:
            return framework.multiply(self._multiplier, self._key, x, *operands)
        return _multiply_dlpack(self._multiplier, x, *operands)

    def _framework_shortcut(self, x: Any, out: Any) -> Any:
        """As `_shortcut`, which is compiled code that no framework's compiler may meet."""
        for framework in FRAMEWORKS if out is None else ():
            if (result := framework.shortcut(self._multiplier, self._key, x)) is not None:
                return result
        return None


def _as_vectors(name: str, x: Any) -> Array:
    """Lets other libraries' arrays through as they are, if they can tell their shape."""
    if not is_foreign(x):
        return as_operand(name, x)
    return x if hasattr(x, "ndim") else dlpack.view(name, x)


def multiplier_of(operator: Operator) -> Multiplier:
    return operator._multiplier


def key_of(operator: Operator) -> int:
    return operator._key


def linear_map_of(operator: Operator) -> LinearMap:
    """Returns an operator's internal interface, for the layers above."""
    return operator._multiplier.linear_map
