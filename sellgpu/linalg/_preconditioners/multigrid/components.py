"""The number of components of the field that a matrix acts on, as multigrid's `block_size`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...._backends.protocol import Grain
from ...._csr.arrays import Csr
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, stored_of
from ...._operators import changes
from ..._share import Share

LARGEST_NODE = 6  # unknowns, as in a shell element; as in multigrid/components.cuh
SAMPLED_ROWS = 512


def count_components(A: SELLMatrix, entries: Callable[[], Csr]) -> int:
    """Returns the number of interleaved components, which is 1 for a scalar problem.

    The pattern shows groups of rows that have the same neighbours. They may be the nodes of a
    solid, or the elements of a discontinuous Galerkin method, and the values tell which. A nearly
    annihilates a constant in any one component of a field, but not one in a corner of each element.

    A keeps the answer until its values change, and only finding it calls `entries`.
    """
    backend = stored_of(A).backend

    def find() -> np.int64:
        a, votes = in_double(backend, entries()), backend.xp.zeros((2, LARGEST_NODE + 1), np.int64)
        backend.run(
            "vote_on_components", (a.data.dtype,), min(SAMPLED_ROWS, a.shape[0]),
            a.shape[0], a, votes[0], votes[1], grain=Grain(SAMPLED_ROWS, 32),
        )  # fmt: skip
        for_nodes, for_fields = backend.to_host(votes)
        size = max(np.flatnonzero(for_nodes > 0), default=1)
        return np.int64(size if for_fields[size] > 0 else 1)

    with backend.activate():
        return int(changes.cached(stored_of(A), count_components, find))


def count_shared_components(share: Share, entries: Callable[[], Csr]) -> int:
    """As `count_components`, for all ranks. `entries` are those of the rank's own block.

    The rows on a block's border lack entries and do not show a field, so one rank's word is enough.
    """
    size = max(share.ranks.gather(count_components(share.own, entries) if share.own.nnz else 1))
    return size if has_whole_nodes(share, size) else 1


def has_whole_nodes(share: Share, size: int) -> bool:
    """Returns whether all the unknowns of each node are on one rank."""
    rows = np.asarray(
        share.rows, np.int64
    )  # which ascend, so the first and the last of a node tell
    firsts, lasts = rows[::size], rows[size - 1 :: size]
    is_whole = np.array_equal(firsts + size - 1, lasts) and not (firsts % size).any()
    return all(share.ranks.gather(is_whole))
