"""Cuts a mesh into compact patches, from its pattern alone (`_kernels/sell/partition.cuh`).

A node's distances from a few landmarks serve as its coordinates (Harel and Koren, "Graph drawing by
high-dimensional embedding", 2002), and recursive bisection along those makes the patches. The
distances are found on a small graph of cells, and are smoothed on their way back to the nodes.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.sparse

from .. import _primitives as primitives
from .._backends import Backend
from .._base.components import Components
from .._base.indexing import ceil_div
from .._base.types import Array
from .._csr.permutation import Order
from .ordering import MOST_LEVELS, Cells, Graph

AXES = 8
MOST_NODES = 1 << 28  # which a key has room for
HOST_NODES = 800  # A larger graph is coarsened before the host searches it.
MOST_HOST_NODES = 1 << 14  # A graph up to this size stays as it is if coarsening loses its shape.
LEAST_LINKS = 4  # of a mean cell; with fewer, the cells are as large as the mesh's parts are thick
NODE_PASSES = 4  # of smoothing
LARGEST_COORDINATE = np.iinfo(np.uint16).max


def bisect(backend: Backend, graph: Graph, patch_rows: int) -> Order:
    """Returns an order in which each `patch_rows` nodes are a patch, by ascending number."""
    nodes, points = graph.nodes, _coordinates(backend, graph, 0)
    patches, keys = ceil_div(nodes, patch_rows), primitives.arange(backend, nodes).view(np.uint64)

    def sort(parts: int, spreads: Array | None) -> None:
        arguments = patch_rows, parts, points, spreads, keys
        backend.run("key_parts", (), nodes, *arguments, grain=primitives.LIGHT)
        keys.sort()

    parts = 1
    while parts < patches:
        spreads = backend.xp.empty(AXES * parts, np.int64)
        backend.run("measure_spreads", (), len(spreads), nodes, patch_rows, keys, points, spreads)
        sort(parts, spreads)
        # Large parts are cut in four, which saves sorts. Later cuts make up for their thinness.
        parts *= 4 if patches > 16 * parts else 2
    sort(patches, None)
    rows = backend.xp.empty(nodes, np.int32)
    backend.run("nodes_of_keys", (), nodes, keys, rows, grain=primitives.LIGHT)
    return Order.of(backend, rows)


def _coordinates(backend: Backend, graph: Graph, level: int) -> Array:
    """Returns AXES numbers of 16 bits for each node."""
    if level == MOST_LEVELS:
        return backend.xp.zeros(graph.nodes * AXES, np.uint16)
    coarsened = _coarsen(backend, graph)
    if coarsened is None:
        return backend.asarray(_landmark_distances(backend, graph))
    cells: Array | None
    cells, coarser = coarsened
    points = _coordinates(backend, coarser, level + 1)
    # These passes reach across a cell. More would flatten a small mesh.
    passes = math.ceil(min(graph.nodes / coarser.nodes, 32) ** (2 / 3))
    for _ in range(passes if level else NODE_PASSES):
        averages = backend.xp.empty(graph.nodes * AXES, np.uint16)
        backend.run(
            "average_points", (), graph.nodes, graph, graph.longest, cells, points, averages
        )
        cells, points = None, averages
    return points


def _coarsen(backend: Backend, graph: Graph) -> tuple[Array, Graph] | None:
    """Returns each node's cell and the graph of the cells, or None if the host should have it."""
    size = ceil_div(3 * graph.nodes, 2 * HOST_NODES) if graph.nodes > HOST_NODES else 0
    while size > 1:
        cells = Cells.grow(backend, graph, size)
        coarser = cells.graph(backend, graph)
        if graph.nodes > MOST_HOST_NODES:
            return cells.of_nodes, coarser
        if np.count_nonzero(backend.to_host(coarser.indices) >= 0) >= LEAST_LINKS * coarser.nodes:
            return cells.of_nodes, coarser
        size //= 4
    return None


def _landmark_distances(backend: Backend, graph: Graph) -> Array:
    """Each landmark is the farthest node from those before it. Each component has its own."""
    indptr, columns = backend.to_host(graph.indptr), backend.to_host(graph.indices)
    rows, is_link = np.repeat(np.arange(graph.nodes), np.diff(indptr)), columns >= 0
    ends = rows[is_link].astype(np.int32), columns[is_link]
    both_ways = np.concatenate(ends), np.concatenate(ends[::-1])
    links = scipy.sparse.csr_array((np.ones(len(both_ways[0])), both_ways), (graph.nodes,) * 2)
    components = Components(links)
    axes = [nearest := components.from_one_end()]
    while len(axes) < AXES:
        axes.append(components.from_farthest(nearest))
        nearest = np.minimum(nearest, axes[-1])
    # The components lie side by side along the first axis.
    extents = axes[0][components.farthest(axes[0])] + 1
    axes[0] = axes[0] + (np.cumsum(extents) - extents)[components.labels]
    points = np.stack(axes, axis=1).ravel()
    return (points * (LARGEST_COORDINATE / max(points.max(), 1))).astype(np.uint16)
