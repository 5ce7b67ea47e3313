"""A rank's rows, as an operator from its part of x to its part of the product.

    A @ x = own @ x + incoming @ exchange(outgoing @ x)

`outgoing` picks what the neighbours need, and `incoming` holds the entries in their columns. The
adjoint has the same form, with these two conjugate-transposed and swapped, and the exchange
reversed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from .._backends.mirror import Relay
from .._base.types import Array
from .._matrix import SELLMatrix, converted, given_options
from .._operators.algebra import Algebra, converter_of, flip
from .._operators.interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from .._operators.products import linear_map_of
from .._operators.ranks import Collective
from .._operators.workspace import Vectors, Workspace
from ._halo import Halo


class Coupling(NamedTuple):
    """A rank's halo exchange, with the matrices that are applied before and after it."""

    halo: Halo
    outgoing: SELLMatrix
    incoming: SELLMatrix  # only the rows that have an entry, since few do
    border: Array  # the numbers of those rows, in the back end's memory

    @classmethod
    def of(
        cls, own: SELLMatrix, halo: Halo, outgoing: Any, incoming: Any, dtype: Any = None
    ) -> Coupling:
        """`outgoing` and `incoming` are COO arrays, and `dtype` is as it was given for `own`."""
        backend = linear_map_of(own).backend
        options = given_options(own).given() | {"backend": own.backend, "dtype": dtype}
        border, rows = np.unique(incoming.row, return_inverse=True)
        incoming = scipy.sparse.coo_array(
            (incoming.data, (rows, incoming.col)), (len(border), incoming.shape[1])
        )
        with backend.activate():
            border = backend.asarray(border.astype(np.int32))
        return cls(halo, converted(outgoing, **options), converted(incoming, **options), border)

    def whole_incoming(self, rows: int) -> Any:
        """`incoming` with all its rows, as a COO array."""
        a, backend = self.incoming.tocsr().tocoo(), linear_map_of(self.incoming).backend
        with backend.activate():
            border = backend.to_host(self.border)
        return scipy.sparse.coo_array((a.data, (border[a.row], a.col)), (rows, a.shape[1]))


class LocalMap(LinearMap):
    """The product with a rank's rows, which overlaps the exchange with `own @ x`."""

    def __init__(self, own: SELLMatrix, coupling: Coupling | None, collective: Collective) -> None:
        super().__init__(linear_map_of(own).backend, own.dtype, own.shape)
        self._own, self._coupling, self.collective = own, coupling, collective

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        """Returns a diagonal of the block in this rank's own columns."""
        return linear_map_of(self._own).diagonal(k)

    def prepare(self, workspace: Workspace) -> Launch:
        own_part = linear_map_of(self._own).prepare(workspace)
        if self._coupling is None:
            return own_part
        halo, outgoing, incoming, border = self._coupling
        pick, ghost_part = (linear_map_of(m).prepare(workspace) for m in (outgoing, incoming))
        # All the vectors of a block travel in one exchange.
        shapes = (halo.targets.total, workspace.count), (halo.sources.total, workspace.count)
        relay = Relay(self.backend, halo.exchange, shapes, workspace.dtype)
        to_send, ghosts = (
            workspace.vectors_at(workspace.keep(mirror.device))
            for mirror in (relay.sent, relay.received)
        )
        sums = workspace.vectors(len(border))
        add_to_border = prepare_identity(
            workspace, len(border), targets=self.backend.address(border)
        )

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            pick(x, None, to_send, ONE, ZERO)
            relay.during(lambda: own_part(x, y, out, alpha, beta))
            ghost_part(ghosts, None, sums, ONE, ZERO)
            add_to_border(sums, out, out, alpha, ONE)

        return launch


class LocalOperator(Algebra):
    """A rank's rows as an operator. `coupling` is None if the rank has no neighbours."""

    def __init__(self, own: SELLMatrix, coupling: Coupling | None, collective: Collective) -> None:
        super().__init__(LocalMap(own, coupling, collective), converter_of(own))
        self.own, self.coupling, self._collective = own, coupling, collective

    def _flipped(self, conjugate: bool) -> Algebra:
        own, coupling = flip(self.own, conjugate), self.coupling
        if coupling:
            sides = coupling.whole_incoming(self.shape[0]), coupling.outgoing.tocsr().tocoo()
            outgoing, incoming = (a.T.conj() if conjugate else a.T for a in sides)
            coupling = Coupling.of(own, coupling.halo.reversed(), outgoing, incoming)
        return LocalOperator(own, coupling, self._collective.flipped(conjugate))

    def ghost_row_sums(self) -> Array:
        """Sums the magnitudes of the entries that `own` lacks. The neighbours must call it too."""
        if self.coupling is None:
            return 0
        halo, outgoing, *_ = self.coupling
        received = np.empty(halo.sources.total)
        with halo.exchange(abs(outgoing.tocsr()) @ np.ones(self.shape[1]), received):
            pass
        return abs(self.coupling.whole_incoming(self.shape[0])).tocsr() @ received

    @property
    def nbytes(self) -> int:
        parts = (self.own, *(self.coupling[1:] if self.coupling else ()))
        return sum(part.nbytes for part in parts) + linear_map_of(self).scratch_nbytes
