"""A matrix as it is now, copied on write."""

from __future__ import annotations

from .._csr.permutation import Order
from .._operators.interface import Launch, LinearMap
from .._operators.orientations import Orientation
from .._operators.workspace import Workspace, Workspaces
from .family import Family
from .in_order import InOrder
from .stored import Stored


class Snapshot(LinearMap):
    """The product with the values that a matrix had when this was made.

    It reads the matrix's own storage until new values are about to be written there, and then takes
    a copy of the old ones. A captured graph cannot be moved later, so a capture copies them too.
    """

    def __init__(self, family: Family, orientation: Orientation) -> None:
        stored = family[orientation]
        super().__init__(stored.backend, stored.dtype, stored.shape)
        self.order = stored.order
        self._original = family
        self._source = (family, orientation)  # which changes by one assignment
        self._users = Workspaces()
        with self.backend.activate():
            family.add_reader(self)

    def flipped(self, conjugate: bool) -> Snapshot:
        """Returns the transpose or the adjoint, with the same values."""
        family, orientation = self._source
        flip = Orientation(True, conjugate and self.dtype.kind == "c")
        return Snapshot(family, flip.relative_to(orientation))

    def detach(self) -> None:
        family, orientation = self._source
        if family is self._original:
            self._source = (Family(family[orientation].copy(), family.options), Orientation())
        for workspace in self._users:
            workspace.expire()

    def prepare(self, workspace: Workspace) -> Launch:
        return self._lend(workspace).prepare(workspace)

    def in_order(self, order: Order) -> LinearMap | None:
        def prepare(workspace: Workspace) -> Launch:
            in_order = self._lend(workspace).in_order(order)
            assert in_order is not None
            return in_order.prepare(workspace)

        return InOrder(self, prepare) if order is self.order else None

    def _lend(self, workspace: Workspace) -> Stored:
        if self.backend.capturing() and self._source[0] is self._original:
            self.detach()
        self._users.add(workspace)  # first, so that a detachment in another thread is not missed
        family, orientation = self._source
        return family[orientation]
