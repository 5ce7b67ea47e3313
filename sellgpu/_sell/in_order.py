"""Products of a matrix that is stored in another order than its user's."""

from __future__ import annotations

from collections.abc import Callable

from .._csr.permutation import Order
from .._operators.interface import ONE, ZERO, Launch, LinearMap, ProductWithDot, prepare_identity
from .._operators.workspace import Vectors, Workspace


def in_users_order(product: Launch, order: Order, workspace: Workspace) -> Launch:
    """Takes x into the order that `product` works in, and the result back."""
    length, address = len(order.rows), workspace.backend.address
    ordered_x, ordered_out = workspace.vectors(length), workspace.vectors(length)
    # Gathering one vector is faster than scattering it. A block's rows are scattered whole, so
    # that it is read in sequence however it lies in memory.
    if workspace.count == 1:
        enter = prepare_identity(workspace, length, sources=address(order.rows))
    else:
        enter = prepare_identity(workspace, length, targets=address(order.places))
    leave = prepare_identity(workspace, length, sources=address(order.places))

    def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
        enter(x, None, ordered_x, ONE, ZERO)
        product(ordered_x, None, ordered_out, ONE, ZERO)
        leave(ordered_out, y, out, alpha, beta)

    return launch


class InOrder(LinearMap):
    """An operator as `LinearMap.in_order` gives it, made of the functions that prepare it."""

    def __init__(
        self,
        like: LinearMap,
        prepare: Callable[[Workspace], Launch],
        with_dot: Callable[[Workspace], ProductWithDot | None] | None = None,
    ) -> None:
        super().__init__(like.backend, like.dtype, like.shape)
        self._prepare, self._with_dot = prepare, with_dot

    def prepare(self, workspace: Workspace) -> Launch:
        return self._prepare(workspace)

    def prepare_with_dot(self, workspace: Workspace) -> ProductWithDot | None:
        return self._with_dot(workspace) if self._with_dot else None
