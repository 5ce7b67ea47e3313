"""Labels the connected components of a matrix's graph, also where they reach across ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse

from .._base.types import Array
from .._primitives import LIGHT, NOTHING
from ._preconditioners.multigrid.numbering import Numbering, put, take


class SharedComponents(NamedTuple):
    """The components that reach across ranks."""

    numbering: Numbering
    roots: Array  # this rank's labels for those that it knows, in ascending order
    places: Array  # of those in `names`
    names: Array  # the global index of a row in each

    def keep_greatest(self, by_label: Array) -> None:
        """Gives each of these the maximum over all ranks, in a table with a row for each label."""
        if len(self.names):
            backend, ranks = self.numbering.backend, self.numbering.ranks
            table = np.full((len(self.names), by_label.shape[1]), NOTHING)
            table[self.places] = take(backend, by_label, self.roots)
            put(backend, by_label, self.roots, np.max(ranks.gather(table), axis=0)[self.places])


def label_components(numbering: Numbering, parents: Array, labels: Array) -> SharedComponents:
    """Labels each row with the lowest local index in its component.

    `parents` is the union-find forest of `join` in regions.cuh, over own rows and ghosts.
    """
    backend = numbering.backend
    backend.run("label_regions", (), numbering.known, parents, labels, grain=LIGHT)
    if numbering.is_whole:
        return SharedComponents(numbering, *np.empty((3, 0), np.int64))
    from scipy.sparse.csgraph import connected_components  # which is slow to import

    # A ghost ties its piece of a component here to its piece at its owner.
    of_asked = take(backend, labels, numbering.asked)
    of_ghosts = backend.to_host(labels[numbering.own :])
    ties = [numbering.to_global(of_ghosts), numbering.from_owners(numbering.to_global(of_asked))]
    ties_of_all = np.concatenate(numbering.ranks.gather(np.unique(ties, axis=1)), axis=1)
    pieces, ends = np.unique(ties_of_all.ravel(), return_inverse=True)
    triplets = np.ones(len(ends) // 2), ends.reshape(2, -1)
    graph = scipy.sparse.coo_array(triplets, (len(pieces), len(pieces)))
    groups = connected_components(graph, directed=False)[1]

    # Pieces of this rank may be coupled only through other ranks.
    roots = np.union1d(of_asked, of_ghosts)
    places = groups[np.searchsorted(pieces, numbering.to_global(roots))]
    _, firsts, inverse = np.unique(places, return_index=True, return_inverse=True)
    put(backend, parents, roots, np.where(roots == (new := roots[firsts][inverse]), NOTHING, new))
    backend.run("label_regions", (), numbering.known, parents, labels, grain=LIGHT)
    firsts.sort()
    names = pieces[np.unique(groups, return_index=True)[1]]
    return SharedComponents(numbering, roots[firsts], places[firsts], names)
