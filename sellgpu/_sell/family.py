"""A matrix with its transposes, which are built on first use and take new values together.

Ctrl-C may strike between any two lines. So each change is built aside and then made by one
assignment, and every state in between stands for the same matrix.
"""

from __future__ import annotations

import operator
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.scopes import Graphs
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.given_order import GivenOrder
from .._csr.pattern import are_twins, have_same_pattern
from .._csr.permutation import Order
from .._csr.sampled import Coordinates
from .._csr.transposes import conjugate, transpose
from .._csr.triplets import Terms
from .._csr.values import check_overflow, may_overflow
from .._operators.changes import mark_changed
from .._operators.orientations import Orientation, Orientations
from .layout import PlacedTerms
from .options import Options
from .patch_layout import PatchLayout
from .slots import Slots, number_slots
from .stored import Stored
from .value_order import ValueOrders


class Source(Protocol):
    """Says how a flat array of values makes up a matrix."""

    def locate(self, backend: Backend, within: Csr, add: bool) -> tuple[Terms, Array | None]:
        """Returns its entries' terms, and their positions in `within` unless they fill it."""


class Reader(Protocol):
    """Reads a matrix's storage, and must not see new values."""

    def detach(self) -> None:
        """Takes a copy. The back end is active."""


# A key is the orientation that the values are given for, and the one that they are stored in.
Maps = dict[tuple[Orientation, Orientation], PlacedTerms]


class Family(Orientations[Stored]):
    """The orientations of one matrix built so far. It refers to no `SELLMatrix`: no cycle forms."""

    def __init__(self, first: Stored, options: Options, given: GivenOrder | None = None) -> None:
        super().__init__(first)
        self.backend, self.dtype, self.options = first.backend, first.dtype, options
        orders = ValueOrders(first.backend, first.layout.nnz, given)
        self._orders = (orders, orders.flipped())
        self._maps: weakref.WeakKeyDictionary[Source, Maps] = weakref.WeakKeyDictionary()
        self._patterns: dict[Hashable, Any] = {}  # for values that are not its own
        self._writers = Graphs()  # that give it new values each time they run
        self._readers: weakref.WeakSet[Reader] = weakref.WeakSet()
        self._may_share = True  # until the values first change

    def _add(self, orientation: Orientation) -> Stored:
        with self.backend.activate():
            self._check_not_capturing("the first use of a transpose")
            self.backend.synchronize()  # A deleted graph may still be running.
            self._writers.refuse(
                "a CUDA graph gives this matrix new values, and would not give them to a "
                "transpose that is built now; use the transpose before the capture, or "
                "delete the graph first"
            )
            return self._build(orientation)

    @property
    def nbytes(self) -> int:
        with self._guard.lock:
            members = self._members.values()
            arrays = [tiled.nbytes for tiled in {member.tiled for member in members}]
            maps = [terms.nbytes for maps in self._maps.values() for terms in maps.values()]
            patterns = [pattern.nbytes for pattern in self._patterns.values()]
            scratch = [member.scratch_nbytes for member in members]
            given = self._orders[0].given
            return sum([*arrays, *scratch, *maps, *patterns, given.nbytes if given else 0])

    def orders(self, orientation: Orientation) -> ValueOrders:
        return self._orders[orientation.transposed]

    def slots(self, given_for: Orientation, adjoint: bool) -> Slots:
        """Takes values in the order of one orientation, for that or its adjoint."""
        flip = Orientation(adjoint, adjoint and self.dtype.kind == "c")
        stored_in = flip.relative_to(given_for)
        return self._pattern((given_for, adjoint), lambda: Slots(self[stored_in], adjoint))

    def coordinates(self, orientation: Orientation) -> Coordinates:
        return self._pattern(
            orientation.transposed,
            lambda: Coordinates.of(self.backend, self[orientation].layout.to_csr(self.backend)),
        )

    def _pattern(self, key: Hashable, build: Callable[[], Any]) -> Any:
        with self._guard.lock:
            if key not in self._patterns:
                self._check_not_capturing("the first call with values, or its first backward pass,")
                pattern = build()
                self.backend.synchronize()  # from here on any stream may use it
                self._patterns[key] = pattern
            return self._patterns[key]

    def _check_not_capturing(self, what: str) -> None:
        if self.backend.capturing():
            raise RuntimeError(f"{what} waits for the device, so it must come before the capture")

    def add_reader(self, reader: Reader) -> None:
        """Has `reader` detached before the values next change. The back end must be active."""
        with self._guard.lock:
            if self._writers.may_run():  # which nothing would announce
                reader.detach()
            else:
                self._readers.add(reader)

    def refill(self, source: Source, given_for: Orientation, values: Array, add: bool) -> None:
        """Gives every orientation new values. An error changes none of them.

        `values` must be plain, and no narrower than the stored ones.
        """
        backend = self.backend
        with self._guard.lock:
            self._check_range(source, given_for, values, add)
            for reader in list(self._readers):
                reader.detach()
                self._readers.discard(reader)
            maps = self._maps.get(source, {})
            for stored_in, member in self._members.items():
                known = maps.get((given_for, stored_in))
                # A source that covers only a part of the matrix is refused anew unless it adds.
                if known is None or (not add and known.entries != member.layout.nnz):
                    maps[given_for, stored_in] = self._map(source, given_for, stored_in, add)
                    self._maps[source] = maps
            kernels = []
            for stored_in, member in self._members.items():
                conjugated = stored_in.relative_to(given_for).conjugated
                terms, target = maps[given_for, stored_in], member.layout.values
                kernels.append(terms.bind_sum(backend, values, target, conjugated, add))
                backend.hold((terms, target))
                member.expire_copies()
                mark_changed(member)
            if backend.capturing():
                self._writers.add(backend.scope())
            # This loop runs in C, so Ctrl-C cannot come between two orientations.
            deque(map(operator.call, kernels), maxlen=0)

    def _check_range(
        self, source: Source, given_for: Orientation, values: Array, add: bool
    ) -> None:
        """Refuses sums that overflow when they are rounded, as a conversion does."""
        backend, layout = self.backend, self._members[given_for].layout
        if may_overflow(backend, values, stored_type := layout.values.dtype):
            old = layout.to_csr(backend)
            terms, positions = source.locate(backend, old, add)
            sums = terms.sum(backend, values)
            if add:
                with np.errstate(all="ignore"):
                    sums += old.data[positions]
            check_overflow(backend, sums, f"the stored {stored_type}")

    def _build(self, orientation: Orientation) -> Stored:
        backend, first = self.backend, self._members[Orientation()]
        csr = original = first.layout.to_csr(backend)
        if orientation.transposed:
            csr = transpose(backend, csr)
        if orientation.conjugated:
            csr = conjugate(backend, csr)
        if self._may_share and are_twins(backend, original, csr, orientation.conjugated):
            return first.twin()
        patches: Order | bool = isinstance(first.layout, PatchLayout)
        if patches and first.order and have_same_pattern(backend, original, csr):
            patches = first.order
        del original
        return Stored.convert(backend, csr, self.dtype, self.options, self._may_share, patches)

    def _map(
        self, source: Source, given_for: Orientation, stored_in: Orientation, add: bool
    ) -> PlacedTerms:
        backend = self.backend
        self._check_not_capturing("the first change of values, or the first after a transpose,")
        if self._may_share:
            # A wrong pattern must be refused before anything moves.
            source.locate(backend, self._members[given_for].layout.to_csr(backend), add)
            self._stop_sharing()
        layout = self._members[stored_in].layout
        slots = number_slots(backend, layout, stored_in.relative_to(given_for).transposed)
        terms, positions = source.locate(backend, slots, add)
        numbers = slots.data
        if positions is not None:
            numbers = primitives.gather(backend, numbers, positions)
        del slots, positions
        placed = layout.place_terms(backend, terms, numbers)
        backend.synchronize()  # from here on any stream may use it
        return placed

    def _stop_sharing(self) -> None:
        """Gives every entry of every orientation a slot of its own."""
        for member in reversed(self._members.values()):  # Twins go before the one they borrow from.
            member.unshare()
            member.expire_launches()
        self._may_share = False
