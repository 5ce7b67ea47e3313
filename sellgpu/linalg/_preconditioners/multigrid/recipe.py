"""The three ways to a cycle: from a matrix, from PyAMG's levels, and from an old cycle."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...._matrix import SELLMatrix, converted, stored_of
from ...._sell.options import parse_options
from ..._share import Share
from ..cycle import Cycle
from .aggregation import Aggregation
from .classical import Classical
from .galerkin import Coarsening
from .hierarchy import Hierarchy
from .modes import read_modes

# The most unknowns of a level that is inverted: if it does not coarsen, and if PyAMG stopped there.
LARGEST_INVERTED, LARGEST_GIVEN = 600, 4000


@dataclass(frozen=True)
class Recipe:
    """What the user asked for, and then what came of it."""

    smoother: str
    degree: int
    options: Mapping[str, Any]
    summary: str = ""
    origin: str = ""
    block_sizes: tuple[int, int] = (1, 1)  # of the finest level, and of the others

    def from_matrix(self, A: SELLMatrix, block_size: int, modes: Any) -> Cycle:
        with stored_of(A).backend.activate():
            hierarchy = self._begin(A, keeps_order=block_size == 1 and modes is None)
            hierarchy.coarsen(coarsening := _choose_coarsening(hierarchy, A, block_size, modes))
            made = replace(
                self, origin=coarsening.name, block_sizes=(block_size, coarsening.block_size)
            )
            return made.finish(hierarchy, hierarchy.unknowns <= LARGEST_INVERTED)

    def from_pyamg(self, A: SELLMatrix, levels: Sequence[Any]) -> Cycle:
        """`A` is the matrix of the first level."""
        with stored_of(A).backend.activate():
            hierarchy = self._begin(A, keeps_order=False)
            for fine, coarse in itertools.pairwise(levels):
                R, P, A = (converted(m, **self.options) for m in (fine.R, fine.P, coarse.A))
                hierarchy.descend_to(A, R, P)
            if not (inverts := hierarchy.unknowns <= LARGEST_GIVEN):
                block_size = getattr(levels[-1].A, "blocksize", [1])[0]
                modes = getattr(levels[-1], "B", None)
                hierarchy.coarsen(_choose_coarsening(hierarchy, A, block_size, modes))
                inverts = hierarchy.unknowns <= LARGEST_INVERTED
            return replace(self, origin="PyAMG's levels").finish(hierarchy, inverts)

    def make_again(self, share: Share, old: Cycle) -> Cycle:
        with stored_of(A := self.with_options(share.own)).backend.activate():
            hierarchy = self._begin(A, keeps_order=old.order is not None)
            hierarchy.use_blocks(self.block_sizes[0])
            hierarchy.sigmas = {
                depth: stored_of(level.A).layout.profile.sigma
                for depth, level in enumerate(old.levels)
                if isinstance(level.A, SELLMatrix)
            }
            for level in old.levels:
                if level.restrict and level.prolong:
                    hierarchy.descend_again(level.restrict, level.prolong, self.block_sizes[1])
            if old.coarse is None and self.origin == Classical.name:  # which may now get further
                hierarchy.coarsen(_choose_coarsening(hierarchy, A, 1, None))
            return self.finish(hierarchy, hierarchy.unknowns <= LARGEST_INVERTED)

    def describe(self, cycle: Cycle) -> str:
        rows, columns = cycle.shape
        return (
            f"<{rows}x{columns} multigrid of {cycle.dtype}, {cycle.backend.name}>\n{self.summary}"
        )

    def with_options(self, A: SELLMatrix) -> SELLMatrix:
        return converted(A, **self.options) if self.options else A

    def _begin(self, A: SELLMatrix, keeps_order: bool) -> Hierarchy:
        options = parse_options({k: value for k, value in self.options.items() if k != "dtype"})
        return Hierarchy(A, options, keeps_order)

    def finish(self, hierarchy: Hierarchy, inverts: bool) -> Cycle:
        # Chebyshev's polynomial grows quickly away from the real axis.
        smoother = self.smoother if hierarchy.is_hermitian else "jacobi"
        inverts &= hierarchy.unknowns > 0
        sizes = hierarchy.sizes
        lines = [
            f"{'level':>5} {'unknowns':>13} {'entries':>15}",
            *(f"{depth:5} {rows:13,} {entries:15,}" for depth, (rows, entries) in enumerate(sizes)),
            f"operator complexity {sum(entries for _, entries in sizes) / max(sizes[0][1], 1):.2f}",
            f"{self.origin}; {smoother} smoother of degree {self.degree}; "
            f"the last level is {'inverted' if inverts else 'only smoothed'}",
        ]
        done = replace(self, summary="\n".join(lines))
        return Cycle(*hierarchy.finish(smoother, self.degree, inverts), done, hierarchy.order)


def _choose_coarsening(
    hierarchy: Hierarchy, A: SELLMatrix, block_size: int, modes: Any
) -> Coarsening:
    backend = hierarchy.backend
    if block_size == 1 and modes is None:
        return Classical(backend, hierarchy.level, hierarchy.is_hermitian)
    modes = read_modes(A, block_size, modes)
    hierarchy.use_blocks(block_size)
    return Aggregation(backend, modes)
