"""Smoothed aggregation, for systems such as elasticity: each cluster of nodes keeps the modes.

The method is that of Vanek, Mandel and Brezina (*Computing* 56, 1996). Aggregates grow around roots
that are over two links apart (Bell, Dalton and Olson, *SIAM J. Sci. Comput.* 34, 2012).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import Grain
from ...._base.types import Array
from ...._csr.arrays import Csr, on_entries
from ...._csr.blocks import multiply_blocks, outline
from ...._operators.interface import LinearMap
from ...._operators.ranks import Ranks
from ...._sell.plan import dense_length
from ..spectrum import ritz_values
from .galerkin import Coarsening
from .survey import Survey, diagonal_roots

STRONG = 0.1  # the least norm of a strong block, as a share of the greatest in its row
LANCZOS_STEPS = 6  # The damping needs no bound, only an estimate.
NODES = Grain(1024, 128)


class Aggregation(Coarsening):
    name = "smoothed aggregation"

    def __init__(self, backend: Backend, modes: Array) -> None:
        """`modes` is plain and in double precision, and is overwritten."""
        super().__init__(backend)
        self._modes, self.block_size = modes, modes.shape[1]

    def interpolations(self, level: Survey, A: LinearMap) -> Iterator[Csr]:
        tentative = self.tentative(*self.aggregate(level))
        yield self._smoothed(level, A, tentative)
        yield tentative

    def aggregate(self, level: Survey) -> tuple[Array, int]:
        """Returns each node's aggregate, and their count, which stands for none."""
        backend, xp, graph = self.backend, self.backend.xp, self._node_graph(level)
        nodes = graph.shape[0]
        roots, numbers = xp.empty(nodes, np.int32), xp.zeros(nodes + 1, np.int64)

        def run(kernel: str, *arguments: Array) -> None:
            backend.run(kernel, (), nodes, graph, *arguments, grain=NODES)

        bids, best_near = xp.empty(nodes, np.int64), xp.zeros(nodes, np.int64)
        run("drop_weak", STRONG, bids)
        for number, unfinished in self.rounds():
            run("spread_bids", bids, best_near)
            run("settle_bids", best_near, number, bids, unfinished)
        run("join_roots", bids, roots, numbers[1:])
        backend.accumulate(numbers)
        run("join_neighbours", roots, numbers, aggregates := xp.empty(nodes, np.int32))
        return aggregates, primitives.last(backend, numbers)

    def _node_graph(self, level: Survey) -> Csr:
        """Returns the squared norms of the scaled matrix's blocks."""
        backend, a, size = self.backend, level.csr, level.block_size
        graph, reciprocals = (
            outline(backend, a, size, size),
            diagonal_roots(backend, level.diagonal)[1],
        )
        arguments = (size, a.data, reciprocals, graph.data)
        on_entries(backend, "weigh_blocks", (a.data.dtype,), graph, *arguments)
        return graph

    def tentative(self, aggregates: Array, count: int) -> Csr:
        """Returns the interpolation that gives the modes exactly, and takes the next level's."""
        backend, xp, q = self.backend, self.backend.xp, self._modes
        (rows, modes), size, dtype = q.shape, len(q) // len(aggregates), q.dtype
        members = primitives.sort_order(backend, aggregates, count + 1)
        sorted_aggregates = primitives.gather(backend, aggregates, members)
        starts = primitives.count_below(backend, sorted_aggregates, count + 1)
        self._modes = xp.zeros((count * modes, modes), dtype)
        backend.run(
            "orthonormalise", (dtype,), count * backend.limits.gang_threads,
            starts, members, size, modes, q, self._modes, grain=Grain(64, 128),
        )  # fmt: skip
        listing = ("list_tentative", (dtype,), rows, size, modes, aggregates, count, q)
        shape, indptr = (rows, count * modes), xp.zeros(rows + 1, np.int64)
        backend.run(*listing, Csr(shape, indptr, None, None))
        backend.accumulate(indptr)
        entries = primitives.last(backend, indptr)
        T = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        if entries:
            backend.run(*listing, T)
        return T

    def _smoothed(self, level: Survey, A: LinearMap, tentative: Csr) -> Csr:
        backend, a, size = self.backend, level.csr, level.block_size
        estimates = ritz_values(A, backend.asarray(level.inverse, A.dtype), Ranks())
        largest = min(max([0.1, *itertools.islice(estimates, LANCZOS_STEPS)]), 1)
        smoothing = Csr(*a[:2], *(backend.xp.empty(len(old), old.dtype) for old in a[2:]))
        longest = dense_length(a.shape[0], len(a.data))
        on_entries(
            backend, "make_smoothing", (a.data.dtype,), a,
            level.inverse, float(4 / 3 / largest), size, longest, smoothing.indices, smoothing.data,
        )  # fmt: skip
        return multiply_blocks(backend, smoothing, tentative, (size, size, self.block_size))
