"""Classical coarsening, for scalar problems: some nodes are kept, and the rest interpolated.

The nodes are chosen by PMIS (De Sterck, Yang and Heys, *SIAM J. Matrix Anal. Appl.* 27, 2006). The
interpolation is extended+i, in the form that looks no further than each neighbour's own row (Li,
Sjogreen and Yang, *SIAM J. Sci. Comput.* 43, 2021).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.protocol import Grain
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._operators.interface import LinearMap
from .galerkin import Coarsening
from .survey import Survey

STRONG = 0.25  # the least pull of a strong link, as a share of the greatest in its row
MOST_PARENTS = 4  # as in classical.cuh
LEAST_WEIGHT = 0.15  # of a parent, as a share of the greatest
ROWS = Grain(2048, 128)


class Splitting(NamedTuple):
    strong: Array  # a flag for each entry
    leaks: Array
    states: Array


class Classical(Coarsening):
    name = "classical coarsening"

    def __init__(self, backend: Backend, finest: Survey) -> None:
        super().__init__(backend)
        a, votes = finest.csr, backend.xp.zeros(1, np.int64)
        backend.run(
            "vote_on_phases", (a.data.dtype,), a.shape[0],
            a.indptr, a.data, finest.diagonal, finest.row_sums, votes, grain=primitives.FOLDING,
        )  # fmt: skip
        self._has_phases = primitives.last(backend, votes) > 0

    def interpolations(self, level: Survey, A: LinearMap) -> Iterator[Csr]:
        *_, states = splitting = self.split(level)
        numbers = self.backend.xp.zeros(len(states) + 1, np.int64)
        self.backend.run("flag_coarse", (), len(states), states, numbers[1:])
        self.backend.accumulate(numbers)
        for most in (MOST_PARENTS, 2, 1):
            yield self._interpolate(level, splitting, numbers, most)

    def split(self, level: Survey) -> Splitting:
        backend, xp, a = self.backend, self.backend.xp, level.csr
        rows, strong = a.shape[0], xp.empty(len(a.indices), np.uint8)
        leaks, states = xp.empty(rows, np.float64), xp.empty(rows, np.int32)
        ranks = xp.zeros(rows, np.uint32)
        backend.run(
            "find_strong", (a.data.dtype,), rows,
            *a[1:], level.diagonal, self._has_phases, complex(STRONG), strong,
            leaks, ranks, states, grain=ROWS,
        )  # fmt: skip
        backend.run("rank_nodes", (), rows, ranks, states)
        graph = (rows, a.indptr, a.indices, strong)
        for number, unfinished in self.rounds():
            backend.run("compare_ranks", (), *graph, ranks, number, states, grain=ROWS)
            backend.run("settle_round", (), *graph, number, states, unfinished, grain=ROWS)
        return Splitting(strong, leaks, states)

    def _interpolate(self, level: Survey, splitting: Splitting, numbers: Array, most: int) -> Csr:
        backend, xp, a = self.backend, self.backend.xp, level.csr
        rows, dtype = a.shape[0], a.data.dtype
        links, indptr = ((dtype,), rows, *a[1:], level.diagonal), xp.zeros(rows + 1, np.int64)
        size = rows * MOST_PARENTS * (4 + dtype.itemsize)
        direct, parents = xp.empty(size, np.uint8), xp.empty(size, np.uint8)
        backend.run("find_parents", *links, splitting.strong, splitting.states, direct, grain=ROWS)
        backend.run(
            "interpolate", *links,
            self._has_phases, *splitting, direct, most, complex(LEAST_WEIGHT),
            parents, indptr[1:], grain=ROWS,
        )  # fmt: skip
        del direct
        backend.accumulate(indptr)
        entries, shape = primitives.last(backend, indptr), (rows, primitives.last(backend, numbers))
        P = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        backend.run("list_parents", (dtype,), rows, parents, numbers, *P[1:])
        return P
