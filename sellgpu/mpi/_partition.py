"""Decides which rows of a whole matrix each rank gets, so that all have about as many entries."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from .._base.indexing import running_starts
from .._base.types import Array
from .._sell.plan import dense_length


def even_starts(total: int, ranks: int) -> Array:
    return running_starts([total // ranks + (rank < total % ranks) for rank in range(ranks)])


def balanced_starts(a: Any, ranks: int) -> Array:
    """Returns the first row of each rank, and the number of rows. `a` is a COO array."""
    starts = even_starts(a.shape[0], ranks)
    if a.nnz:
        starts[1:-1] = _cuts(np.bincount(a.row, minlength=a.shape[0]), np.arange(1, ranks) / ranks)
    return starts


def compact_parts(a: Any, ranks: int) -> list[Array]:
    """Returns each rank's sorted rows of a square COO array, with few entries between ranks.

    This is recursive graph bisection (Simon, "Partitioning of unstructured problems for parallel
    processing", 1991). The cells of `_sell/ordering.py` would give halos several times as large.
    """
    n = a.shape[0]
    graph = scipy.sparse.csr_array((np.ones(a.nnz), (a.row, a.col)), a.shape)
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

    if ranks == 1:
        return [np.arange(n)]
    return bisect(graph if is_sparse.all() else (mask @ graph @ mask).tocsr(), np.arange(n), ranks)


def _from_end_to_end(graph: Any) -> Array:
    """Orders each component's nodes by the difference of their distances from two far ends."""
    from scipy.sparse import csgraph  # which takes long to import

    labels = csgraph.connected_components(graph, connection="strong")[1]
    lasts = np.bincount(labels).cumsum() - 1

    def from_farthest(distances: Array) -> Array:
        ends = np.lexsort((distances, labels))[lasts]
        return csgraph.dijkstra(graph, indices=ends, unweighted=True, min_only=True)

    first = from_farthest(from_farthest(np.zeros(len(labels))))
    second = from_farthest(first)
    return np.lexsort((first, first - second, labels))


def _cuts(weights: Array, shares: Any) -> Any:
    """Returns how many items make up each share. One goes to the side on which its middle lies."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends - weights / 2, shares * ends[-1])
