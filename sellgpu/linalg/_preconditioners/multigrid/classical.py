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
from ...._backends.protocol import ROW_WALKS
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.pattern import diagonal
from ...._operators.interface import LinearMap
from ...._operators.workspace import Workspace
from ..smoother import Smoother, chebyshev_weights
from .galerkin import Coarsening
from .survey import Survey, diagonal_roots

# The least pull of a strong link, as a share of the greatest in its row. The corners of a stretched
# bilinear element have just over a quarter, and must be weak.
STRONG = 0.3
MOST_PARENTS = 4  # as in classical.cuh
LEAST_WEIGHT = 0.15  # of a parent, as a share of the greatest
SCALED_SHARE = 0.02  # of the rows, whose pulls exceed 1 if the unknowns are scaled
RELAXATION = chebyshev_weights(0.05, 1, 12)
ROUNDS = ROW_WALKS._replace(waves=1)  # most threads soon leave their row


class Splitting(NamedTuple):
    strong: Array  # a flag for each entry
    leaks: Array
    states: Array


class Classical(Coarsening):
    name = "classical coarsening"

    def __init__(self, backend: Backend, finest: Survey, is_hermitian: bool) -> None:
        super().__init__(backend)
        a, votes = finest.csr, backend.xp.zeros(2, np.int64)
        backend.run(
            "vote_on_smoothness", (a.data.dtype,), a.shape[0],
            a.indptr, a.data, finest.diagonal, finest.row_sums, votes, grain=primitives.FOLDING,
        )  # fmt: skip
        for_phases, for_scaling = backend.to_host(votes).tolist()
        self._has_phases = for_phases > 0
        may_be_scaled = is_hermitian and not self._has_phases
        self._is_scaled = may_be_scaled and for_scaling > SCALED_SHARE * a.shape[0]

    def interpolations(self, level: Survey, A: LinearMap) -> Iterator[Csr]:
        if not self._is_scaled:
            yield from self._interpolations(level)
            return
        scales = self._smooth_vector(level, A)
        scaled = self._scaled(level.csr, scales, scales)
        for P in self._interpolations(
            level._replace(csr=scaled, diagonal=diagonal(self.backend, scaled))
        ):
            yield self._scaled(P, scales, None)

    def _smooth_vector(self, level: Survey, A: LinearMap) -> Array:
        """Returns what relaxation leaves of a positive vector, to be interpolated for a constant.

        The idea is adaptive multigrid's (Brezina et al., *SIAM J. Sci. Comput.* 27, 2006).
        """
        backend, rows, dtype = self.backend, A.shape[0], level.diagonal.dtype
        start, workspace = diagonal_roots(backend, level.diagonal)[1], Workspace(backend, dtype)
        x, zeros = backend.copy(start, dtype), backend.xp.zeros(rows, dtype)
        smoother = Smoother(level.inverse, RELAXATION)
        relax = smoother.prepare(workspace, A.prepare(workspace), workspace.vectors(rows))
        relax(backend.address(zeros), backend.address(x), False)
        backend.run("take_scales", (dtype,), rows, x, start, scales := backend.xp.empty(rows, "f8"))
        return scales

    def _scaled(self, a: Csr, row_scales: Array, column_scales: Array) -> Csr:
        data = self.backend.xp.empty(len(a.data), a.data.dtype)
        arrays = (a, row_scales, column_scales, data)
        self.backend.run("scale_links", (data.dtype,), a.shape[0], *arrays, grain=ROW_WALKS)
        return a._replace(data=data)

    def _interpolations(self, level: Survey) -> Iterator[Csr]:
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
            a, level.diagonal, self._has_phases, STRONG, strong,
            leaks, ranks, states, grain=ROW_WALKS,
        )  # fmt: skip
        backend.run("rank_nodes", (), rows, ranks, states)
        graph = (rows, a, strong)
        for number, unfinished in self.rounds():
            backend.run("compare_ranks", (), *graph, ranks, number, states, grain=ROUNDS)
            backend.run("settle_round", (), *graph, number, states, unfinished, grain=ROUNDS)
        return Splitting(strong, leaks, states)

    def _interpolate(self, level: Survey, splitting: Splitting, numbers: Array, most: int) -> Csr:
        backend, xp, a = self.backend, self.backend.xp, level.csr
        rows, dtype = a.shape[0], a.data.dtype
        links, indptr = ((dtype,), rows, a, level.diagonal), xp.zeros(rows + 1, np.int64)
        size = rows * MOST_PARENTS * (4 + dtype.itemsize)
        direct, parents = xp.empty(size, np.uint8), xp.empty(size, np.uint8)
        backend.run(
            "find_parents", *links, splitting.strong, splitting.states, direct, grain=ROW_WALKS
        )
        backend.run(
            "interpolate", *links,
            self._has_phases, *splitting, direct, most, LEAST_WEIGHT,
            parents, indptr[1:], grain=ROW_WALKS,
        )  # fmt: skip
        del direct
        backend.accumulate(indptr)
        entries, shape = primitives.last(backend, indptr), (rows, primitives.last(backend, numbers))
        P = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
        backend.run("list_parents", (dtype,), rows, parents, numbers, P)
        return P
