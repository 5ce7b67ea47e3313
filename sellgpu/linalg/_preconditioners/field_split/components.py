"""Finds the components of a vector field in its matrix, and drops the entries between them.

A viscous stress or a strain couples the components. Classical multigrid would then interpolate one
from another, and fail. By Korn's inequality, the matrix without those entries is a good
preconditioner (Axelsson and Gustafsson, *Comput. Methods Appl. Mech. Engrg.* 15, 1978).

A numbering is the right one if the matrix annihilates a constant in each component, away from the
boundary. `multigrid/components.py` finds nodes by their equal patterns, and so only interleaved
ones; this test reads only the values.
"""

from __future__ import annotations

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import ROW_WALKS
from ...._base.indexing import ceil_div
from ...._csr.arrays import Csr

NUMBERINGS = "2 interleaved", "3 interleaved", "2 consecutive", "3 consecutive"  # as in fields.cuh
SAMPLED_ROWS = 4096
# The shares of those rows that decide for a numbering. The first is low, since the rows of the
# boundary and of bubble functions do not vote, and on MINI tetrahedra those are 6 in 7.
LEAST_IN_FAVOUR, MOST_AGAINST = 0.05, 0.02


def separate_components(backend: Backend, a: Csr) -> tuple[Csr, str | None]:
    """Returns the matrix and the numbering, or `a` and None if it shows no coupled components."""
    xp, rows, types = backend.xp, a.shape[0], (a.data.dtype,)
    stride, votes = ceil_div(rows, SAMPLED_ROWS), xp.zeros((2, len(NUMBERINGS)), np.int64)
    voters = ceil_div(rows, stride)
    backend.run("vote_on_numberings", types, voters * len(NUMBERINGS), rows, stride, a, *votes)
    in_favour, against = backend.to_host(votes) / voters
    in_favour[against > MOST_AGAINST] = 0
    if in_favour[best := int(in_favour.argmax())] < LEAST_IN_FAVOUR:
        return a, None

    kernel, indptr = ("separate_components", types, rows, best, a), xp.zeros(rows + 1, np.int64)
    backend.run(*kernel, Csr(a.shape, indptr, None, None), grain=ROW_WALKS)
    backend.accumulate(indptr)
    entries = primitives.last(backend, indptr)
    separated = Csr(a.shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, *types))
    backend.run(*kernel, separated, grain=ROW_WALKS)
    return separated, NUMBERINGS[best]
