"""Turns the triplets that the ranks give into each rank's blocks, and gives those new values.

The first `set_values` sends the triplets' numbers the way that their values went. That gives a map
for each block, so every later call is a kernel for each, after the values that belong to other
ranks have been exchanged.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import Backend, open_named
from .._base.arrays import as_operand, is_distributed, is_sparse
from .._base.types import Array, DType
from .._csr.given_order import GivenOrder
from .._csr.new_values import widened
from .._csr.values import check_overflow, may_overflow
from .._matrix import (
    SELLMatrix,
    converted,
    csr_of,
    given_options,
    refill,
    stored_of,
    with_given_order,
)
from .._operators.algebra import Explicit
from .._sell.options import parse_options
from .._sell.value_order import check_order
from ._device_buffers import ask_library
from ._given import GivenPattern
from ._halo import Halo
from ._layout import Layout
from ._local import Coupling, Side
from ._routing import Delivery, Route
from ._split import Split


class _Maps(NamedTuple):
    """From the values that this rank gives to the entries of its blocks."""

    route: Route | None
    orders: list[tuple[GivenOrder, GivenOrder]]  # for each block, and for its transpose


class Blocks:
    """A rank's entries: `own` has those in its own columns, and a coupling has any others."""

    def __init__(
        self,
        given: Any,
        a: Any,
        columns: Layout,
        delivery: Delivery | None,
        dtype: Any,
        options: dict[str, Any],
    ) -> None:
        """`a` is the user's matrix `given` as a COO array. With no `delivery` it has local rows."""
        ranks = columns.ranks
        self._columns, self._delivery = columns, delivery
        self._maps: _Maps | None = None
        with ranks.all_or_none():
            options = ranks.placed(parse_options(options)).given()
            self._pattern = GivenPattern(given, a)
            ask_library()  # which refuses a bad setting
        a = delivery.send(a)[0] if delivery else a
        with ranks.all_or_none() as must_match:
            split = Split.of(a, columns.part)
            del a
            self.own = own = with_given_order(SELLMatrix(split.own, dtype=dtype, **options), None)
            must_match["the dtype"], must_match["the back end"] = own.dtype, own.backend
            self._backend = stored_of(own).backend
            self._host = open_named("cpu", None, options.get("threads"))
        halo, wanted = Halo.plan(ranks.comm, split.ghosts, columns.starts)
        self.couplings: list[Coupling] = []
        with ranks.all_or_none():
            if halo.sources.total or halo.targets.total:
                options = given_options(own).given() | {"backend": own.backend, "dtype": dtype}
                incoming = Side.of(own, split.border, converted(split.incoming, **options))
                self.couplings = [
                    Coupling(halo, Side.of(own, wanted - columns.part.start), incoming)
                ]

    @property
    def nbytes_of_maps(self) -> int:
        return sum(order.nbytes for order, _ in self._maps.orders) if self._maps else 0

    def set_values(
        self, blocks: Sequence[SELLMatrix], transposed: bool, values: Any, order: str | None
    ) -> None:
        """`blocks` are `own` and the coupling's matrix, in the orientation that `values` is for."""
        ranks, backend = self._columns.ranks, self._backend
        with backend.activate():
            with ranks.all_or_none():
                if ranks.size > 1 and backend.capturing():
                    raise RuntimeError("set_values sends messages, so it cannot be captured")
                where, values = self._of_triplets(values, order, transposed)
            self._maps = route, orders = self._maps or self._find_maps()
            if route:
                values = self._carry(route, where, values)
            pairs = [(block, both[transposed]) for block, both in zip(blocks, orders, strict=True)]
            # No rank writes before all know that none will refuse.
            with ranks.all_or_none():
                values = backend.asarray(values)
                if may_overflow(backend, values, stored := self._stored_type):
                    for block, source in pairs:
                        terms = source.locate(backend, csr_of(block), add=False)[0]
                        check_overflow(backend, terms.sum(backend, values), f"the stored {stored}")
            with ranks.all_or_none():
                for block, source in pairs:
                    refill(block, source, values, add=False)

    @property
    def _stored_type(self) -> DType:
        return stored_of(self.own).layout.values.dtype

    def _of_triplets(
        self, values: Any, order: str | None, transposed: bool
    ) -> tuple[Backend, Array]:
        """Checks the input. Returns each given triplet's value, and the back end that has them."""
        dtype, host, reorder = self.own.dtype, self._host, None
        if self._delivery and self._delivery.root not in (None, self._columns.ranks.rank):
            values = np.empty(0, dtype)
        elif is_distributed(values):
            raise TypeError("values must be a flat array or a sparse matrix, as the rank gave")
        elif is_sparse(values) or isinstance(values, Explicit):
            check_order(order)
            values = self._pattern.values_of(host, values, dtype, transposed)
        else:
            values = as_operand("values", values)
            reorder = self._pattern.reordering(host, order, values.shape, transposed)
        # Values on the host stay there until they are dealt out: all may not fit on one GPU.
        where = self._backend if isinstance(values, self._backend.xp.ndarray) else host
        values = widened(where, values, dtype, self._stored_type)
        return where, reorder(where, values) if reorder else values

    def _carry(self, route: Route, where: Backend, values: Array) -> Array:
        """Returns the values of the triplets in this rank's rows."""
        ranks, backend = self._columns.ranks, self._backend
        with ranks.all_or_none():
            # The ranks' values may differ in precision, and their messages must not.
            double = np.result_type(values.dtype, np.float64)
            sent = where.to_host(route.leaving(where, values)).astype(double, copy=False)
            received = np.empty(route.halo.sources.total, double)
            staying = backend.asarray(route.staying(where, values))
            values = backend.xp.empty(len(staying) + len(received), double)
        with route.halo.exchange(sent, received):
            backend.assign(values[: len(staying)], staying)
        backend.assign(values[len(staying) :], backend.asarray(received))
        return values

    def _find_maps(self) -> _Maps:
        backend, ranks, route, orders = self._backend, self._columns.ranks, None, []
        with ranks.all_or_none():
            a = self._pattern.triplets()
        if self._delivery:
            a, route = self._delivery.send(a)
        with ranks.all_or_none():
            split = Split.of(type(a)((np.arange(a.nnz), a.coords), a.shape), self._columns.part)
            blocks = [self.own, *(coupling.incoming.matrix for coupling in self.couplings)]
            for block, part in zip(blocks, (split.own, split.incoming), strict=False):
                # The triplets of the other block get a negative row, which drops them.
                rows, columns = np.full((2, a.nnz), -1, np.int32)
                rows[part.data], columns[part.data] = part.coords
                rows, columns = backend.asarray(rows), backend.asarray(columns)
                order = GivenOrder.of_triplets(backend, rows, columns, csr_of(block))
                orders.append((order, order.flipped()))
        return _Maps(route, orders)
