"""Exact solves on the unknowns of nearly flat elements, around a multigrid cycle.

Such a *sliver* ties its unknowns together with entries far above those of its neighbours. A
smoother that divides by these entries hardly changes the errors that satisfy the ties, and the
coarse levels do not hold them either. A larger mesh has more slivers and flatter ones, so a few
dozen elements would decide the iterations.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import scipy.sparse

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.reading import to_scipy
from ...._csr.submatrix import submatrix

CONTRAST = 3.0  # A row stands out if its diagonal entry is so many times that of many neighbours.
MOST_FLAGGED = 0.05  # If more rows stand out, the element or the material is the cause.
# A cluster with more unknowns is an interface between materials.
SMALLEST_CLUSTER, LARGEST_CLUSTER = 3, 64


def invert_clusters(
    backend: Backend, a: Csr, diagonal: Array, loads: Array
) -> scipy.sparse.coo_array | None:
    """Returns a matrix like `a` that holds only each cluster's inverse, if there are any.

    A cluster is a connected set of rows that stand out. They are few, and are inverted on the host.
    `loads` are 0 in the rows that a boundary condition fixes.
    """
    rows, flags = a.shape[0], backend.xp.empty(a.shape[0], np.uint8)
    arguments = a, diagonal, loads, CONTRAST, flags
    backend.run("flag_sliver_rows", (a.data.dtype,), rows, *arguments, grain=ROW_WALKS)
    flagged = primitives.flagged(backend, flags)
    if not SMALLEST_CLUSTER <= len(flagged) <= MOST_FLAGGED * rows:
        return None
    from scipy.sparse.csgraph import connected_components  # which is slow to import

    flagged_block = to_scipy(backend, submatrix(backend, a, flagged, flagged))
    unknowns = backend.to_host(flagged)
    _, labels = connected_components(flagged_block != 0, directed=False)
    order = np.argsort(labels, kind="stable")
    sizes, triplets = np.bincount(labels)[labels[order]], []
    for size in np.unique(sizes[(sizes >= SMALLEST_CLUSTER) & (sizes <= LARGEST_CLUSTER)]):
        members = order[sizes == size].reshape(-1, size)
        i, j = (k.ravel() for k in np.broadcast_arrays(members[:, :, None], members[:, None]))
        with suppress(np.linalg.LinAlgError):  # Only an indefinite matrix has a singular cluster.
            inverses = np.linalg.inv(flagged_block[i, j].reshape(-1, size, size))
            triplets.append((inverses.ravel(), unknowns[i], unknowns[j]))
    if not triplets:
        return None
    values, *places = map(np.concatenate, zip(*triplets, strict=True))
    return scipy.sparse.coo_array((values, places), a.shape)
