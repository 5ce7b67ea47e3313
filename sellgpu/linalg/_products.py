"""Products with the user's operators, of any kind, on the vectors of a solver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

from .._base.types import Array
from .._csr.permutation import Order
from .._operators import changes
from .._operators.interface import ONE, ZERO, prepare_identity
from .._operators.products import Operator, linear_map_of
from .._operators.workspace import Block, Vectors, Workspace
from ._foreign import foreign_product
from ._placement import Placement
from ._sweeps import Step, Sweeps
from ._system import System

# Takes x, out, alpha and y, and queues out = alpha * operator @ x + y. The last two are optional.
Apply: TypeAlias = Callable[..., None]


class BoundOperator:
    """An `Apply` for one operator, bound to the current stream and with scratch of its own.

    It takes a contiguous vector, which is a flat block of `columns` row by row, or a 2-D block with
    any strides. Its products are divided by `2 ** exponent`.
    """

    def __init__(
        self,
        name: str,
        operator: Any,
        placement: Placement,
        adjoint: bool = False,
        *,
        columns: int = 1,
        order: Order | None = None,
        is_replayed: bool = False,
        shares_errors: bool = False,
    ) -> None:
        """If it `shares_errors`, an exception in one rank's product is raised on all ranks."""
        self.name, self.exponent = name, 0
        self._backend, self._dtype, self._columns = placement.backend, placement.dtype, columns
        self._rows, self._is_replayed = int(operator.shape[adjoint]), is_replayed
        self._shares_errors = shares_errors
        self._guard = placement.sharing_errors if shares_errors else nullcontext
        self._map = self._foreign = None
        if placement.is_native(operator):
            linear_map = linear_map_of(operator.H if adjoint else operator)
            self._map = (order and linear_map.in_order(order)) or linear_map
        else:
            self._foreign = foreign_product(name, operator, placement, adjoint)
        self.is_foreign = self._foreign is not None
        self._prepare(columns)

    @property
    def waits(self) -> bool:
        """Whether a product needs the host, so that no graph can replay it."""
        return self.is_foreign or self._workspace.waits

    @property
    def has_expired(self) -> bool:
        """Whether a graph that was recorded with it has become invalid."""
        return self._workspace.has_expired

    def _prepare(self, columns: int) -> None:
        """Only the latest launch is kept, so that scratch does not pile up as a block shrinks."""
        self._workspace = room = Workspace(self._backend, self._dtype, columns, self._is_replayed)
        self._launch = self._map.prepare(room) if self._map else prepare_identity(room, self._rows)

    def __call__(
        self, x: Array, out: Array, alpha: complex = 1, y: Array | None = None, beta: complex = 1
    ) -> None:
        """Queues `out = alpha * operator @ x + beta * y`."""
        columns = self._columns if x.ndim == 1 else x.shape[1]
        # A workspace expires when `set_values` in a callback moves or changes a matrix.
        if columns != self._workspace.count or self._workspace.has_expired:
            self._prepare(columns)
        vectors = self._backend.address if columns == 1 else self._vectors
        addend, beta = (None, ZERO) if y is None or not beta else (vectors(y), complex(beta))
        alpha = complex(alpha * 2.0**-self.exponent)
        if not (self._foreign or self._shares_errors):
            return self._launch(vectors(x), addend, vectors(out), alpha, beta)
        with self._guard():
            if self._foreign:
                x = self._foreign(x.reshape(-1, columns) if self._columns > 1 else x)
                if alpha == 1 and addend is None:  # A copy is faster than the launch.
                    return self._backend.assign(out, x.reshape(out.shape))
            self._launch(vectors(x), addend, vectors(out), alpha, beta)

    def _vectors(self, x: Array) -> Vectors:
        address = self._backend.address(x)
        if x.ndim == 1 or x.shape[1] == 1:
            return self._workspace.vectors_at(address)
        return Block(address, x.strides[0] // x.itemsize, x.strides[1] // x.itemsize)

    def fused(self, step: str, sweeps: Sweeps, unfused: Step) -> Step:
        """Returns what `unfused` does, in one pass if the operator can take the dot product too."""
        address, workspace = self._backend.address, Workspace(self._backend, self._dtype)
        fused = self._map.prepare_with_dot(workspace) if self._map and self._columns == 1 else None
        if fused is None:
            return unfused
        conclude = sweeps.from_parts(step, fused.parts)

        def together(x: Array, out: Array) -> None:
            if workspace.has_expired:
                return unfused(x, out)
            fused.launch(address(x), None, address(out), ONE, ZERO)
            conclude()

        return together


def common_order(system: System, with_adjoint: bool) -> Order | None:
    """Returns the order that A is stored in, if all operators of the system can work in it."""
    A, M = system.A, system.M
    if system.columns > 1 or not system.is_native(A) or (order := linear_map_of(A).order) is None:
        return None
    others = [*([] if M is None else [M]), *([A.H] if with_adjoint else [])]
    follow = all(
        system.is_native(other) and linear_map_of(other).in_order(order) for other in others
    )
    return order if follow else None


def product_with(
    name: str, system: System, order: Order | None, adjoint: bool = False
) -> BoundOperator:
    """Returns the product with `system.A` or `system.M`, for vectors in that order."""
    return BoundOperator(
        name, getattr(system, name), system, adjoint, columns=system.columns, order=order,
        is_replayed=True, shares_errors=name == "M" and system.M_may_fail_alone,
    )  # fmt: skip


class _Version:
    """A token for one set of an operator's values, which is compared by identity."""

    nbytes = 0  # of arrays, which `changes.cached` counts


def version_of(operator: Any) -> object:
    """Returns a token that lasts until the values change, or None for a foreign operator."""
    is_ours = isinstance(operator, Operator)
    return changes.cached(linear_map_of(operator), _Version, _Version) if is_ours else None


def minus_identity(product: Apply, shift: float, sweeps: Sweeps) -> Apply:
    """Returns the product with an operator minus `shift` times the identity."""

    def shifted_product(x: Array, out: Array, alpha: float = 1, y: Array | None = None) -> None:
        product(x, out, alpha, y)
        sweeps.step("LinearSum", len(out), 1, -alpha * shift)(out, x, out)

    return shifted_product
