"""Products with A and M on a solve's own vectors, whatever kind of operator the user gave."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse.linalg import LinearOperator

from .._base.arrays import device_of, is_cupy
from .._base.types import Array
from .._csr.permutation import Order
from .._operators.interface import ONE, ZERO, LinearMap
from .._operators.products import linear_map_of
from .._operators.workspace import Workspace
from ._sweeps import Step, Sweeps
from ._system import System

# Takes x, out, alpha and y, and queues out = alpha * operator @ x + y. The last two are optional.
Apply: TypeAlias = Callable[..., None]


def common_order(system: System, with_adjoint: bool) -> Order | None:
    """The order that A is stored in, if all the solve's operators can take vectors in it."""
    A, M = system.A, system.M
    if system.columns > 1 or not system.is_native(A) or (order := linear_map_of(A).order) is None:
        return None
    others = [*([] if M is None else [M]), *([A.H] if with_adjoint else [])]
    follow = all(
        system.is_native(other) and linear_map_of(other).in_order(order) for other in others
    )
    return order if follow else None


def product_with(
    name: str, system: System, sweeps: Sweeps, order: Order | None, adjoint: bool = False
) -> Apply:
    """The product with `system.A` or `system.M`, on the current stream and in that order."""
    operator = getattr(system, name)
    if system.is_native(operator):
        linear_map = linear_map_of(operator.H if adjoint else operator)
        linear_map = (order and linear_map.in_order(order)) or linear_map
        apply: Apply = NativeProduct(linear_map, system, sweeps.columns)
    else:
        apply = _foreign(name, operator, system, sweeps, adjoint)
    if name == "A" or not system.M_may_fail_alone:
        return apply

    def on_all_ranks(*arguments: Any) -> None:
        with system.sharing_errors():
            apply(*arguments)

    return on_all_ranks


def minus_identity(product: Apply, shift: float, sweeps: Sweeps) -> Apply:
    """The product with an operator less `shift` times the identity."""

    def shifted_product(x: Array, out: Array, alpha: float = 1, y: Array | None = None) -> None:
        product(x, out, alpha, y)
        sweeps.step("LinearSum", len(out), 1, -alpha * shift)(out, x, out)

    return shifted_product


class NativeProduct:
    """An `Apply` for one of our operators. It has scratch of its own, which goes with the solve."""

    def __init__(self, linear_map: LinearMap, system: System, columns: int = 1) -> None:
        self._map, self._backend, self._dtype = linear_map, system.backend, system.dtype
        self._columns = columns
        self._prepare()

    def _prepare(self) -> None:
        self._workspace = Workspace(self._backend, self._dtype, self._columns, is_replayed=True)
        self._launch = self._map.prepare(self._workspace)

    def __call__(self, x: Array, out: Array, alpha: complex = ONE, y: Array | None = None) -> None:
        if self._workspace.has_expired:  # `set_values` in a callback has moved or changed a matrix
            self._prepare()
        address, at = self._backend.address, self._workspace.vectors_at
        addend, beta = (None, ZERO) if y is None else (at(address(y)), ONE)
        self._launch(at(address(x)), addend, at(address(out)), complex(alpha), beta)

    def fused(self, step: str, sweeps: Sweeps, apart: Step) -> Step:
        """Returns what `apart` does, in one pass if the operator can take the dot product too."""
        address, workspace = self._backend.address, Workspace(self._backend, self._dtype)
        if self._columns > 1 or (fused := self._map.prepare_with_dot(workspace)) is None:
            return apart
        conclude = sweeps.from_parts(step, fused.parts)

        def together(x: Array, out: Array) -> None:
            if workspace.has_expired:
                return apart(x, out)
            fused.launch(address(x), None, address(out), ONE, ZERO)
            conclude()

        return together


def _foreign(name: str, operator: Any, system: System, sweeps: Sweeps, adjoint: bool) -> Apply:
    if not hasattr(operator, "matvec"):
        multiply = (operator.conj().T if adjoint else operator).__matmul__
    elif not adjoint or hasattr(operator, "rmatvec"):
        multiply = operator.rmatvec if adjoint else operator.matvec
    else:
        raise TypeError(f"{name} needs an rmatvec, since lsmr multiplies by its adjoint")
    device, columns = _device_for(operator, system), sweeps.columns
    if columns > 1 and hasattr(operator, "matvec"):
        multiply_block = _block_product(operator, adjoint)
    else:
        multiply_block = multiply

    def call(function: Callable[[Array], Any], x: Array, shape: tuple[int, ...]) -> Array:
        # The solver deals with overflow and NaN, and its kernels are bound to this stream.
        with np.errstate(over="ignore", invalid="ignore"), system.backend.keeping_stream():
            result = function(system.moved(x, device))
        return system.vector(f"the product with {name}", result, *shape)

    def product(x: Array, rows: int) -> Array:
        if columns == 1:
            return call(multiply, x, (rows,))
        backend, x = system.backend, x.reshape(-1, columns)
        if multiply_block:
            return call(multiply_block, x, (rows, columns))
        result = backend.xp.empty((rows, columns), x.dtype)
        for j in range(columns):
            backend.assign(result[:, j], call(multiply, backend.copy(x[:, j]), (rows,)))
        return result.reshape(-1)

    def apply(x: Array, out: Array, alpha: float = 1, y: Array | None = None) -> None:
        result = product(x, len(out) // columns)
        if y is not None:
            sweeps.step("LinearSum", len(out), alpha, 1)(result, y, out)
        elif alpha != 1:
            sweeps.step("Scale", len(out), alpha)(result, out)
        else:
            system.backend.assign(out, result)

    return apply


def _block_product(operator: Any, adjoint: bool) -> Any:
    """Returns the operator's own product with a block, if it has one.

    SciPy makes one up from a `matvec` by giving that columns of shape (n, 1), which many a user's
    function gets wrong.
    """
    name = "rmatmat" if adjoint else "matmat"
    is_made_up = getattr(operator, f"_CustomLinearOperator__{name}_impl", True) is None
    return None if is_made_up else getattr(operator, name, None)


def _device_for(operator: Any, system: System) -> int | None:
    """The GPU on which `operator` wants its vectors, or None for the host.

    Dense arrays and the operators of SciPy and CuPy take one kind only. Others get that of `b`.
    """
    if isinstance(operator, np.ndarray) or is_cupy(operator):
        return device_of(operator)
    if getattr(type(operator), "matvec", None) is LinearOperator.matvec:
        return None
    of_cupy = getattr(sys.modules.get("cupyx.scipy.sparse.linalg"), "LinearOperator", ())
    if isinstance(operator, of_cupy) and not is_cupy(system.given_b):
        return system.backend.device or 0
    return device_of(system.given_b)
