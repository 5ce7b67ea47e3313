"""Breadth-first searches on the host, in all connected components of a graph at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from .types import Array


class Components:
    """The connected components of an undirected graph, given as a symmetric SciPy matrix."""

    def __init__(self, graph: Any) -> None:
        from scipy.sparse import csgraph  # which is slow to import

        self._graph, self._search = graph, csgraph.dijkstra
        # On a symmetric graph, the strong ones are the same, and need no transpose.
        self._count, self.labels = csgraph.connected_components(graph, connection="strong")

    def farthest(self, distances: Array) -> Array:
        """Returns each component's node at the greatest distance, and of equal ones the last."""
        keys = np.zeros(self._count, np.int64)
        nodes = np.arange(len(self.labels))
        np.maximum.at(keys, self.labels, distances.astype(np.int64) << 32 | nodes)
        return keys.astype(np.int32)

    def from_farthest(self, distances: Array) -> Array:
        """Returns each node's distance, in links, from the `farthest` node of its component."""
        sources = self.farthest(distances)
        return self._search(self._graph, indices=sources, unweighted=True, min_only=True)

    def from_one_end(self) -> Array:
        """Returns the distances from a node that is as far as can be from an arbitrary one."""
        return self.from_farthest(self.from_farthest(np.zeros(len(self.labels))))
