"""What preconditioners have in common: transposes, and following a matrix's new values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._backends.scopes import Graphs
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
        cls,
        set_up: SetUp,
        source: Any,
        like: Algebra,
        collective: Collective | None = None,
        read: Callable[[Any], Share] = square_share,
    ) -> Preconditioner:
        """`source` is the matrix as the user gave it, and `like` is an operator on its device.

        `read` gives `SetUp.refreshed` its view of the source.
        """
        return cls(_Family(set_up, source, collective, read), Orientation(), converter_of(like))

    def refresh(self) -> None:
        """Follow the new values of the matrix that it was made from.

        Until then it stays wholly as it was made. Its transposes, and lazy operators made of it,
        follow too. This waits for the device.

        Raises
        ------
        TypeError
            If it was not made from a `SELLMatrix` or a lazy sum of them.
        ValueError
            If the new values do not suit it. It then stays as it was.
        RuntimeError
            If a CUDA graph that was captured with it still exists, since that could not follow.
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

    def __init__(
        self,
        set_up: SetUp,
        source: Any,
        collective: Collective | None,
        read: Callable[[Any], Share],
    ) -> None:
        self._set_ups, self._graphs, self._read = {Orientation(): set_up}, Graphs(), read
        self._members = {Orientation(): self._latest(Orientation(), collective)}
        self._source = source if isinstance(source, Algebra) else None
        self._source_type = type(source).__name__
        self._guard = Guard()

    @property
    def set_up(self) -> SetUp:
        return self._set_ups[Orientation()]

    def _latest(self, orientation: Orientation, collective: Collective | None) -> _Latest:
        return _Latest(partial(self._set_ups.__getitem__, orientation), collective, self._graphs)

    def __getitem__(self, orientation: Orientation) -> _Latest:
        with self._guard.lock:
            if orientation not in self._members:
                collective = _oriented(self._members[Orientation()].collective, orientation)
                self._set_ups[orientation] = _oriented(self.set_up, orientation)
                self._members[orientation] = self._latest(orientation, collective)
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
            with self.set_up.backend.activate():
                self.set_up.backend.synchronize()  # A deleted graph may still be running.
            self._graphs.refuse(
                "a CUDA graph that was captured with this preconditioner cannot follow refresh(); "
                "delete the graph first, and capture it again afterwards"
            )
            new = self.set_up.refreshed(self._read(self._source))
            # All are built first and replaced in one call, so that an error or Ctrl-C changes none.
            set_ups = {orientation: _oriented(new, orientation) for orientation in self._members}
            self._expire()
            self._set_ups.update(set_ups)
            self._expire()  # what other threads have prepared meanwhile

    def _expire(self) -> None:
        for member in self._members.values():
            member.expire()


def _oriented(original: Any, orientation: Orientation) -> Any:
    """A conjugate is the transpose of the adjoint."""
    if original is None or orientation == Orientation():
        return original
    flipped = original.flipped(orientation.conjugated)
    return flipped if orientation.transposed else flipped.flipped(False)


class _Latest(LinearMap):
    """Stands for whichever set-up is the latest."""

    def __init__(
        self, latest: Callable[[], SetUp], collective: Collective | None, graphs: Graphs
    ) -> None:
        super().__init__(latest().backend, latest().dtype, latest().shape)
        self._latest, self.collective, self._graphs = latest, collective, graphs
        self._users = Workspaces()

    def prepare(self, workspace: Workspace) -> Launch:
        self._users.add(workspace)  # first, so that a refresh in another thread cannot be missed
        if self.backend.capturing():
            self._graphs.add(self.backend.scope())
        return workspace.hold(self._latest()).prepare(workspace)

    def in_order(self, order: Order) -> LinearMap | None:
        return self._latest().in_order(order)

    def expire(self) -> None:
        """Has its launches prepared again."""
        mark_changed(self)
        for workspace in self._users:
            workspace.expire()
