"""Classical coarsening, for scalar problems: some nodes are kept, and the rest interpolated.

The nodes are chosen by PMIS (De Sterck, Yang and Heys, *SIAM J. Matrix Anal. Appl.* 27, 2006). The
interpolation is extended+i, in the form that looks no further than each neighbour's own row (Li,
Sjogreen and Yang, *SIAM J. Sci. Comput.* 43, 2021).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.limits import LANES
from ...._backends.protocol import Grain
from ...._base.indexing import ceil_div
from ...._base.types import Array
from ...._csr import pattern
from ...._csr.arrays import Csr, on_rows
from ...._csr.products import LANES_PER_BLOCK
from ...._operators.interface import LinearMap
from ..smoother import Smoother, chebyshev_weights
from .level_matrix import LevelMatrix, diagonal_roots
from .numbering import Numbering
from .rounds import run_rounds
from .rows import Rows

# The least strength of a strong connection, as a share of the greatest in its row. The corners of a
# stretched bilinear element have just over a quarter, and must be weak.
STRONG = 0.3
MOST_PARENTS = 4  # the coarse nodes that a node is interpolated from, as in interpolation.cuh
LEAST_WEIGHT = 0.15  # of a parent, as a share of the greatest
SCALED_SHARE = 0.02  # Treat A as rescaled if over this share of its rows have a negative sum.
RELAXATION = chebyshev_weights(0.05, 1, 12)
NODES = Grain(2048, 128)
CANDIDATE_LANES = 4  # for the 64 slots of a table in interpolation.cuh


class Strength(NamedTuple):
    """The strong connections of a matrix whose smooth errors are nearly constant.

    `find_strong` in multigrid/classical.cuh explains the arrays. The last two cover the ghosts too.
    """

    a: Csr  # S A S, where S has the `scales` on its diagonal
    nodes: Numbering
    diagonal: Array
    scales: Array | None  # None stands for ones.
    strong: Array
    counts: Array
    row_sums: Array  # divided by the diagonal
    standings: Array  # how many depend strongly on each node; after `split`, its priority and state


class Classical:
    """The steps of classical coarsening, which `set_up.coarsen` takes."""

    NAME = "classical coarsening"
    RICHNESS = (MOST_PARENTS, 2, 1)
    block_size = 1  # of the coarse levels

    def __init__(self, backend: Backend, has_phases: bool = False, is_scaled: bool = False) -> None:
        """By default, smooth errors are nearly constant."""
        self.backend, self._has_phases, self._is_scaled = backend, has_phases, is_scaled

    @classmethod
    def voted(cls, finest: LevelMatrix, is_hermitian: bool) -> Classical:
        """Decides from the rows of the finest matrix what its smooth errors look like."""
        backend = finest.backend
        a, votes = finest.csr, backend.xp.zeros(2, np.int64)
        voting = finest.diagonal, finest.row_sums, votes
        on_rows(backend, "vote_on_smoothness", (a.data.dtype,), a, *voting, waves=2)
        for_phases, for_scaling = np.sum(finest.columns.ranks.gather(backend.to_host(votes)), 0)
        if for_phases > 0:
            return cls(backend, has_phases=True)
        is_scaled = int(for_scaling) > SCALED_SHARE * finest.columns.total
        return cls(backend, is_scaled=is_hermitian and is_scaled)

    def strength(self, A: LevelMatrix, product: Callable[[], LinearMap]) -> Strength:
        backend, xp, a, diagonal, scales = self.backend, self.backend.xp, A.csr, A.diagonal, None
        if self._is_scaled:
            scales = self._smooth_vector(A, product())
            a = self._scaled(a, scales, A.columns.extended(scales))
            diagonal = pattern.diagonal(backend, a)
        nodes, known = A.columns, A.columns.known
        lists = xp.empty(len(a.indices), np.int32), xp.empty(nodes.own, np.uint32)
        row_sums, dependents = xp.empty(known, np.float64), xp.zeros(known, np.uint32)
        on_rows(
            backend, "find_strong", (a.data.dtype,), a,
            diagonal, self._has_phases, STRONG, *lists, row_sums, dependents,
        )  # fmt: skip
        nodes.update(row_sums)
        nodes.collect(dependents, np.add)
        return Strength(a, nodes, diagonal, scales, *lists, row_sums, dependents)

    def split(self, strength: Strength) -> Strength:
        """PMIS: a node is coarse unless it depends strongly on a coarse one of higher priority."""
        backend, (a, nodes, _, _, strong, counts, _, standings) = self.backend, strength
        backend.run("prioritise_nodes", (), nodes.own, nodes.first, counts, standings)
        nodes.update(standings)

        def launch(round_: int = 0, unfinished: Array = None, descends: bool = True) -> None:
            arguments = a, strong, counts, standings, descends, round_, unfinished
            backend.run("choose_coarse", (), nodes.own, *arguments, grain=NODES)

        def with_exchange(round_: int, unfinished: Array) -> None:
            launch(round_, unfinished)
            nodes.update(standings)

        if not backend.limits.is_cpu:  # A GPU's threads would all descend the same chains at once.
            launch(descends=False)
        launch() if nodes.is_whole else run_rounds(nodes, with_exchange)
        return strength

    def interpolate(
        self,
        A: LevelMatrix,
        product: Callable[[], LinearMap],
        splitting: Strength,
        most_parents: int,
    ) -> Rows:
        backend, xp = self.backend, self.backend.xp
        a, nodes, diagonal, scales, strong, counts, row_sums, standings = splitting
        rows, types = a.shape[0], (a.data.dtype,)
        graph = rows, a, diagonal, strong, counts, standings
        words = MOST_PARENTS * (1 + a.data.itemsize // 4)  # of `Parents` in interpolation.cuh
        direct, parents = (xp.empty((count, words), np.int32) for count in (nodes.known, rows))
        backend.run("find_parents", types, *graph, direct, grain=NODES)
        nodes = nodes.update_indices(direct, MOST_PARENTS)  # which may be two connections away

        items = rows if backend.limits.is_cpu else ceil_div(rows * CANDIDATE_LANES, LANES) * LANES
        tally = primitives.Tally(backend, 2, rows)
        backend.run(
            "interpolate", types, items, *graph, self._has_phases, row_sums, direct,
            most_parents, LEAST_WEIGHT, parents, tally.cells, grain=Grain(1024, LANES_PER_BLOCK),
        )  # fmt: skip
        del direct
        chosen, entries = tally.totals()
        coarse, numbers = nodes.coarser(tally.cells[: rows + 1], chosen)
        arrays = (
            xp.empty(rows + 1, np.int64),
            xp.empty(entries, np.int32),
            xp.empty(entries, *types),
        )
        P = Csr((rows, coarse.known), *arrays)
        backend.run("list_parents", types, rows + 1, parents, tally.cells, numbers, P)
        result = Rows(P if scales is None else self._scaled(P, scales, None), coarse, most_parents)
        return result if coarse.is_whole else result.sorted()

    def _smooth_vector(self, A: LevelMatrix, product: LinearMap) -> Array:
        """Returns a positive vector after relaxation on A x = 0, which replaces the constant.

        The idea is adaptive multigrid's (Brezina et al., *SIAM J. Sci. Comput.* 27, 2006).
        """
        backend, rows, dtype = self.backend, product.shape[0], A.diagonal.dtype
        start = diagonal_roots(backend, A.diagonal)[1]
        x = Smoother(A.inverse_diagonal, RELAXATION).relaxed(product, backend.copy(start, dtype))
        backend.run("take_scales", (dtype,), rows, x, start, scales := backend.xp.empty(rows, "f8"))
        return scales

    def _scaled(self, a: Csr, row_scales: Array, column_scales: Array) -> Csr:
        data = self.backend.xp.empty(len(a.data), a.data.dtype)
        on_rows(self.backend, "scale_both_sides", (data.dtype,), a, row_scales, column_scales, data)
        return a._replace(data=data)
