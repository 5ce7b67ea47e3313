"""Smoothed aggregation, for systems such as elasticity: each aggregate of nodes keeps the modes.

The method is that of Vanek, Mandel and Brezina (*Computing* 56, 1996). Aggregates grow around roots
that are over two edges apart (Bell, Dalton and Olson, *SIAM J. Sci. Comput.* 34, 2012).
"""

from __future__ import annotations

import itertools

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
from .level_matrix import LevelMatrix, diagonal_roots
from .rounds import run_rounds

STRONG = 0.1  # the least norm of a strong block, as a share of the greatest in its row
LANCZOS_STEPS = 6  # The damping needs no bound, only an estimate.
NODES = Grain(1024, 128)


class Aggregation:
    """The steps of smoothed aggregation, which `set_up.coarsen` takes, and the current modes."""

    NAME = "smoothed aggregation"
    RICHNESS = (1, 0)  # the Jacobi steps that smooth the interpolation

    def __init__(self, backend: Backend, modes: Array) -> None:
        """`modes` is contiguous and in double precision, and is overwritten."""
        self.backend, self._modes = backend, modes
        self.block_size = modes.shape[1]  # of the coarse levels

    def strength(self, A: LevelMatrix, product: LinearMap) -> tuple[Csr, Array]:
        """Returns the graph of the nodes, and each node's priority to be a root.

        An edge's weight is the squared norm of the scaled matrix's block, or 0 if that is weak.
        """
        backend, a, size = self.backend, A.csr, A.block_size
        graph, scales = outline(backend, a, size, size), diagonal_roots(backend, A.diagonal)[1]
        on_entries(
            backend, "weigh_blocks", (a.data.dtype,), graph, size, a.data, scales, graph.data
        )
        priorities = backend.xp.empty(nodes := graph.shape[0], np.int64)
        backend.run("drop_weak", (), nodes, graph, STRONG, priorities, grain=NODES)
        return graph, priorities

    def split(self, strength: tuple[Csr, Array]) -> Csr:
        """Returns the aggregates, in the form of their tentative interpolation."""
        return self.tentative(*self.aggregate(*strength))

    def interpolate(self, A: LevelMatrix, product: LinearMap, T: Csr, steps: int) -> Csr:
        """Returns (I - omega D^-1 A)^steps T, where omega is 4/3 over the radius of D^-1 A."""
        if steps == 0:
            return T
        backend, a, size, inverse = self.backend, A.csr, A.block_size, A.inverse_diagonal
        estimates = ritz_values(product, backend.asarray(inverse, product.dtype), Ranks())
        largest = min(max([0.1, *itertools.islice(estimates, LANCZOS_STEPS)]), 1)
        smoothing = Csr(*a[:2], *(backend.xp.empty(len(old), old.dtype) for old in a[2:]))
        longest = dense_length(a.shape[0], len(a.data))
        on_entries(
            backend, "make_smoothing", (a.data.dtype,), a,
            inverse, float(4 / 3 / largest), size, longest, smoothing.indices, smoothing.data,
        )  # fmt: skip
        return multiply_blocks(backend, smoothing, T, (size, size, self.block_size))

    def aggregate(self, graph: Csr, priorities: Array) -> tuple[Array, int]:
        """Returns each node's aggregate and their count. A node in none gets the count."""
        backend, xp, nodes = self.backend, self.backend.xp, graph.shape[0]

        def run(kernel: str, *arguments: Array) -> None:
            backend.run(kernel, (), nodes, graph, *arguments, grain=NODES)

        def launch(round_: int, unfinished: Array) -> None:
            run("spread_priorities", priorities, best_near)
            run("choose_roots", best_near, round_, priorities, unfinished)

        best_near = xp.zeros(nodes, np.int64)
        run_rounds(backend, launch)
        roots, numbers = xp.empty(nodes, np.int32), xp.zeros(nodes + 1, np.int64)
        run("join_roots", priorities, roots, numbers[1:])
        backend.accumulate(numbers)
        run("join_neighbours", roots, numbers, aggregates := xp.empty(nodes, np.int32))
        return aggregates, primitives.last(backend, numbers)

    def tentative(self, aggregates: Array, count: int) -> Csr:
        """Returns T with orthonormal columns, and replaces the modes B by those with T B_c = B."""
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
