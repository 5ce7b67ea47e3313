"""Smoothed aggregation, for systems such as elasticity: each aggregate of nodes keeps the modes.

The method is that of Vanek, Mandel and Brezina (*Computing* 56, 1996). Aggregates grow around roots
that are over two edges apart (Bell, Dalton and Olson, *SIAM J. Sci. Comput.* 34, 2012).
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import Grain
from ...._base.types import Array
from ...._csr.arrays import Csr, on_rows
from ...._csr.blocks import outline
from ...._operators.interface import LinearMap
from ...._sell.plan import dense_length
from ..spectrum import ritz_values
from .level_matrix import LevelMatrix, diagonal_roots
from .numbering import Numbering
from .rounds import run_rounds
from .rows import Rows

STRONG = 0.1  # the least norm of a strong block, as a share of the greatest in its row
LANCZOS_STEPS = 6  # The damping needs no bound, only an estimate.
NODES = Grain(1024, 128)


class Graph(NamedTuple):
    """The graph of the nodes."""

    edges: Csr  # with the squared norm of the scaled matrix's block, or 0 if that is weak
    nodes: Numbering
    size: int  # the unknowns of a node
    priorities: Array  # of the known nodes, to be a root


class Aggregation:
    """The steps of smoothed aggregation, which `set_up.coarsen` takes, and the current modes."""

    NAME = "smoothed aggregation"
    RICHNESS = (1, 0)  # the Jacobi steps that smooth the interpolation

    def __init__(self, backend: Backend, modes: Array) -> None:
        """`modes` has the rank's rows, contiguous and in double precision, and is overwritten."""
        self.backend, self._modes = backend, modes
        self.block_size = modes.shape[1]  # of the coarse levels

    def strength(self, A: LevelMatrix, product: Callable[[], LinearMap]) -> Graph:
        backend, a, size, nodes = self.backend, A.csr, A.block_size, A.columns.nodes(A.block_size)
        edges = outline(backend, a, size, size)
        scales = A.columns.extended(diagonal_roots(backend, A.diagonal)[1])
        on_rows(backend, "weigh_blocks", (a.data.dtype,), edges, size, a.data, scales, edges.data)
        priorities = backend.xp.empty(nodes.known, np.int64)
        on_rows(backend, "drop_weak", (), edges, nodes.first, STRONG, priorities)
        return Graph(edges, nodes, size, priorities)

    def split(self, graph: Graph) -> Rows:
        """Returns the aggregates, in the form of their tentative interpolation."""
        return self.tentative(*self.aggregate(graph), graph.size)

    def interpolate(
        self, A: LevelMatrix, product: Callable[[], LinearMap], T: Rows, steps: int
    ) -> Rows:
        """Returns (I - omega D^-1 A)^steps T, where omega is 4/3 over the radius of D^-1 A."""
        if steps == 0:
            return T
        backend, a, size, inverse = self.backend, A.csr, A.block_size, A.inverse_diagonal
        narrowed = backend.asarray(inverse, (stored := product()).dtype)
        estimates = ritz_values(stored, narrowed, A.columns.ranks, A.columns.first)
        largest = min(max([0.1, *itertools.islice(estimates, LANCZOS_STEPS)]), 1)
        longest = dense_length(A.columns.total, A.rows.count_entries())
        indices = backend.xp.empty(len(a.indices), np.int32) if A.longest > longest else None
        data = backend.xp.empty(len(a.data), a.data.dtype)
        arguments = inverse, float(4 / 3 / largest), size, longest, indices, data
        on_rows(backend, "make_smoothing", (a.data.dtype,), a, *arguments)
        smoothing = Csr(a.shape, a.indptr, a.indices if indices is None else indices, data)
        sizes = size, size, self.block_size
        return Rows(smoothing, A.columns).matmul(T.with_ghost_rows(A.columns), sizes)

    def aggregate(self, graph: Graph) -> tuple[Array, Numbering]:
        """Returns each node's aggregate, and their numbering. A node in none gets their count."""
        backend, xp, (edges, nodes, _, priorities) = self.backend, self.backend.xp, graph

        def run(kernel: str, *arguments: Array) -> None:
            backend.run(kernel, (), edges.shape[0], edges, *arguments, grain=NODES)

        def launch(round_: int, unfinished: Array) -> None:
            on_rows(backend, "spread_priorities", (), edges, priorities, best_near)
            nodes.update(best_near)
            on_rows(backend, "choose_roots", (), edges, best_near, round_, priorities, unfinished)
            nodes.update(priorities)

        best_near = xp.zeros(nodes.known, np.int64)
        nodes.update(priorities)
        run_rounds(nodes, launch)
        roots, numbers = xp.empty((nodes.known, 1), np.int32), xp.zeros(nodes.own + 1, np.int64)
        run("join_roots", priorities, roots, numbers[1:])
        backend.accumulate(numbers)
        count = primitives.last(backend, numbers)
        coarse, numbers = nodes.update_indices(roots).coarser(numbers, count, self.block_size)
        aggregates = xp.empty(nodes.own, np.int32)
        run("join_neighbours", roots, numbers, coarse.known, aggregates)
        return aggregates, coarse

    def tentative(self, aggregates: Array, coarse: Numbering, size: int) -> Rows:
        """Returns T with orthonormal columns, and replaces the modes B by those with T B_c = B."""
        backend, xp, q = self.backend, self.backend.xp, self._modes
        (rows, modes), dtype, none = q.shape, q.dtype, coarse.known
        self._modes = xp.zeros((coarse.own * modes, modes), dtype)
        # An aggregate may reach across ranks, and its owner factorises it.
        with coarse.at_owners(aggregates, q.reshape(rows // size, size * modes)) as (keys, table):
            members = primitives.sort_order(backend, keys, none + 1)
            sorted_keys = primitives.gather(backend, keys, members)
            starts = primitives.count_below(backend, sorted_keys, coarse.own + 1)
            backend.run(
                "orthonormalise", (dtype,), coarse.own * backend.limits.gang_threads,
                starts, members, size, modes, table, self._modes, grain=Grain(64, 128),
            )  # fmt: skip
        listing = ("list_tentative", (dtype,), rows, size, modes, aggregates, none, q)
        shape, indptr = (rows, coarse.known * modes), xp.zeros(rows + 1, np.int64)
        backend.run(*listing, Csr(shape, indptr, None, None))
        backend.accumulate(indptr)
        entries = primitives.last(backend, indptr)
        T = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        if entries:
            backend.run(*listing, T)
        return Rows(T, coarse.unknowns(modes))
