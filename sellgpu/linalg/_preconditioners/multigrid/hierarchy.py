"""Collects multigrid's levels during the set-up, and stores their matrices for the cycle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._base.types import Array
from ...._csr.blocks import fill_blocks
from ...._csr.sums import multiply_magnitudes
from ...._csr.transposes import conjugate_values
from ...._matrix import SELLMatrix, stored_of
from ...._operators.algebra import Algebra
from ...._operators.interface import LinearMap
from ...._operators.products import linear_map_of
from ..cycle import Cycle, Level, with_order
from ..smoother import Smoother, chebyshev_weights
from . import coarsest
from .finest import Finest
from .level_matrix import GOOD_RATIO, LevelMatrix
from .rows import Rows
from .storage import Storage

SET_UP_ROUNDING = 2.0**-47  # a few dozen roundings in double precision
# The scaled matrix has no eigenvalue beyond 1, and the coarse levels take those below this.
LEAST_SMOOTHED = 0.15
# Below 2, these steps amplify nothing in the disc that holds a dominant matrix's eigenvalues.
JACOBI_WEIGHT = 1.5


class Settings(NamedTuple):
    """The arguments of `multigrid` that also hold for `refresh()`."""

    smoother: str
    degree: int
    options: Mapping[str, Any]  # those of `SELLMatrix`
    origin: str  # of the levels, in the words that `print` shows


def rounding_of(A: SELLMatrix) -> float:
    """Returns the relative error of each of the terms that a coarse entry is summed from."""
    return float(np.finfo(stored_of(A).layout.values.dtype).eps) / 2 + SET_UP_ROUNDING


def _adjoint(matrix: Rows) -> Rows:
    return matrix.adjoint().summed_at_owners(matrix.columns)


class Hierarchy:
    """A multigrid hierarchy under construction: the finished `levels`, and the `last` matrix.

    The back end must be active throughout, and all ranks make the same calls.
    """

    last: LevelMatrix
    _stored_last: Algebra | None

    def __init__(self, like: SELLMatrix, settings: Settings, finest: Finest) -> None:
        """The levels get the dtype and the device of `like`, whose rounding errors they inherit."""
        self.backend, self._storage = stored_of(like).backend, Storage(like, settings.options)
        self._settings, self._rounding = settings, rounding_of(like)
        self.levels: list[Level] = []
        self._sizes: list[tuple[int, int]] = []  # each level's unknowns and entries

        csr, self.properties, columns, stored, self._order, magnitudes = finest
        self.ranks = columns.ranks
        # Chebyshev's polynomial grows quickly away from the real axis.
        self._smoother = settings.smoother if self.properties.is_hermitian else "jacobi"
        # For each row of the last level, the summed sizes of its terms from the finest.
        self._magnitudes: Array = magnitudes
        self._set_last(Rows(csr, columns), stored)
        # A small matrix is bound by its launches, of which the cycle's own form needs fewer.
        is_small = self.backend.limits.is_latency_bound(len(csr.indices))
        if stored is like and is_small and not self._order:
            self._stored_last = None
        # In a conservation law with strong drift, it is the columns that the diagonal dominates.
        # The set-up then works on the adjoint, and only the levels are stored the other way.
        self._is_adjoint = False
        if not self.properties.is_hermitian and self.last.greatest_ratio > GOOD_RATIO:
            other = LevelMatrix.of_rows(_adjoint(self.last.rows))
            if 2 * other.greatest_ratio < self.last.greatest_ratio:
                self.last, self._is_adjoint = other, True
        if magnitudes is None:
            self._magnitudes = self.last.row_sums

    @property
    def unknowns(self) -> int:
        return self.last.columns.total

    def use_blocks(self, size: int) -> None:
        """Says how many unknowns each node of the last level has. A rank's blocks are full."""
        if size != self.last.block_size:
            csr = fill_blocks(self.backend, self.last.csr, size)
            is_filled = any(self.ranks.gather(csr is not self.last.csr))
            longest = self.last.longest * (size**2 if is_filled else 1)
            self.last = self.last._replace(csr=csr, block_size=size, longest=longest)

    def product_with_last(self) -> LinearMap:
        return with_order(linear_map_of(self._store_last()), None if self.levels else self._order)

    def add(
        self,
        R: Rows,
        P: Rows,
        coarse: Rows,
        block_size: int,
        stored_transfers: Sequence[Algebra] = (),
        stored_coarse: SELLMatrix | None = None,
    ) -> None:
        """Finishes the last level, and starts a coarser one. What is stored already is reused.

        `R` is the rank's columns of the restriction.
        """
        transfers = stored_transfers or self._store_transfers(R, P)
        self._finish_last(*transfers, (self.last.block_size, block_size))
        spread = multiply_magnitudes(self.backend, P.csr, scale=self._magnitudes)
        P.columns.collect(sums := multiply_magnitudes(self.backend, R.csr, spread), np.add)
        self._magnitudes = sums[: P.columns.own]
        self._set_last(coarse, stored_coarse, block_size)

    def cycle(self, largest_inverted: int) -> Cycle:
        """Ends the set-up. The last level is inverted, or if it is too large only smoothed."""
        backend, inverse = self.backend, None
        if 0 < self.unknowns <= largest_inverted:
            rows = coarsest.invert(self.oriented(self.last.rows), self._magnitudes, self._rounding)
            inverse = self._storage.store(rows, False)
        else:
            self._finish_last()
        backend.synchronize()  # from here on any stream may use the levels
        cycle = Cycle(self.levels, inverse, self._order)
        sizes, settings = self._sizes, self._settings
        lines = [
            f"<{cycle.shape[0]}x{cycle.shape[1]} multigrid of {cycle.dtype}, {backend.name}>",
            f"{'level':>5} {'unknowns':>13} {'entries':>15}",
            *(f"{depth:5} {rows:13,} {entries:15,}" for depth, (rows, entries) in enumerate(sizes)),
            f"operator complexity {sum(entries for _, entries in sizes) / max(sizes[0][1], 1):.2f}",
            f"{settings.origin}; {self._smoother} smoother of degree {settings.degree}; "
            f"the last level is {'only smoothed' if inverse is None else 'inverted'}",
        ]
        cycle.description = "\n".join(lines)
        return cycle

    def oriented(self, matrix: Rows) -> Rows:
        """Turns a matrix that the set-up works on into one that the cycle uses, or back."""
        return _adjoint(matrix) if self._is_adjoint else matrix

    def _set_last(self, matrix: Rows, stored: Algebra | None, block_size: int = 1) -> None:
        last = LevelMatrix.of_rows(matrix, self._magnitudes, self._rounding)
        if not last.is_finite:
            raise ValueError(f"level {len(self.levels)} of the hierarchy is not finite")
        self.last = last._replace(block_size=block_size)
        self._stored_last = stored
        self._sizes.append((self.unknowns, matrix.count_entries()))

    def _finish_last(self, *transfers: Any) -> None:
        """`transfers` are the fields of `Level` from `restrict` on."""
        inverse, degree = self.last.inverse_diagonal, self._settings.degree
        if self._is_adjoint and inverse.dtype.kind == "c":
            inverse = conjugate_values(self.backend, inverse)
        weights = (JACOBI_WEIGHT,) * degree
        if self._smoother == "chebyshev":
            weights = chebyshev_weights(LEAST_SMOOTHED, 1, degree)
        A = self._store_last()
        with self.ranks.all_or_none():
            smoother = Smoother(self._storage.narrowed(inverse), weights)
        self.levels.append(Level(A, smoother, *transfers))

    def _store_last(self) -> Algebra:
        """Returns the last matrix as the cycle has it, if it is to be smoothed."""
        depth = len(self.levels)
        # A coarse level of an indefinite matrix may have a zero by chance, and skips that row.
        if depth == 0 and (row := self.properties.first_zero_diagonal) is not None:
            raise ValueError(
                f"the diagonal of A holds 0.0 in row {row}, so multigrid cannot smooth it"
            )
        if self._stored_last is None:
            suits_single = depth > 0 and self.last.suits_single
            self._stored_last = self._storage.store(self.oriented(self.last.rows), suits_single)
        return self._stored_last

    def _store_transfers(self, R: Rows, P: Rows) -> list[Algebra]:
        if P.columns.is_whole:
            return [self._storage.store(matrix, self.last.suits_single) for matrix in (R, P)]
        # A rank restricts its own rows, and sends only sums for coarse unknowns.
        prolong = self._storage.store(P, self.last.suits_single)
        with self.ranks.all_or_none():
            return [prolong.H, prolong]
