"""Operator algebra: transposes, sums, products and powers, and the lazy operators they make."""

from __future__ import annotations

import operator
import weakref
from abc import abstractmethod
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import is_sparse, is_sparse_array
from .._base.checks import as_number
from .._interop.frameworks import makes_operator
from .array_methods import ArrayMethods
from .expression import Composed, Leaf, Node, Scaled, Sum, flipped, rebuild
from .interface import LinearMap
from .products import Operator, linear_map_of
from .program import CompiledExpression

# Makes an operator of a sparse matrix or a `Csr`, on a given back end and with its threads.
Convert: TypeAlias = Callable[[Any], "Algebra"]


class Algebra(Operator):
    """An operator with a transpose, and with arithmetic whose results stay on its back end.

    With a foreign operator, the result is SciPy's own lazy operator, which takes NumPy arrays.
    """

    def __init__(self, linear_map: LinearMap, convert: Convert) -> None:
        super().__init__(linear_map)
        self._convert = convert
        # The transpose and the adjoint are kept, so that a loop does not allocate their scratch.
        self._flips: dict[bool, Algebra] = {}
        self._flip_of: dict[bool, weakref.ref[Algebra]] = {}  # weak, so that no cycle forms

    @makes_operator
    def _transpose(self) -> Algebra:
        return self._flip(conjugate=False)

    @makes_operator
    def _adjoint(self) -> Algebra:
        return self._flip(conjugate=self.dtype.kind == "c")

    def _flip(self, conjugate: bool) -> Algebra:
        if conjugate in self._flip_of and (original := self._flip_of[conjugate]()):
            return original
        if conjugate not in self._flips:
            new = self._flipped(conjugate)
            new._flip_of[conjugate] = weakref.ref(self)
            self._flips.setdefault(conjugate, new)
        return self._flips[conjugate]

    @abstractmethod
    def _flipped(self, conjugate: bool) -> Algebra:
        """Makes the transpose, or the adjoint if `conjugate`, which implies a complex dtype."""

    def _operand_node(self, other: Any) -> Node | None:
        """Returns `other` as a part of an expression on this back end, if it can be one."""
        if is_sparse(other):
            return _node(self._convert(other))
        if isinstance(other, Algebra) and other._backend.shares_memory_with(self._backend):
            return _node(other)
        return None

    def _lazy(self, root: Node) -> Expression:
        return Expression(CompiledExpression(root, self._backend), self._convert)

    @makes_operator
    def dot(self, x: Any) -> Any:
        """Multiply by an array, a number, a sparse matrix or another operator.

        Parameters
        ----------
        x : array_like, scalar, sparse matrix or LinearOperator
            An array must have shape ``(N,)`` or ``(..., N, K)``.

        Returns
        -------
        ndarray or LinearOperator
            The product for an array; otherwise a lazy operator.
        """
        if (number := as_number(x)) is not None:
            return self._lazy(Scaled(_node(self), number))
        if operand := self._operand_node(x):
            return self._lazy(Composed(_node(self), operand))
        if isinstance(x, LinearOperator):
            return LinearOperator.dot(self, x)
        x = _not_a_scalar(self._vectors("x", x))
        return self.matvec(x) if x.ndim < 2 else self.matmat(x)

    def __matmul__(self, x: Any) -> Any:
        shortcut = self._shortcut if type(x) is self._array_type else self._framework_shortcut
        if (result := shortcut(x, None)) is not None:
            return result
        return self.dot(_not_a_number(x))

    def __mul__(self, x: Any) -> Any:
        if is_sparse_array(x):
            raise _elementwise_error("a sparse array", "A @ B")
        return self.dot(x)

    def __rmul__(self, x: Any) -> Any:
        if is_sparse_array(x):
            raise _elementwise_error("a sparse array", "B @ A")
        is_dense = not (is_sparse(x) or isinstance(x, (LinearOperator, np.matrix, int, float)))
        if is_dense and tuple(getattr(x, "shape", ())) == self.shape:
            raise _elementwise_error("an array of the operator's own shape", "X @ A")
        return self.rdot(x)

    def rdot(self, x: Any) -> Any:
        """Multiply from the left: ``x @ A``, or a multiple if `x` is a number."""
        if as_number(x) is not None:
            return self.dot(x)
        if operand := self._operand_node(x):
            return self._lazy(Composed(operand, _node(self)))
        if isinstance(x, LinearOperator):
            return LinearOperator.dot(x, self)
        x = _not_a_scalar(self._vectors("x", x))
        return self.T._multiply(x, -1)

    def __rmatmul__(self, x: Any) -> Any:
        return self.rdot(_not_a_number(x))

    @makes_operator
    def __truediv__(self, divisor: Any) -> Any:
        if (number := as_number(divisor)) is None:
            raise ValueError(f"an operator can only be divided by a number, not {divisor!r}")
        return self._lazy(Scaled(_node(self), number, divides=True))

    def __neg__(self) -> Algebra:
        return self.dot(-1)

    @makes_operator
    def __add__(self, other: Any) -> Any:
        if as_number(other) == 0:  # which is where `sum` starts
            return self
        if operand := self._operand_node(other):
            return self._lazy(Sum(_node(self), operand))
        return super().__add__(other) if isinstance(other, LinearOperator) else NotImplemented

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        if as_number(other) == 0:
            return self
        other = self._convert(other) if is_sparse(other) else other
        return self + -other if isinstance(other, LinearOperator) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

    @makes_operator
    def __pow__(self, exponent: Any) -> Any:
        if (n := as_number(exponent)) is None:
            return NotImplemented
        if not isinstance(n, int | np.integer) or n < 0:
            raise ValueError(f"the exponent must be a non-negative integer, not {n!r}")
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"only a square operator has powers, not one of shape {self.shape}")
        if n == 0:
            return self._convert(scipy.sparse.eye_array(self.shape[0], dtype=self.dtype))
        if n == 1:
            return self
        root = self ** (n // 2)
        return root @ root @ self if n % 2 else root @ root


class Explicit(ArrayMethods, Algebra):
    """An operator that has entries: a matrix, or an expression of matrices."""


def converter_of(like: Algebra) -> Convert:
    """Returns the function that makes operators on the back end of `like`."""
    return like._convert


def flip(operator: Any, conjugate: bool) -> Any:
    return operator.H if conjugate else operator.T


def _elementwise_error(operand: str, product: str) -> TypeError:
    return TypeError(
        f"* is elementwise for {operand}, but the matrix product for an operator. Write {product} "
        "for the matrix product, or use A.tocsr() to multiply elementwise"
    )


def _not_a_scalar(x: Any) -> Any:
    """A framework's scalar may be traced or need a gradient, which an operator could not carry."""
    if x.ndim == 0:
        raise ValueError(
            "dimension mismatch: x must have at least one dimension. An operator's factor must be "
            "a Python or NumPy number; for a PyTorch or JAX scalar s, write s * (A @ x)"
        )
    return x


def _not_a_number(x: Any) -> Any:
    if as_number(x) is not None:
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    return x


def _node(operator: Algebra) -> Node:
    linear_map = linear_map_of(operator)
    if isinstance(linear_map, CompiledExpression):
        return linear_map.root
    return Leaf(operator, linear_map)


class Expression(Explicit):
    """A lazy sum, product or multiple of operators. It pickles as the operations that made it."""

    def _flipped(self, conjugate: bool) -> Algebra:
        return self._lazy(
            flipped(_node(self), conjugate, lambda leaf: _node(flip(leaf.operator, conjugate)))
        )

    def __copy__(self) -> Expression:
        return self._lazy(_node(self))

    def _copied(self, conjugate: bool) -> Explicit:
        copy_of = copier(conjugate)

        def operation(node: Node, *parts: Any) -> Any:
            if isinstance(node, Leaf):
                return copy_of(node.operator)
            function, *numbers = _operation(node)
            return function(*parts, *(n.conjugate() if conjugate else n for n in numbers))

        return rebuild(_node(self), operation)[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        def operation(node: Node, *parts: Any) -> Any:
            if isinstance(node, Leaf):
                return node.operator
            function, *numbers = _operation(node)
            return _Call(function, *parts, *numbers)

        # Parts come before their users in the list, so that pickle does not recurse.
        return operator.getitem, (rebuild(_node(self), operation), -1)


def _operation(node: Node) -> tuple[Any, ...]:
    """Returns the function that makes the node from its parts, and its other arguments."""
    if isinstance(node, Scaled):
        return operator.truediv if node.divides else operator.mul, node.number
    return (operator.add if isinstance(node, Sum) else operator.matmul,)


def copier(conjugate: bool) -> Callable[[Algebra], Explicit]:
    """Returns a function that copies each part of a lazy operator once, however often it comes."""

    @cache
    def copy_of(part: Algebra) -> Explicit:
        if not isinstance(part, Explicit):
            raise TypeError("only an operator that is made of matrices alone can be copied")
        return part.conj() if conjugate else part.copy()

    return copy_of


class _Call:
    """A deferred call, which becomes `function(*arguments)` when it is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments
