"""The public products of an operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scipy.sparse.linalg import LinearOperator

from .._base.arrays import as_operand, is_foreign, is_tensor
from .._base.checks import check_number
from .._base.types import Array
from .._interop import dlpack, keys, takes_tensors
from .interface import LinearMap
from .multiplier import Multiplier, Request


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
        self._known_adjoint: Callable[[], Operator | None] = lambda: None  # for backward passes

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
        shortcut = self._shortcut if type(x) is self._array_type else self._tensor_shortcut
        if (result := shortcut(x, out)) is not None:
            return result
        x = self._vectors("x", x)
        return self._multiply(Request(x, -2 if x.shape == (self.shape[1], 1) else -1, out))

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
        return self._multiply(Request(self._vectors("X", X), -2, out))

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
        return self._multiply(Request(x, -1 if x.ndim == 1 else -2, out, y, alpha, beta))

    def _vectors(self, name: str, x: Any) -> Array:
        with self._multiplier.checking():
            return _as_vectors(name, x)

    def _multiply(self, request: Request) -> Array:
        if is_tensor(request.x):
            from . import tensors

            return tensors.multiply(self._multiplier, self._key, request)
        if is_foreign(request.x):
            return _multiply_foreign(self._multiplier, *request)
        return self._multiplier.multiply(request)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # `torch.compile` takes `A @ x` to here, and not to `__matmul__`.
        from . import tensors

        if kwargs or (operands := tensors.operands_of_matmul(function, args)) is None:
            return NotImplemented
        left, right = operands
        return left.__matmul__(right) if isinstance(left, Operator) else right.__rmatmul__(left)

    def _tensor_shortcut(self, x: Any, out: Any) -> Any:
        """As `_shortcut`, which takes no tensor, and which `torch.compile` must not meet."""
        if out is not None or not is_tensor(x):
            return None
        import sellgpu._operators.tensors as tensors  # A relative import takes 1.5 us longer.

        return tensors.shortcut(self._multiplier, self._key, x)


def _as_vectors(name: str, x: Any) -> Array:
    """Lets other libraries' arrays through as they are, if they can tell their shape."""
    if not is_foreign(x):
        return as_operand(name, x)
    return x if hasattr(x, "ndim") else dlpack.view(name, x)


@takes_tensors
def _multiply_foreign(
    multiplier: Multiplier, x: Any, axis: int, out: Any, y: Any, alpha: complex, beta: complex
) -> Any:
    return multiplier.multiply(Request(as_operand("x", x), axis, out, y, alpha, beta))


def multiplier_of(operator: Operator) -> Multiplier:
    return operator._multiplier


def key_of(operator: Operator) -> int:
    return operator._key


def linear_map_of(operator: Operator) -> LinearMap:
    """How the layers above reach an operator's internal interface."""
    return operator._multiplier.linear_map
