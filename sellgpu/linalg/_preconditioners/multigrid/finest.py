"""Reads and checks the matrix that a multigrid hierarchy starts from."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.pattern import are_same
from ...._csr.permutation import Order, permute
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, stored_of
from ...._operators.algebra import Algebra
from ..._share import Share
from ..properties import Properties, find_properties, properties_of
from .components import has_whole_nodes
from .numbering import Numbering
from .rows import Rows


class Finest(NamedTuple):
    """A rank's rows of the finest matrix, and the properties of the whole."""

    csr: Csr  # in double precision
    properties: Properties
    columns: Numbering
    stored: Algebra | None = None
    order: Order | None = None  # that of `csr`, if it is not the user's
    magnitudes: Array = None  # the summed sizes of each row's terms, if some have cancelled

    @classmethod
    def of(cls, A: SELLMatrix, keeps_order: bool | Order) -> Finest:
        """Decodes and checks A. With `keeps_order`, it stays in the order in which it is stored.

        An `Order` is that of earlier levels, and holds however A is stored. A lazy sum is converted
        anew for new values, which may gain or lose it patches.
        """
        stored = stored_of(A)
        backend, order = stored.backend, stored.order if keeps_order else None
        if isinstance(keeps_order, Order) and not _is_same_order(backend, order, keeps_order):
            order = keeps_order
            csr = permute(backend, stored.layout.to_csr(backend), order.places)
        else:
            csr = (replace(stored.layout, order=None) if order else stored.layout).to_csr(backend)
        csr = in_double(backend, csr)
        (properties := properties_of(A, lambda: csr, order)).check_finite()
        return cls(csr, properties, Rows.whole(backend, csr).columns, A, order)

    @classmethod
    def of_share(cls, share: Share, block_size: int, keeps_order: bool | Order) -> Finest:
        """As `of`, for any number of ranks."""
        if share.ranks.size == 1:
            return cls.of(share.own, keeps_order)
        if not has_whole_nodes(share, block_size):
            raise ValueError(
                f"block_size is {block_size}, but a rank has only some of a node's unknowns; "
                "give each rank the rows of whole nodes"
            )
        rows = Rows.read(share.operator, share.ranks, block_size)
        (properties := _properties_of_all(share, rows)).check_finite()
        assert share.snapshot is not None
        return cls(rows.csr, properties, rows.columns, share.snapshot())


def _is_same_order(backend: Backend, new: Order | None, old: Order) -> bool:
    return new is old or (new is not None and are_same(backend, new.rows, old.rows))


def _properties_of_all(share: Share, rows: Rows) -> Properties:
    # With the ghosts' rows, each entry's mirror image is at hand.
    mine = find_properties(
        share.own, rows.with_ghost_rows(rows.columns, keep_new_columns=False).csr
    )
    firsts: dict[str, Any] = {}
    for name in ("first_not_finite", "first_empty", "first_zero_diagonal"):
        row = getattr(mine, name)
        named = [] if row is None or row >= rows.columns.own else [int(share.rows[row])]
        firsts[name] = min(itertools.chain(*share.ranks.gather(named)), default=None)
    return Properties.common_to(share.ranks.gather(mine))._replace(**firsts)
