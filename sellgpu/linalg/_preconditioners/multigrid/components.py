"""Finds the components of a vector field in its matrix, from a sample of the rows.

A numbering is the right one if the matrix couples the components, and yet annihilates a constant in
each of them, away from the boundary.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.values import in_double
from ...._matrix import SELLMatrix, stored_of
from ...._operators import changes
from ..._share import Share

NODE_SIZES = range(2, 7)  # up to the unknowns of a shell element's node
# The order is that of `FieldNumbering` in multigrid/components.cuh.
NUMBERINGS = [*(f"{size} interleaved" for size in NODE_SIZES), "2 consecutive", "3 consecutive"]
SAMPLED_ROWS = 2048
# The shares of those rows that decide for a numbering by the values alone. The first is low, since
# the rows of the boundary and of bubble functions do not vote, and on MINI tetrahedra are 6 in 7.
LEAST_IN_FAVOUR, MOST_AGAINST = 0.05, 0.02


class Votes(NamedTuple):
    """The shares of the rows that are of each kind, for each of `NUMBERINGS`."""

    coupled: Array  # to other rows, unlike those that a boundary condition has replaced
    in_nodes: Array  # which have the same neighbours as the rest of their node
    nearly_cancel: Array  # for a constant in each component, about as well as for one in all
    cancel: Array  # whose entries for each other component do
    do_not_cancel: Array  # for some other component, though the whole row does

    @classmethod
    def of(cls, backend: Backend, a: Csr) -> Votes:
        """`a` is in double precision. This waits."""
        rows, voters = a.shape[0], min(a.shape[0], SAMPLED_ROWS)
        votes = backend.xp.zeros((len(NUMBERINGS), len(cls._fields)), np.int64)
        backend.run("vote_on_components", (a.data.dtype,), voters * len(votes), rows, a, votes)
        return cls(*backend.to_host(votes).T / max(voters, 1))


def separate_components(backend: Backend, a: Csr) -> tuple[Csr, str | None]:
    """Returns `a` without the entries between components, and their numbering; or `a` and None.

    A viscous stress or a strain couples the components. Classical coarsening would then interpolate
    one from another, and fail. By Korn's inequality, the matrix without those entries is a good
    preconditioner (Axelsson and Gustafsson, *Comput. Methods Appl. Mech. Engrg.* 15, 1978).
    """
    xp, rows, types, votes = backend.xp, a.shape[0], (a.data.dtype,), Votes.of(backend, a)
    in_favour = np.where(votes.do_not_cancel > MOST_AGAINST, 0, votes.cancel)
    if in_favour[best := int(in_favour.argmax())] < LEAST_IN_FAVOUR:
        return a, None

    kernel, indptr = ("separate_components", types, rows, best, a), xp.zeros(rows + 1, np.int64)
    backend.run(*kernel, Csr(a.shape, indptr, None, None), grain=ROW_WALKS)
    backend.accumulate(indptr)
    entries = primitives.last(backend, indptr)
    separated = Csr(a.shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, *types))
    backend.run(*kernel, separated, grain=ROW_WALKS)
    return separated, NUMBERINGS[best]


def count_components(A: SELLMatrix, entries: Callable[[], Csr]) -> int:
    """Returns the number of interleaved components, as multigrid's `block_size`.

    The pattern shows groups of rows that have the same neighbours. They may be the nodes of a
    solid, or the elements of a discontinuous Galerkin method, and the values tell which: A does not
    nearly annihilate a constant in one corner of each element.

    A keeps the answer until its values change, and only finding it calls `entries`.
    """
    backend = stored_of(A).backend

    def find() -> np.int64:
        votes = Votes.of(backend, in_double(backend, entries()))
        has_nodes = (votes.in_nodes > 0.9 * votes.coupled)[: len(NODE_SIZES)]
        is_field = votes.nearly_cancel > votes.coupled / 2
        largest = np.flatnonzero(has_nodes)[-1:]
        return np.int64(NODE_SIZES[largest[0]] if is_field[largest].any() else 1)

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
