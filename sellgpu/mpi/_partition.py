"""Decides which rows of a whole matrix each rank gets, so that all have about as many entries."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._base.components import Components
from .._base.indexing import running_starts
from .._base.types import Array
from .._sell.plan import dense_length

LARGEST_NODE, LEAST_NODES = 6, 4  # unknowns in a node; nodes on a rank, if they are kept whole
RUN = 60  # consecutive rows of a sample, which nodes of every size fill
SAMPLED_ENTRIES = 50_000
ALIKE = 1.1  # the most neighbours of a node, over those of one of its rows


def even_starts(total: int, ranks: int) -> Array:
    return running_starts([total // ranks + (rank < total % ranks) for rank in range(ranks)])


def balanced_starts(a: Any, ranks: int) -> Array:
    """Returns the first row of each rank, and the number of rows. `a` is a COO array."""
    starts = even_starts(a.shape[0], ranks)
    if a.nnz:
        size = _node_size(a, ranks)
        weights = np.bincount(a.row, minlength=a.shape[0]).reshape(-1, size).sum(axis=1)
        starts[1:-1] = size * _cuts(weights, np.arange(1, ranks) / ranks)
    return starts


def compact_parts(a: Any, ranks: int) -> list[Array]:
    """Returns each rank's sorted rows of a square COO array, with few entries between ranks.

    This is recursive graph bisection (Simon, "Partitioning of unstructured problems for parallel
    processing", 1991). The cells of `_sell/ordering.py` would give halos several times as large.
    """
    if ranks == 1:
        return [np.arange(a.shape[0])]
    n = a.shape[0] // (size := _node_size(a, ranks))
    graph = scipy.sparse.csr_array((np.ones(a.nnz), (a.row // size, a.col // size)), (n, n))
    weights = np.diff(graph.indptr) + 1
    graph = graph + graph.T
    # A dense row would bring all nodes close to each other, and so hide the shape of the mesh.
    is_sparse = np.diff(graph.indptr) < dense_length(max(n, 1), graph.nnz)
    mask = scipy.sparse.diags_array(is_sparse.astype(float))

    def bisect(graph: Any, nodes: Array, parts: int) -> list[Array]:
        if len(nodes) < 2:
            return [nodes, *[nodes[:0]] * (parts - 1)]
        order, half = _from_end_to_end(graph), parts // 2
        halves = map(np.sort, np.split(order, [_cuts(weights[nodes[order]], half / parts)]))
        found = []
        for side, count in zip(halves, (half, parts - half), strict=True):
            found += (
                bisect(graph[side][:, side], nodes[side], count) if count > 1 else [nodes[side]]
            )
        return found

    parts = bisect(graph if is_sparse.all() else (mask @ graph @ mask).tocsr(), np.arange(n), ranks)
    # A numbering that is good already may beat the bisection.
    blocks = np.split(np.arange(n), _cuts(weights, np.arange(1, ranks) / ranks)) if n else parts
    parts = min(blocks, parts, key=lambda choice: _edges_between(graph, choice))
    return [(size * nodes[:, None] + np.arange(size)).ravel() for nodes in parts]


def _edges_between(graph: Any, parts: list[Array]) -> int:
    owners = np.empty(graph.shape[0], np.int32)
    for rank, nodes in enumerate(parts):
        owners[nodes] = rank
    return int(np.count_nonzero(owners.repeat(np.diff(graph.indptr)) != owners[graph.indices]))


def _node_size(a: Any, ranks: int) -> int:
    """Returns how many consecutive rows have the same neighbours, as a node's components do.

    They go to one rank, since block preconditioners need them together.
    """
    n = a.shape[0]
    if n != a.shape[1]:
        return 1
    sample = a.row // RUN % (a.nnz // SAMPLED_ENTRIES + 1) == 0
    rows, columns = a.row[sample].astype(np.int64), a.col[sample]

    def growth(size: int) -> float:
        of_rows, of_nodes = (
            len(np.unique(owners * n + columns // size)) for owners in (rows, rows // size)
        )
        return round(size * of_nodes / of_rows, 2) if of_rows else ALIKE + 1

    sizes = range(min(LARGEST_NODE, n // (LEAST_NODES * ranks)), 1, -1)
    growths = {size: growth(size) for size in sizes if n % size == 0} | {1: ALIKE}
    return min(growths, key=growths.__getitem__)  # of equal ones, the largest


def _from_end_to_end(graph: Any) -> Array:
    """Orders each component's nodes by the difference of their distances from two far ends."""
    components = Components(graph)
    second = components.from_farthest(first := components.from_one_end())
    return np.lexsort((first, first - second, components.labels))


def _cuts(weights: Array, shares: Any) -> Any:
    """Returns how many items make up each share. One goes to the side on which its middle lies."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends - weights / 2, shares * ends[-1])
