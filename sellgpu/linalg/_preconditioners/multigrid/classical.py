"""Classical coarsening, for scalar problems: some nodes are kept, and the rest interpolated.

The nodes are chosen by PMIS (De Sterck, Yang and Heys, *SIAM J. Matrix Anal. Appl.* 27, 2006). The
interpolation is extended+i, in the form that looks no further than each neighbour's own row (Li,
Sjogreen and Yang, *SIAM J. Sci. Comput.* 43, 2021).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr import pattern
from ...._csr.arrays import Csr
from ...._operators.interface import LinearMap
from ...._operators.workspace import Workspace
from ..smoother import Smoother, chebyshev_weights
from .level_matrix import LevelMatrix, diagonal_roots
from .numbering import Numbering
from .rounds import run_rounds
from .rows import Rows

# The least strength of a strong connection, as a share of the greatest in its row. The corners of a
# stretched bilinear element have just over a quarter, and must be weak.
STRONG = 0.3
MOST_PARENTS = 4  # the coarse nodes that a node is interpolated from, as in classical.cuh
LEAST_WEIGHT = 0.15  # of a parent, as a share of the greatest
SCALED_SHARE = 0.02  # Treat A as rescaled if over this share of its rows have a negative sum.
RELAXATION = chebyshev_weights(0.05, 1, 12)
ROUNDS = ROW_WALKS._replace(waves=1)  # most threads soon leave their row


class Strength(NamedTuple):
    """The strong connections of a matrix whose smooth errors are nearly constant.

    The last three arrays cover the ghosts too.
    """

    a: Csr  # S A S, where S has the `scales` on its diagonal
    nodes: Numbering
    diagonal: Array
    scales: Array | None  # None stands for ones.
    is_strong: Array  # a flag for each entry
    row_sums: Array  # divided by the diagonal
    dependents: Array  # for each node, how many depend strongly on it
    states: Array  # which mark the isolated nodes


class Splitting(NamedTuple):
    """The division of the nodes into coarse and fine ones, which is in `strength.states`."""

    strength: Strength
    coarse_numbers: Array  # for each own node, the coarse ones before it; and then their count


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
        backend.run(
            "vote_on_smoothness", (a.data.dtype,), a.shape[0],
            a.indptr, a.data, finest.diagonal, finest.row_sums, votes, grain=primitives.FOLDING,
        )  # fmt: skip
        for_phases, for_scaling = np.sum(finest.columns.ranks.gather(backend.to_host(votes)), 0)
        if for_phases > 0:
            return cls(backend, has_phases=True)
        is_scaled = int(for_scaling) > SCALED_SHARE * finest.columns.total
        return cls(backend, is_scaled=is_hermitian and is_scaled)

    def strength(self, A: LevelMatrix, product: LinearMap) -> Strength:
        backend, xp, a, diagonal, scales = self.backend, self.backend.xp, A.csr, A.diagonal, None
        if self._is_scaled:
            scales = self._smooth_vector(A, product)
            a = self._scaled(a, scales, A.columns.extended(scales))
            diagonal = pattern.diagonal(backend, a)
        nodes, is_strong = A.columns, xp.empty(len(a.indices), np.uint8)
        row_sums, dependents = xp.empty(nodes.known, np.float64), xp.zeros(nodes.known, np.uint32)
        per_node = row_sums, dependents, xp.empty(nodes.known, np.int32)
        backend.run(
            "find_strong", (a.data.dtype,), nodes.own,
            a, diagonal, self._has_phases, STRONG, is_strong, *per_node, grain=ROW_WALKS,
        )  # fmt: skip
        nodes.update(row_sums)
        nodes.collect(dependents, np.add)
        return Strength(a, nodes, diagonal, scales, is_strong, *per_node)

    def split(self, strength: Strength) -> Splitting:
        """PMIS: in each round, a node becomes coarse if no undecided neighbour has priority."""
        backend, states, priorities = self.backend, strength.states, strength.dependents
        nodes, rows = strength.nodes, strength.nodes.own
        graph, numbers = (rows, strength.a, strength.is_strong), backend.xp.zeros(rows + 1, "i8")
        backend.run("prioritise_nodes", (), rows, nodes.first, priorities, states)
        nodes.update(states)
        if not nodes.is_whole:
            # A tie goes to the higher number. A ghost's is always higher here, so those that are
            # globally lower give up 1, and both ranks see the same winner.
            of_ghosts = nodes.fetch(priorities) - (nodes.ghosts < nodes.first)
            backend.assign(priorities[rows:], backend.asarray(of_ghosts))

        def launch(round_: int, unfinished: Array) -> None:
            results = (states, numbers[1:], unfinished)
            backend.run("compare_priorities", (), *graph, priorities, round_, states, grain=ROUNDS)
            nodes.collect(states, np.maximum)  # A node may have lost on another rank.
            nodes.update(states)
            backend.run("settle_round", (), *graph, round_, *results, grain=ROUNDS)
            nodes.update(states)

        run_rounds(nodes, launch)
        backend.accumulate(numbers)
        return Splitting(strength._replace(dependents=None), numbers)

    def interpolate(
        self, A: LevelMatrix, product: LinearMap, splitting: Splitting, most_parents: int
    ) -> Rows:
        backend, xp = self.backend, self.backend.xp
        a, nodes, diagonal, scales, is_strong, row_sums, _, states = splitting.strength
        rows, dtype = a.shape[0], a.data.dtype
        matrix, indptr = ((dtype,), rows, a, diagonal), xp.zeros(rows + 1, np.int64)
        words = MOST_PARENTS * (1 + dtype.itemsize // 4)  # of `Parents` in classical.cuh
        direct, parents = (xp.empty((count, words), np.int32) for count in (nodes.known, rows))
        backend.run("find_parents", *matrix, is_strong, states, direct, grain=ROW_WALKS)
        nodes = nodes.update_indices(direct, MOST_PARENTS)  # which may be two connections away
        backend.run(
            "interpolate", *matrix, self._has_phases, is_strong, row_sums, states, direct,
            most_parents, LEAST_WEIGHT, parents, indptr[1:], grain=ROW_WALKS,
        )  # fmt: skip
        del direct
        backend.accumulate(indptr)
        entries = primitives.last(backend, indptr)
        coarse, numbers = nodes.coarser(splitting.coarse_numbers)
        P = Csr((rows, coarse.known), indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        backend.run("list_parents", (dtype,), rows, parents, numbers, P)
        result = Rows(P if scales is None else self._scaled(P, scales, None), coarse)
        return result if coarse.is_whole else result.sorted()

    def _smooth_vector(self, A: LevelMatrix, product: LinearMap) -> Array:
        """Returns a positive vector after relaxation on A x = 0, which replaces the constant.

        The idea is adaptive multigrid's (Brezina et al., *SIAM J. Sci. Comput.* 27, 2006).
        """
        backend, rows, dtype = self.backend, product.shape[0], A.diagonal.dtype
        start, workspace = diagonal_roots(backend, A.diagonal)[1], Workspace(backend, dtype)
        x, zeros = backend.copy(start, dtype), backend.xp.zeros(rows, dtype)
        smoother = Smoother(A.inverse_diagonal, RELAXATION)
        relax = smoother.prepare(workspace, product.prepare(workspace), workspace.vectors(rows))
        relax(backend.address(zeros), backend.address(x), False)
        backend.run("take_scales", (dtype,), rows, x, start, scales := backend.xp.empty(rows, "f8"))
        return scales

    def _scaled(self, a: Csr, row_scales: Array, column_scales: Array) -> Csr:
        data = self.backend.xp.empty(len(a.data), a.data.dtype)
        arrays = (a, row_scales, column_scales, data)
        self.backend.run("scale_both_sides", (data.dtype,), a.shape[0], *arrays, grain=ROW_WALKS)
        return a._replace(data=data)
