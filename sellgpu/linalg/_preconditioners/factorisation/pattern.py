"""Chooses the entries of the factors, and the order of their rows."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, Unsorted
from ...._csr.pattern import diagonal, entry_rows
from ...._csr.permutation import Order, permute, sort_rows
from ...._csr.products import TooManyEntries, multiply_unsorted
from ...._csr.sums import add
from ...._csr.triplets import assemble
from .input_matrix import InputMatrix
from .stages import Schedule

# From so many rows on, the levels of the triangular solves are merged into a few colours.
COLOURED_FROM, COLOURED_WITH_FILL_FROM = 1 << 12, 1 << 16
FEWEST_COLOURS, MOST_COLOURS = 16, 64
MOST_LEVELS = 8192  # of a large matrix; a longer chain of rows is cut
LONG_ROW = 10  # times the root of the number of rows, as in Amestoy, Davis and Duff's AMD
# A level of fill multiplies the entries of a mesh by 2 to 4, and those of a graph with hubs by
# far more. The work grows with the square of that.
MOST_GROWTH, FEW_ENTRIES = 20, 1 << 21


class FactorPattern(NamedTuple):
    """The sparsity pattern of incomplete factors, and the order of their rows and columns.

    Row i of the factors is row `rows.rows[i]` of A, and likewise for the columns.
    """

    rows: Order
    columns: Order
    starts: Array  # of the stages
    lower: Csr  # strictly, and with no values
    upper: Csr  # its transpose
    follows_values: bool  # whether the order depends on them

    @classmethod
    def of(
        cls, A: InputMatrix, matching: Order | None, fill: int, most_entries: float
    ) -> FactorPattern:
        """Returns that of B + B.T with its fill, where B has A's rows in the order `matching`."""
        backend, graph, n, has_pivots = A.backend, A.csr, A.csr.shape[0], A.properties.has_pivots
        if matching or not A.properties.has_symmetric_pattern:
            graph = _mirrored(backend, graph, matching)
        pivots = None if has_pivots or matching else diagonal(backend, A.csr)
        # Long rows and those with a weak diagonal are eliminated last.
        traits = (graph.indptr, int(LONG_ROW * math.sqrt(n)), pivots, A.row_maxima)

        def position_rows(shuffles: bool) -> Array:
            positions = backend.xp.empty(n, np.int64)
            backend.run("position_rows", (A.csr.data.dtype,), n, *traits, shuffles, positions)
            return positions

        positions = position_rows(shuffles=False)
        for _ in range(fill):
            filled = _filled(backend, graph, positions, most_entries)
            if len(filled.indices) == len(graph.indices):
                break
            graph = filled
        colours = 0
        if n >= (COLOURED_WITH_FILL_FROM if fill else COLOURED_FROM):
            colours = min(max(2 * len(graph.indices) // n, FEWEST_COLOURS), MOST_COLOURS)
        stages = Schedule.of(backend, graph, positions, colours, MOST_LEVELS if colours else None)
        stages = stages or Schedule.of(backend, graph, position_rows(shuffles=True), colours)
        assert stages is not None
        rows = columns = stages.order
        if matching:
            rows = Order.of(backend, primitives.gather(backend, matching.rows, columns.rows))
        halves = (_triangle(backend, graph, columns.places, above) for above in (False, True))
        # `permute` wants values to move, and any will do.
        lower, upper = (
            permute(backend, h._replace(data=h.indices), columns.places) for h in halves
        )
        lower, upper = lower._replace(data=None), upper._replace(data=None)
        return cls(rows, columns, stages.starts, lower, upper, not has_pivots)


def _mirrored(backend: Backend, csr: Csr, matching: Order | None) -> Csr:
    rows, count = entry_rows(backend, csr), len(csr.indices)
    rows = primitives.gather(backend, matching.places, rows) if matching else rows
    both = backend.xp.empty(3 * count, np.int32)
    for part, indices in enumerate((rows, csr.indices, rows)):
        backend.assign(both[part * count :][:count], indices)
    zeros = backend.xp.zeros(2 * count, np.float32)
    return assemble(backend, csr.shape, both[: 2 * count], both[count:], zeros)


def _triangle(backend: Backend, graph: Csr, positions: Array, above: bool) -> Csr:
    rows = graph.shape[0]
    indptr = backend.xp.zeros(rows + 1, np.int64)
    take = backend.bind_arrays(
        "take_triangle", (positions.dtype,), rows, graph, positions, above, indptr
    )
    take(None)
    backend.accumulate(indptr)
    indices = backend.xp.empty(primitives.last(backend, indptr), np.int32)
    if len(indices):
        take(indices)
    return Csr(graph.shape, indptr, indices, None)


def _filled(backend: Backend, graph: Csr, positions: Array, most_entries: float) -> Csr:
    """Adds the entries that the product of the two triangles has."""

    def with_zeros(pattern: Csr) -> Csr:
        return pattern._replace(data=backend.xp.zeros(len(pattern.indices), np.float64))

    lower, upper = (
        with_zeros(_triangle(backend, graph, positions, above)) for above in (False, True)
    )
    most = min(most_entries, max(MOST_GROWTH * len(graph.indices), FEW_ENTRIES))
    try:
        product = sort_rows(backend, multiply_unsorted(backend, lower, Unsorted.of(upper), most))
    except TooManyEntries:
        raise TooManyEntries(
            f"a level of fill would take the factors from {len(graph.indices):,} entries to over "
            f"{most:,}; use less fill"
        ) from None
    return add(backend, with_zeros(graph), 1, product)
