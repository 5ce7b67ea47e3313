"""What preconditioners have in common: transposes, and following a matrix's new values."""

from __future__ import annotations

import warnings
import weakref
from abc import abstractmethod
from typing import Any

from ..._backends.scopes import Scope
from ..._base.locks import Guard
from ..._csr.permutation import Order
from ..._operators.algebra import Algebra, Convert, Lazy, converter_of
from ..._operators.changes import mark_changed
from ..._operators.interface import Launch, LinearMap
from ..._operators.ranks import Collective
from ..._operators.workspace import Workspace, Workspaces
from ..._sell.family import Orientation
from .._share import Share
from .diagonal import square_share


class SetUp(LinearMap):
    """A preconditioner for one set of values. It never changes, and any stream may use it."""

    @abstractmethod
    def flipped(self, conjugate: bool) -> SetUp:
        """Returns the transpose or the adjoint."""

    @abstractmethod
    def refreshed(self, share: Share) -> SetUp:
        """Returns the same for a matrix with the same pattern. A transpose is never asked."""

    @abstractmethod
    def describe(self) -> str:
        """Returns what `print` shows."""


class Preconditioner(Lazy):
    """An approximate inverse that stays on its matrix's back end. Make one with `of`."""

    def __init__(self, family: _Family, orientation: Orientation, convert: Convert) -> None:
        self._family, self._orientation = family, orientation
        super().__init__(family[orientation], convert)

    @classmethod
    def of(
        cls, set_up: SetUp, source: Any, like: Algebra, collective: Collective | None = None
    ) -> Preconditioner:
        """`source` is the matrix as the user gave it, and `like` is an operator on its device."""
        return cls(_Family(set_up, source, collective), Orientation(), converter_of(like))

    def refresh(self) -> None:
        """Follow the new values of the matrix that it was made from.

        Its transposes, and lazy operators made of it, follow too. This waits for the device.

        Raises
        ------
        TypeError
            If it was not made from a `SELLMatrix` or a lazy sum of them.
        ValueError
            If the new values do not suit it. It then stays as it was.
        """
        self._family.refresh()

    def _flipped(self, conjugate: bool) -> Algebra:
        change = Orientation(True, conjugate and self.dtype.kind == "c")
        orientation = change.relative_to(self._orientation)
        return Preconditioner(self._family, orientation, converter_of(self))

    def __repr__(self) -> str:
        return self._family.set_up.describe()

    def __reduce__(self) -> Any:
        raise TypeError("this preconditioner cannot be pickled; pickle what it was made from")


class _Family:
    """The orientations of one preconditioner, which are refreshed together."""

    def __init__(self, set_up: SetUp, source: Any, collective: Collective | None) -> None:
        self._members = {Orientation(): _Latest(set_up, collective)}
        self._source = source if isinstance(source, Algebra) else None
        self._source_type = type(source).__name__
        self._guard = Guard()

    @property
    def set_up(self) -> SetUp:
        return self._members[Orientation()].set_up

    def __getitem__(self, orientation: Orientation) -> _Latest:
        with self._guard.lock:
            if orientation not in self._members:
                collective = _oriented(self._members[Orientation()].collective, orientation)
                self._members[orientation] = _Latest(
                    _oriented(self.set_up, orientation), collective
                )
            return self._members[orientation]

    def refresh(self) -> None:
        if self._source is None:
            raise TypeError(
                "refresh() needs a preconditioner that was made from a SELLMatrix or a lazy sum of "
                f"them, and this one was made from a {self._source_type}"
            )
        if self.set_up.backend.capturing():
            raise RuntimeError("refresh() waits for the device, so it cannot be captured")
        with self._guard.lock:
            new = self.set_up.refreshed(square_share(self._source))
            # All are built before any is replaced, so that an error changes none.
            pairs = [(member, _oriented(new, key)) for key, member in self._members.items()]
            if any(member.is_in_a_graph for member, _ in pairs):
                warnings.warn(
                    "a CUDA graph that was captured with this preconditioner will not follow "
                    "refresh(); capture the graph again",
                    RuntimeWarning,
                    stacklevel=3,
                )
            for member, set_up in pairs:
                member.replace(set_up)


def _oriented(original: Any, orientation: Orientation) -> Any:
    """A conjugate is the transpose of the adjoint."""
    if original is None or orientation == Orientation():
        return original
    flipped = original.flipped(orientation.conjugated)
    return flipped if orientation.transposed else flipped.flipped(False)


class _Latest(LinearMap):
    """Stands for whichever set-up is the latest."""

    def __init__(self, set_up: SetUp, collective: Collective | None) -> None:
        super().__init__(set_up.backend, set_up.dtype, set_up.shape)
        self.set_up, self.collective = set_up, collective
        self._users = Workspaces()
        self._graphs: weakref.WeakSet[Scope] = weakref.WeakSet()

    def prepare(self, workspace: Workspace) -> Launch:
        self._users.add(workspace)  # first, so that a refresh in another thread cannot be missed
        if self.backend.capturing():
            self._graphs.add(self.backend.scope())
        return workspace.hold(self.set_up).prepare(workspace)

    def in_order(self, order: Order) -> LinearMap | None:
        return self.set_up.in_order(order)

    @property
    def is_in_a_graph(self) -> bool:
        return not all(graph.has_ended() for graph in list(self._graphs))

    def replace(self, set_up: SetUp) -> None:
        mark_changed(self)
        self.set_up = set_up
        self._graphs.clear()
        for workspace in self._users:
            workspace.expire()
