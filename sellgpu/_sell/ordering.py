"""Renumbers a badly numbered mesh, so that neighbouring rows read neighbouring parts of x.

Random seeds grow into cells all at once, and more seeds start the longer a node waits (Miller, Peng
and Xu, "Parallel graph decompositions using random shifts", 2013). The graph of the cells is
ordered in the same way. So the work depends neither on a graph's diameter nor on its components.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._backends.limits import LANES
from .._backends.protocol import Grain
from .._base.types import Array
from .._csr.arrays import Csr
from .._csr.permutation import Order, permute
from . import locality, plan

BALLS, BALL_ENTRIES = 64, 1024
# In each round of growth, one in so many of the nodes not yet reached is a seed.
RARITIES = np.repeat([32, 16, 8, 4, 2, 1], [4, 4, 2, 2, 2, 1]).tolist()
MOST_LINKS = 32  # of a cell
MOST_LEVELS = 8
FEW_CELLS = 64  # whose order does not matter
WINDOW_BYTES = 1 << 18  # the largest cache that a miss rate is sampled for


class Graph(NamedTuple):
    """The twin of `Graph` in `_kernels/sell/ordering.cuh`."""

    indptr: Array
    indices: Array
    longest: int

    @classmethod
    def of(cls, csr: Csr) -> Graph:
        return cls(csr.indptr, csr.indices, plan.dense_length(csr.shape[0], len(csr.indices)))

    @property
    def nodes(self) -> int:
        return len(self.indptr) - 1


class Cells(NamedTuple):
    """Groups of nodes that lie together."""

    claims: Array  # as in ordering.cuh
    of_nodes: Array
    total: int

    @classmethod
    def grow(cls, backend: Backend, graph: Graph, size: int = RARITIES[0]) -> Cells:
        """The cells get about that `size`, or 32 nodes if that is less."""
        xp, nodes = backend.xp, graph.nodes
        claims = primitives.findings(backend, nodes)
        for round, rarity in enumerate(RARITIES):
            seeding = round, min(rarity, size)
            backend.run("grow_cells", (), nodes, graph, graph.longest, *seeding, claims)
        numbers, cells = xp.zeros(nodes + 2, np.int64), xp.empty(nodes, np.int32)
        backend.run("flag_seeds", (), nodes, claims, numbers[1:])
        backend.accumulate(numbers)
        backend.run("number_cells", (), nodes, claims, numbers, cells)
        return cls(claims, cells, primitives.last(backend, numbers))

    def graph(self, backend: Backend, of_nodes: Graph) -> Graph:
        cells, count = self.of_nodes, self.total
        width = min(max(len(of_nodes.indices) // (2 * count), 2), MOST_LINKS)  # to bound the memory
        links = primitives.findings(backend, count * width)
        backend.run("link_cells", (), len(cells), of_nodes, of_nodes.longest, cells, width, links)
        indptr = primitives.starts_of(backend, primitives.full(backend, count, width, np.int32))
        return Graph(indptr, backend.copy(links, np.int32), width)


def reordered(backend: Backend, csr: Csr, itemsize: int) -> tuple[Csr, Order | None]:
    """Returns the matrix in a new order and that order, or itself and None if none would pay.

    The same pattern gets the same order every time. The entries of x have `itemsize` bytes.
    """
    limits, (rows, columns), nnz = backend.limits, csr.shape, len(csr.indices)
    if rows != columns or not plan.may_reorder(rows, nnz, itemsize, limits):
        return csr, None
    before, graph = miss_rate(backend, csr, itemsize), Graph.of(csr)
    if not (plan.reordering_pays(before, 0, nnz / rows, limits) and is_mesh(backend, graph)):
        return csr, None
    order = _order(backend, graph, MOST_LEVELS)
    result = permute(backend, csr, order.places)
    pays = plan.reordering_pays(before, miss_rate(backend, result, itemsize), nnz / rows, limits)
    return (result, order) if pays else (csr, None)


def miss_rate(backend: Backend, csr: Csr, itemsize: int) -> float:
    """Samples the share of entries whose part of x is not in the nearest cache."""
    cache_bytes = min(backend.limits.l1_bytes, WINDOW_BYTES)
    return locality.miss_rate(backend, csr.indices, itemsize, cache_bytes)


def is_mesh(backend: Backend, graph: Graph) -> bool:
    return plan.is_mesh_like(_ball_growth(backend, graph))


def _ball_growth(backend: Backend, graph: Graph) -> float:
    """Samples the share of the entries that lead a breadth-first search to a new node."""
    room = primitives.full(backend, BALLS * 5 * BALL_ENTRIES, -1, np.int32)
    growth = backend.xp.empty(BALLS, np.int32)
    backend.run(
        "sample_balls", (), BALLS, graph.nodes, graph, graph.longest, BALL_ENTRIES, room, growth,
        grain=Grain(per_block=LANES),
    )  # fmt: skip
    return float(backend.to_host(growth).mean()) / 1000


def _order(backend: Backend, graph: Graph, levels: int) -> Order:
    cells = Cells.grow(backend, graph)
    if cells.total > FEW_CELLS and levels > 1:
        places = _order(backend, cells.graph(backend, graph), levels - 1).places
    else:
        places = primitives.arange(backend, cells.total, np.int32)
    keys = backend.xp.empty(graph.nodes, np.int64)
    backend.run("key_nodes", (), graph.nodes, graph, cells.claims, cells.of_nodes, places, keys)
    return Order.of(backend, primitives.sort_order(backend, keys, cells.total << 16))
