"""What the differentiable products and solves of PyTorch and JAX have in common."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _primitives as primitives
from . import vector
from ._base.types import Array
from ._csr.new_values import widened
from ._csr.values import as_words
from ._interop import takes_tensors
from ._matrix import SELLMatrix, alias_of, csr_of, from_csr, given_options
from ._operators.algebra import Expression
from ._operators.orientations import Orientation
from ._operators.products import Operator, linear_map_of, multiplier_of
from ._sell.value_order import check_order
from .linalg._context import SolverContext
from .linalg._options import Options
from .linalg._result import solution_of

DEFAULTS = Options(method="gmres", M=None)  # those of `krylov`


def check_operator(A: Any, order: object, has_values: bool, are_complex: bool) -> None:
    """Refuses an `A` or an `order` that does not suit a call with such values, or with none."""
    if not isinstance(A, Operator):
        raise TypeError(
            f"A must be a SELLMatrix or another of sellgpu's operators, not a {type(A).__name__}; "
            "convert it once, with sellgpu.SELLMatrix(A)"
        )
    check_order(order)
    if has_values and not isinstance(A, SELLMatrix):
        raise TypeError("with values, A must be a SELLMatrix, and not an operator such as 2 * A")
    if are_complex and multiplier_of(A).type_code not in "FD":
        raise ValueError(f"values is complex, and a {A.dtype} matrix has no imaginary parts")


class Solves:
    """The solve of one call of a framework's `solve`, and the solves for its derivatives.

    They take the state of a `Solver` that A keeps, so that one preconditioner serves many calls.
    """

    def __init__(self, A: Any, shape_of_b: Sequence[int], options: dict[str, Any]) -> None:
        """`options` are those of `krylov`, less `x0`."""
        if (n := A.shape[0]) != A.shape[1]:
            raise ValueError(f"A must be square, not of shape {A.shape}")
        if len(shape_of_b) not in (1, 2) or shape_of_b[0] != n:
            raise ValueError(f"b must have shape ({n},) or ({n}, K), not {tuple(shape_of_b)}")
        self.A, self._options = A, Options.of(DEFAULTS._asdict() | options)
        if self._options.checked(is_least_squares=False)["method"] == "lsmr":
            raise ValueError("method must not be 'lsmr', whose solution has another derivative")
        self._derivative_rtol = self._options.rtol
        self._own_context: SolverContext | None = None

    def solve(
        self, b: Any, values: Any, x0: Any, orientation: Orientation, is_derivative: bool
    ) -> Any:
        """Returns x for the block `b`, or raises `LinAlgError`. `values` are in CSR's order."""
        M, callback = self._options.M, self._options.callback
        return self._solve(b, values, x0, M, callback, orientation, is_derivative)

    @takes_tensors
    def _solve(
        self,
        b: Array,
        values: Array | None,
        x0: Array | None,
        M: Any,
        callback: Any,
        orientation: Orientation,
        is_derivative: bool,
    ) -> Array:
        options = self._options._replace(M=M, callback=callback)
        if is_derivative:  # Its right-hand side has other units than b, so `atol` does not apply.
            options = options._replace(rtol=self._derivative_rtol, atol=0.0, callback=None)
        elif options.atol and not options.rtol:
            norm = abs(vector.vdot(flat := b.reshape(-1), flat).item()) ** 0.5
            self._derivative_rtol = options.atol / max(norm, options.atol / DEFAULTS.rtol)

        # The state is taken out while in use, so another thread or an inner solve makes its own.
        is_named = isinstance(M, str | None)
        states = vars(self.A).setdefault("_solver_states", {})
        key = values is None, is_named and (options.method, M)
        state = states.pop(key, None) or _State(self.A, has_own_values=values is not None)
        if values is not None:
            state.take(values)
        # A user's M may hold A, which must not hold it in turn; so its context is this call's own.
        context = state.context if is_named else self._own_context
        if context is None or context.A is not state.A:
            context = SolverContext(state.A, options)
        context.options = options._replace(M=context.options.M)
        result = context.solve(b, x0, orientation)
        state.context, self._own_context = (context, None) if is_named else (None, context)
        if state.A is not self.A:
            states[key] = state
        try:
            return solution_of(result).reshape(b.shape)
        except np.linalg.LinAlgError as error:
            if is_derivative:
                error.args = (str(error).replace("solve", "solve for a derivative", 1),)
            raise


class _State:
    """What is kept from call to call: a solver's state, and the matrix that takes `values`."""

    def __init__(self, A: Any, has_own_values: bool) -> None:
        # A keeps this state. If that held A itself, only the garbage collector would free them.
        self._backend = linear_map_of(A).backend
        if has_own_values:
            with self._backend.activate():
                A = from_csr(csr_of(A), given_options(A), self._backend)
        elif isinstance(A, SELLMatrix | Expression):
            A = alias_of(A) if isinstance(A, SELLMatrix) else copy.copy(A)
        self.A = A
        self.context: SolverContext | None = None
        self._values: Array | None = None

    def take(self, values: Array) -> None:
        """A backward pass brings the same values again, which must not age the preconditioner."""
        with (backend := self._backend).activate():
            values = widened(backend, values, self.A.dtype, self.A.dtype)
            if self._values is not None and self._values.dtype == values.dtype:
                old, new = as_words(self._values), as_words(values)
                arguments = (new.dtype,), len(new), old, new, False
                if primitives.find(backend, "find_difference", *arguments) is None:
                    return
            self.A.set_values(values, order="csr")
            self._values = backend.copy(values)
