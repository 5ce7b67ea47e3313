"""What preconditioners have in common: transposes, and following a matrix's new values."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, TypeAlias

from ..._backends.scopes import Graphs
from ..._csr.permutation import Order
from ..._operators.algebra import Algebra, Convert, converter_of
from ..._operators.changes import mark_changed
from ..._operators.interface import Launch, LinearMap
from ..._operators.orientations import Orientation, Orientations
from ..._operators.workspace import Workspace, Workspaces
from .._share import Distributed


class SetUp(LinearMap):
    """A preconditioner for one set of values. It never changes, and any stream may use it."""

    description = ""  # What `print` shows. A transpose needs none.
    reads: tuple[LinearMap, ...] = ()  # the maps in it that may change, for `changes.py`

    @abstractmethod
    def flipped(self, conjugate: bool) -> SetUp:
        """Returns the transpose or the adjoint."""


# Takes the user's matrix with new values, and the set-up for its old ones. Returns the new set-up.
Rebuild: TypeAlias = Callable[[Any, Any], SetUp]


class Preconditioner(Algebra):
    """An approximate inverse that stays on its matrix's back end. Make one with `of`."""

    def __init__(self, set_ups: _SetUps, orientation: Orientation, convert: Convert) -> None:
        self._set_ups, self._orientation = set_ups, orientation
        super().__init__(_Current(set_ups, orientation), convert)

    @classmethod
    def of(cls, set_up: SetUp, source: Any, rebuild: Rebuild, like: Algebra) -> Preconditioner:
        """`source` is the matrix as the user gave it, and `like` is an operator on its device."""
        return cls(_SetUps(set_up, source, rebuild), Orientation(), converter_of(like))

    def refresh(self) -> None:
        """Follow the new values of the matrix that it was made from.

        Until then it stays wholly as it was made. Its transposes, and lazy operators made of it,
        follow too. This waits for the device.

        Raises
        ------
        TypeError
            If it was not made from a `SELLMatrix`, a `DistributedMatrix` or a lazy sum.
        ValueError
            If the new values do not suit it. It then stays as it was.
        RuntimeError
            If a CUDA graph that was captured with it still exists, since that could not follow.
        """
        self._set_ups.refresh()

    def _flipped(self, conjugate: bool) -> Algebra:
        change = Orientation(True, conjugate and self.dtype.kind == "c")
        orientation = change.relative_to(self._orientation)
        return Preconditioner(self._set_ups, orientation, converter_of(self))

    def __repr__(self) -> str:
        return self._set_ups.current(Orientation()).description

    def __reduce__(self) -> Any:
        raise TypeError("this preconditioner cannot be pickled; pickle what it was made from")


class _SetUps(Orientations[SetUp]):
    """The current set-ups of a preconditioner and its transposes, which `refresh` replaces."""

    def __init__(self, set_up: SetUp, source: Any, rebuild: Rebuild) -> None:
        super().__init__(set_up)
        self._source = source if isinstance(source, Algebra | Distributed) else None
        self._source_type, self._rebuild = type(source).__name__, rebuild
        self.workspaces, self.graphs = Workspaces(), Graphs()  # that use any of the set-ups

    def current(self, orientation: Orientation) -> SetUp:
        """Returns one that has been built. It does not wait for a refresh in another thread."""
        return self._members[orientation]

    def _add(self, orientation: Orientation) -> SetUp:
        return _oriented(self.current(Orientation()), orientation)

    def refresh(self) -> None:
        if self._source is None:
            raise TypeError(
                "refresh() needs a preconditioner that was made from a SELLMatrix or a lazy sum of "
                f"them, and this one was made from a {self._source_type}"
            )
        if (backend := self.current(Orientation()).backend).capturing():
            raise RuntimeError("refresh() waits for the device, so it cannot be captured")
        with self._guard.lock:
            with backend.activate():
                backend.synchronize()  # A deleted graph may still be running.
            self.graphs.refuse(
                "a CUDA graph that was captured with this preconditioner cannot follow refresh(); "
                "delete the graph first, and capture it again afterwards"
            )
            new = self._rebuild(self._source, self.current(Orientation()))
            # All are built first and replaced in one call, so that an error or Ctrl-C changes none.
            set_ups = {orientation: _oriented(new, orientation) for orientation in self._members}
            self._expire()
            self._members.update(set_ups)
            self._expire()  # what other threads have prepared meanwhile

    def _expire(self) -> None:
        mark_changed(self.current(Orientation()))
        for workspace in self.workspaces:
            workspace.expire()


def _oriented(original: Any, orientation: Orientation) -> Any:
    """Returns a `SetUp` or a `Collective` in that orientation. The conjugate of A is A.H.T."""
    if original is None or orientation == Orientation():
        return original
    flipped = original.flipped(orientation.conjugated)
    return flipped if orientation.transposed else flipped.flipped(False)


class _Current(LinearMap):
    """The product with whichever set-up is current for one orientation."""

    def __init__(self, set_ups: _SetUps, orientation: Orientation) -> None:
        set_up = set_ups[orientation]
        super().__init__(set_up.backend, set_up.dtype, set_up.shape)
        self._set_ups, self._orientation = set_ups, orientation
        self.collective = _oriented(set_ups[Orientation()].collective, orientation)

    @property
    def reads(self) -> tuple[SetUp]:
        """The set-up that `refresh` marks as changed, for all orientations."""
        return (self._set_ups.current(Orientation()),)

    def prepare(self, workspace: Workspace) -> Launch:
        self._set_ups.workspaces.add(
            workspace
        )  # first, so that no other thread's refresh is missed
        if self.backend.capturing():
            self._set_ups.graphs.add(self.backend.scope())
        return workspace.hold(self._set_ups.current(self._orientation)).prepare(workspace)

    def in_order(self, order: Order) -> LinearMap | None:
        return self._set_ups.current(self._orientation).in_order(order)
