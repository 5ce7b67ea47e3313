"""The operators and arrays of one call of an eigensolver, checked and placed on one back end."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._base.arrays import device_of, empty_beside, is_cupy
from ..._base.types import Array, DType
from ..._primitives import LIGHT
from .._foreign import gpu_of
from .._placement import Placement, as_array, as_operator, common_type
from .._products import BoundOperator
from .._share import Distributed, name_on_all_ranks, share_of
from .._vector_space import VectorSpace

BAD_PRODUCT = "a product with an operator has given a NaN, or has overflowed"
NOT_FINITE = "{} holds a NaN or an infinity"
NOT_DEFINITE = "{} must be positive definite"
TAKE_DISTRIBUTED = ("eigs", "eigsh", "expm_multiply")


class Operands(Placement):
    """The `operators` and `arrays` of a call, by name. Those that are None are left out."""

    def __init__(
        self,
        solver: str,
        operators: Mapping[str, Any],
        arrays: Mapping[str, Any],
        settings: Callable[[Operands], Mapping[str, Any]],
    ) -> None:
        """The first operator is A. `settings` checks the other arguments, and returns them.

        Every check is made here, so that bad input on one rank is an error on all.
        """
        self.share = share = share_of(operators["A"])
        self.distributed = {name: a for name, a in operators.items() if isinstance(a, Distributed)}
        with share.ranks.all_or_none() as must_match:
            self.operators: dict[str, Any] = {}
            for name, given in operators.items():
                if isinstance(given, Distributed):
                    _check_distributed(solver, name, given, operators["A"])
                if given is not None or name == "A":
                    self.operators[name] = as_operator(name, share_of(given).operator)
            self.arrays = {name: as_array(name, x) for name, x in arrays.items() if x is not None}
            self.shape = tuple(map(int, self.operators["A"].shape))
            self.whole_shape = share.whole_shape or self.shape
            data = [x for name, x in self.arrays.items() if name != "v0"]
            dtype = common_type(*self.operators.values(), *data)
            # Results go where the first array is or, if there is none, where A is.
            device = next(map(device_of, self.arrays.values()), gpu_of(self.operators["A"]))

            super().__init__(share.ranks, dtype, device, *self.operators.values())
            self.settings = settings(self)
            self.result_dtype = self.dtype
            for name, x in self.arrays.items():
                self.backend.check_device(name, x)
            self.operators = {name: self.converted(a) for name, a in self.operators.items()}
            must_match.update(self.settings, solver=solver, arrays=[*self.arrays])
            must_match["the dtype"] = self.dtype
            must_match["the list of operators"] = [
                (name, name_on_all_ranks(operator, self.ranks), self.is_native(operator))
                for name, operator in self.operators.items()
            ]

    def in_dtype(self, dtype: DType) -> Operands:
        """Returns a copy whose vectors have that dtype."""
        other = copy.copy(self)
        other.dtype = dtype
        return other

    def in_double_precision(self) -> Operands | None:
        """Returns a copy that works in double precision, or None if that would gain nothing."""
        wide = self.in_dtype(np.result_type(self.dtype, np.float64))
        follow = all(
            self.is_native(a) or isinstance(a, np.ndarray) or is_cupy(a)
            for a in self.operators.values()
        )
        return wide if wide.dtype != self.dtype and all(self.ranks.gather(follow)) else None

    def check_square(self) -> None:
        """Raises unless all the operators are square, and of one shape."""
        if self.whole_shape[0] != self.whole_shape[1]:
            raise ValueError(f"A must be square, not of shape {self.whole_shape}")
        for name, operator in self.operators.items():
            if (shape := tuple(operator.shape)) != self.shape:
                raise ValueError(f"{name} must have shape {self.shape}, as A has, not {shape}")

    def space(self, length: int) -> VectorSpace:
        return VectorSpace(self.backend, self.ranks, self.dtype, length, self.share.first_row)

    def bind(self, name: str, adjoint: bool = False) -> BoundOperator:
        """Returns the product with the operator of that name."""
        operator = self.operators[name]
        may_fail_alone = self.ranks.size > 1 and not self.is_native(operator)
        return BoundOperator(name, operator, self, adjoint, shares_errors=may_fail_alone)

    def dense(self, name: str) -> Array:
        """Returns the entries of a small operator, on the host."""
        identity = self.backend.asarray(np.eye(*self.shape, dtype=self.dtype))
        self.bind(name)(identity, matrix := self.backend.xp.empty(self.shape, self.dtype))
        return self.backend.to_host(matrix)

    def start(self, space: VectorSpace) -> Array | None:
        """Returns a copy of `v0` on the back end, with a norm near 1."""
        if (v0 := self.arrays.get("v0")) is None:
            return None
        v0 = v0 if self.dtype.kind == "c" else v0.real  # which only `eigs` allows to be complex
        start = self.backend.copy(self.vector("v0", v0, space.length))
        if not (norm := space.normalise(start)).is_regular:
            raise ValueError(NOT_FINITE.format("v0") if norm.fraction else "v0 must not be zero")
        return start

    def result_values(self, values: Array, exponent: int = 0) -> Array:
        """Returns real numbers times `2 ** exponent`, as the user's kind of array."""
        return self.from_host(np.ldexp(values, exponent).astype(np.finfo(self.result_dtype).dtype))

    def result_vectors(
        self, vectors: Sequence[Array], space: VectorSpace, exponent: int = 0, conj: bool = False
    ) -> Array:
        """Returns vectors times `2 ** exponent`, as the rows of the user's kind of array.

        It overwrites them, and so needs no room on the back end for a result on the host.
        """
        shape, backend = (len(vectors), space.length), self.backend
        rows = empty_beside(self.from_host(np.zeros(1)), shape, self.result_dtype)
        for row, vector in zip(rows, vectors, strict=True):
            if exponent:
                space.sweeps.shift(vector, exponent, vector)
            if conj and self.dtype.kind == "c":
                backend.run("conjugate_in_place", (self.dtype,), len(vector), vector, grain=LIGHT)
            backend.copy_out(backend.asarray(vector, self.result_dtype), row)
        return rows

    def from_host(self, x: Array) -> Array:
        """Returns a NumPy array as the user's kind of array."""
        return x if self.device is None else self.moved(self.backend.asarray(x), self.device)


def _check_distributed(solver: str, name: str, given: Any, A: Any) -> None:
    if solver not in TAKE_DISTRIBUTED:
        takers = ", ".join(TAKE_DISTRIBUTED)
        raise TypeError(f"{name} is a DistributedMatrix, which {solver} does not take; {takers} do")
    if not isinstance(A, Distributed):
        raise TypeError(f"{name} is distributed, but A is not")
    share_of(given).check_square()
    share_of(given).check_numbered_like(name, share_of(A))
