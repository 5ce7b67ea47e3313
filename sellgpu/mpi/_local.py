"""A rank's rows, as an operator from its part of x to its part of the product.

    A @ x = own @ x + incoming @ exchange(outgoing @ x)

`outgoing` picks what the neighbours need, and `incoming` holds the entries in their columns. The
adjoint has the same form, with these two conjugate-transposed and swapped, and the exchange
reversed. A lazy sum has the sum of the `own`, and each matrix's exchange.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._backends.mirror import Relay
from .._backends.protocol import Grain
from .._base.types import Array
from .._matrix import SELLMatrix, snapshot_of
from .._operators.algebra import Algebra, Convert, converter_of, flip
from .._operators.interface import ONE, ZERO, Launch, LinearMap, ProductWithDot, prepare_identity
from .._operators.products import linear_map_of
from .._operators.ranks import Collective
from .._operators.workspace import Vectors, Workspace
from .._sell.snapshot import Snapshot
from ._device_buffers import ask_library
from ._halo import Halo


class Side(NamedTuple):
    """The map between some rows of a rank's vector and the messages that it sends or receives."""

    rows: Array  # int32, in the back end's memory
    matrix: Any = None  # None sends those rows as they are, and then they may repeat

    @classmethod
    def of(cls, like: Algebra, rows: Array, matrix: Any = None) -> Side:
        with (backend := linear_map_of(like).backend).activate():
            rows = backend.asarray(rows.astype(np.int32))
            backend.synchronize()  # from here on any stream may use it
        return cls(rows, matrix)

    def rows_on_host(self, like: Algebra) -> Array:
        with (backend := linear_map_of(like).backend).activate():
            return backend.to_host(self.rows)

    def flipped(self, like: Algebra, conjugate: bool) -> Side:
        if self.matrix is not None:
            return Side(self.rows, flip(self.matrix, conjugate))
        # What comes back for one row from several neighbours is summed, by a matrix of ones.
        rows, places = np.unique(self.rows_on_host(like), return_inverse=True)
        ones = np.ones(count := len(places), like.dtype), (places, np.arange(count))
        sums = converter_of(like)(scipy.sparse.coo_array(ones, (len(rows), count)))
        return Side.of(like, rows, sums)

    def mapped(self, function: Callable[[Any], Any]) -> Side:
        return self if self.matrix is None else Side(self.rows, function(self.matrix))


class Coupling(NamedTuple):
    """A rank's halo exchange, with the maps that are applied before and after it."""

    halo: Halo
    outgoing: Side
    incoming: Side

    def flipped(self, like: Algebra, conjugate: bool) -> Coupling:
        sides = (side.flipped(like, conjugate) for side in (self.incoming, self.outgoing))
        return Coupling(self.halo.reversed(), *sides)

    def scaled(self, scale: Callable[[Any], Any]) -> Coupling:
        return self._replace(incoming=self.incoming.mapped(scale))

    def copy(self) -> Coupling:
        return Coupling(self.halo, *(side.mapped(lambda a: a.copy()) for side in self[1:]))

    def prepare(self, workspace: Workspace) -> Callable[[Vectors, Callable[[], None]], Vectors]:
        """Returns a function of x and of the work that overlaps the exchange.

        That returns the neighbours' share of the product, for the rows of `incoming`.
        """
        (halo, outgoing, incoming), backend = self, workspace.backend
        # All the vectors of a block travel in one exchange.
        shapes = (halo.targets.total, workspace.count), (halo.sources.total, workspace.count)
        is_direct = ask_library().takes_device_buffers
        relay = Relay(backend, halo.exchange, shapes, workspace.dtype, is_direct)
        to_send, ghosts = (
            workspace.vectors_at(workspace.keep(array)) for array in (relay.sent, relay.received)
        )
        sources = backend.address(workspace.hold(outgoing.rows))
        pick = prepare_identity(workspace, len(outgoing.rows), sources=sources)
        before, picked = None, to_send
        if outgoing.matrix is not None:
            before = linear_map_of(outgoing.matrix).prepare(workspace)
            picked = workspace.vectors(len(outgoing.rows))
        after = linear_map_of(incoming.matrix).prepare(workspace)
        sums = workspace.vectors(len(incoming.rows))

        def border_sums(x: Vectors, work: Callable[[], None]) -> Vectors:
            pick(x, None, picked, ONE, ZERO)
            if before:
                before(picked, None, to_send, ONE, ZERO)
            relay.during(work)
            after(ghosts, None, sums, ONE, ZERO)
            return sums

        return border_sums


class LocalMap(LinearMap):
    """The product with a rank's rows, which overlaps the first exchange with `own @ x`."""

    def __init__(
        self, own: LinearMap, couplings: Sequence[Coupling], collective: Collective
    ) -> None:
        super().__init__(own.backend, own.dtype, own.shape)
        self._own, self._couplings, self.collective = own, couplings, collective
        matrices = (side.matrix for coupling in couplings for side in coupling[1:])
        self.reads = [own, *(linear_map_of(matrix) for matrix in matrices if matrix is not None)]

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        """Returns a diagonal of the block in this rank's own columns."""
        return self._own.diagonal(k)

    def prepare(self, workspace: Workspace) -> Launch:
        own_part = self._own.prepare(workspace)
        if not self._couplings:
            return own_part
        steps = []
        for coupling in self._couplings:
            targets = self.backend.address(rows := workspace.hold(coupling.incoming.rows))
            add_to_border = prepare_identity(workspace, len(rows), targets=targets)
            steps.append((coupling.prepare(workspace), add_to_border))

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            work: Callable[[], None] = partial(own_part, x, y, out, alpha, beta)
            for border_sums, add_to_border in steps:
                add_to_border(border_sums(x, work), out, out, alpha, ONE)
                work = lambda: None  # noqa: E731

        return launch

    def prepare_with_dot(self, workspace: Workspace) -> ProductWithDot | None:
        own = self._own.prepare_with_dot(workspace) if len(self._couplings) < 2 else None
        if own is None or not self._couplings:
            return own
        (coupling,) = self._couplings
        border_sums, rows = coupling.prepare(workspace), workspace.hold(coupling.incoming.rows)
        parts = self.backend.xp.empty(max(len(rows), len(own.parts)), own.parts.dtype)
        add_border = self.backend.bind_arrays(
            "add_border_with_dot", (workspace.dtype,), len(parts),
            len(rows), rows, len(own.parts), own.parts, parts, grain=Grain(per_block=256),
        )  # fmt: skip

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            assert (alpha, beta) == (ONE, ZERO)
            add_border(x, border_sums(x, partial(own.launch, x, y, out, alpha, beta)), out)

        return ProductWithDot(launch, workspace.hold(parts))


class LocalOperator(Algebra):
    """A rank's rows as an operator. It has no coupling for a matrix that gives it no neighbours."""

    def __init__(self, own: Algebra, couplings: Sequence[Coupling], collective: Collective) -> None:
        super().__init__(LocalMap(linear_map_of(own), couplings, collective), converter_of(own))
        self.own, self.couplings, self._collective = own, couplings, collective

    def _flipped(self, conjugate: bool) -> Algebra:
        own = flip(self.own, conjugate)
        couplings = [coupling.flipped(own, conjugate) for coupling in self.couplings]
        return LocalOperator(own, couplings, self._collective.flipped(conjugate))

    def snapshot(self, own: SELLMatrix) -> LocalOperator:
        """Returns an operator that keeps the present values. `own` is its block, multiplied out."""
        couplings = [coupling.copy() for coupling in self.couplings]
        with self._backend.activate():
            self._backend.synchronize()  # so that new values have arrived
        kept = _Kept(snapshot_of(own), converter_of(own))
        return LocalOperator(kept, couplings, self._collective)

    def ghost_row_sums(self) -> Array:
        """Bounds the sums of the magnitudes that `own` lacks. The neighbours must call it too."""
        sums = np.zeros(self.shape[0])
        for halo, outgoing, incoming in self.couplings:
            sent, received = np.ones(len(outgoing.rows)), np.empty(halo.sources.total)
            if outgoing.matrix is not None:
                sent = abs(outgoing.matrix.tocsr()) @ sent
            with halo.exchange(sent, received):
                pass
            sums[incoming.rows_on_host(self)] += abs(incoming.matrix.tocsr()) @ received
        return sums

    @property
    def nbytes(self) -> int:
        """Of a matrix, and not of a lazy sum."""
        sides = (side for coupling in self.couplings for side in coupling[1:])
        parts: list[Any] = [self.own, *(p for side in sides for p in side if p is not None)]
        return sum(part.nbytes for part in parts) + linear_map_of(self).scratch_nbytes


class _Kept(Algebra):
    """A `Snapshot` as an operator."""

    def __init__(self, snapshot: Snapshot, convert: Convert) -> None:
        super().__init__(snapshot, convert)
        self._snapshot = snapshot

    def _flipped(self, conjugate: bool) -> Algebra:
        return _Kept(self._snapshot.flipped(conjugate), converter_of(self))
