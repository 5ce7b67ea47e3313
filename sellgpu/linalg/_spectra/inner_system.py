"""The matrix that `eigs` and `eigsh` solve with. `inverse.py` has the solves."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._base.types import Array
from ..._matrix import SELLMatrix, converted
from .._foreign import BackendFunction
from .._placement import common_type
from .._products import BoundOperator
from .._share import Distributed
from .._solver import Solver, solve_to
from .._sweeps import shifted
from .operands import Operands
from .pencil import Pencil
from .row_sizes import equilibrating_factors

NO_INVERSE = 1e-2  # over sqrt(n): the relative residual above which a user's inverse is refused
MARGIN = 100  # by which a solve is more accurate than the eigenpairs are to be


class InnerSystem:
    """The matrix that each Krylov step solves with: `A - sigma * M`, or with no sigma M.

    Like `sigma`, it is in the scaled units of the pencil. Its `space` is complex if the shift or
    the user's inverse is, even for a real pencil.
    """

    def __init__(self, operands: Operands, pencil: Pencil, sigma: complex | None) -> None:
        dtype = common_type(operands, *operands.operators.values())
        dtype = np.result_type(dtype, np.complex64) if sigma and sigma.imag else dtype
        self.operands, self.pencil, self.sigma = operands.in_dtype(dtype), pencil, sigma
        is_alike = dtype == operands.dtype
        self.space = pencil.space if is_alike else self.operands.space(pencil.space.length)
        self.name, self.label = ("Minv", "M") if sigma is None else ("OPinv", "A - sigma * M")
        self.exponent = pencil.A.exponent - (pencil.value_exponent if sigma is None else 0)
        self.rtol = max(operands.settings["tol"] / MARGIN, self.space.eps)

    def given_inverse(self) -> BoundOperator:
        if isinstance(given := self.operands.operators[self.name], Solver):
            # Its own tolerance may be far too loose for the eigenpairs.
            return self.bind(partial(solve_to, self.rtol, given), self.exponent)
        inverse = self.operands.bind(self.name)
        inverse.exponent = -self.exponent
        return inverse

    def bind(self, inverse: Any, exponent: int) -> BoundOperator:
        """Takes an operator or a function that inverts the matrix times `2 ** exponent`."""
        if not hasattr(inverse, "matvec"):
            inverse = BackendFunction(inverse, self.operands.shape, self.space.dtype)
        bound = BoundOperator(self.name, inverse, self.operands)
        bound.exponent = -exponent
        return bound

    def sum(self, parts: list[Any]) -> Any:
        """Returns the matrix in the user's units, and in the precision of the vectors."""
        sigma = scaled_shift(self.sigma or 0, self.pencil.value_exponent)
        if any(isinstance(a, np.ndarray) for a in parts):
            first, *rest = (np.asarray(a.toarray() if hasattr(a, "toarray") else a) for a in parts)
            first = first.astype(self.space.dtype)
            return first - sigma * (rest or [np.eye(len(first), dtype=first.dtype)])[0]
        if isinstance(first := parts[0], Distributed):
            return first._shifted(sigma, (*parts, None)[1]) if sigma else first  # noqa: SLF001
        first, *rest = map(self._widened, parts)
        if not sigma:
            return first
        lazy = first - sigma * (rest or [first**0])[0]
        return converted(lazy) if all(isinstance(a, SELLMatrix) for a in parts) else lazy

    def _widened(self, a: Any) -> Any:
        dtype = np.result_type(a.dtype, np.finfo(self.space.dtype).dtype)
        return converted(a, dtype=dtype) if isinstance(a, SELLMatrix) and dtype != a.dtype else a

    def matvec(self, x: Array) -> Array:
        A, M = self.pencil.A, self.pencil.M
        Mx = self._product(M, x) if M and self.sigma != 0 else x
        if self.sigma is None:
            return Mx
        self.space.add(1, out := self._product(A, x), -self.sigma, Mx, out)
        return out

    def _product(self, operator: BoundOperator, x: Array) -> Array:
        """A real pencil gets the two parts of a complex vector in turn."""
        backend = self.space.backend
        out = backend.xp.empty(len(x), x.dtype)
        if x.dtype == self.pencil.space.dtype:
            operator(x, out)
        else:
            for part, target in ((x.real, out.real), (x.imag, out.imag)):
                backend.assign(target, self._product(operator, backend.copy(part)))
        return out

    @cached_property
    def _row_sizes(self) -> Array:
        of_A, of_M = self.pencil.rows_of_A, self.pencil.rows_of_M
        m = of_M.diagonal if of_M else 1
        return m if self.sigma is None else of_A.diagonal + abs(self.sigma) * m

    @cached_property
    def _equilibration(self) -> Array | None:
        return equilibrating_factors(self._row_sizes, self.space)

    def scaled(self, x: Array) -> Array:
        if self._equilibration is not None:
            out = self.space.backend.xp.empty(len(x), x.dtype)
            self.space.multiply(self._equilibration, x, x := out)
        return x

    @cached_property
    def nonzero_row_sizes(self) -> Array:
        """The row sizes, where an empty row counts as the least of the others."""
        sizes = self._row_sizes
        return np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1)

    def check_given_inverse(self) -> None:
        """Raises if the user has given an inverse that is plainly not that of the matrix."""
        name, space = self.name, self.space
        if name not in self.operands.operators:
            return
        # A right-hand side in the range of the matrix keeps x small, even if that is singular.
        self.given_inverse()(b := self.matvec(self.scaled(x := space.random_vector())), x)
        space.add(1, self.matvec(x), -1, b, x)
        left, whole = space.norm(self.scaled(x)), space.norm(self.scaled(b))
        most = max(NO_INVERSE, 10 * self.operands.settings["tol"]) / math.sqrt(space.dimension)
        if not left < most * whole:
            raise ValueError(
                f"{name} is not the inverse of {self.label}: a solve with it leaves a relative "
                f"residual of {left / whole if whole else 1:.1e}. A and M must be the matrices "
                f"that it inverts; if {name} holds some unknowns at 0, remove those from all three"
            )


def scaled_shift(sigma: complex, exponent: int) -> complex:
    """Returns `sigma * 2 ** exponent`, which is a float if it is real."""
    real, imaginary = shifted(sigma.real, exponent), shifted(sigma.imag, exponent)
    return complex(real, imaginary) if imaginary else real


def wanted_side(settings: Mapping[str, Any]) -> int:
    """Returns -1 if only eigenvalues below the shift are wanted first, and otherwise 1."""
    is_reversed = settings.get("mode", "normal") != "normal" and settings["sigma"] < 0
    return -1 if settings["which"] in ("SR", "LA" if is_reversed else "SA") else 1
