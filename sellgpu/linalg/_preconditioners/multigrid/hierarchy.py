"""Collects multigrid's levels during the set-up, and stores their matrices for the cycle."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ...._base.types import Array, DType
from ...._csr.arrays import Csr
from ...._csr.blocks import fill_blocks
from ...._csr.permutation import Order
from ...._csr.reading import read_csr, to_scipy
from ...._csr.sums import multiply_magnitudes
from ...._csr.transposes import adjoint, conjugate_values
from ...._csr.values import cast, in_double
from ...._matrix import SELLMatrix, from_csr, given_options, stored_of
from ...._operators.interface import LinearMap
from ...._sell.convert import to_csr
from ...._sell.options import Options, parse_options
from ..cycle import Cycle, Level, with_order
from ..properties import Properties, properties_of
from ..smoother import Smoother, chebyshev_weights
from . import coarsest
from .level_matrix import GOOD_RATIO, LevelMatrix

SET_UP_ROUNDING = 2.0**-47  # a few dozen roundings in double precision
# The scaled matrix has no eigenvalue beyond 1, and the coarse levels take those below this.
LEAST_SMOOTHED = 0.15
# Below 2, these steps amplify nothing in the disc that holds a dominant matrix's eigenvalues.
JACOBI_WEIGHT = 1.5


class Settings(NamedTuple):
    """The arguments of `multigrid` that also hold for `refresh()`."""

    smoother: str
    degree: int
    options: Mapping[str, Any]  # for each level's `SELLMatrix`
    origin: str  # of the levels, in the words that `print` shows


class Finest(NamedTuple):
    """The matrix that a hierarchy starts from."""

    csr: Csr  # in double precision
    properties: Properties
    stored: SELLMatrix | None = None
    order: Order | None = None  # that of `csr`, if it is not the user's
    magnitudes: Array = None  # the summed sizes of each row's terms, if some have cancelled

    @classmethod
    def of(cls, A: SELLMatrix, keeps_order: bool) -> Finest:
        """Decodes and checks A. With `keeps_order`, it stays in the order in which it is stored."""
        stored = stored_of(A)
        order = stored.order if keeps_order else None
        layout = replace(stored.layout, order=None) if order else stored.layout
        csr = in_double(stored.backend, to_csr(stored.backend, layout))
        (properties := properties_of(A, lambda: csr, order)).check_finite()
        return cls(csr, properties, A, order)


def rounding_of(A: SELLMatrix) -> float:
    """Returns the relative error of each of the terms that a coarse entry is summed from."""
    return float(np.finfo(stored_of(A).layout.values.dtype).eps) / 2 + SET_UP_ROUNDING


class Hierarchy:
    """A multigrid hierarchy under construction: the finished `levels`, and the `last` matrix.

    The back end must be active throughout.
    """

    last: LevelMatrix

    def __init__(
        self, like: SELLMatrix, settings: Settings, finest: Finest, old: Sequence[Level] = ()
    ) -> None:
        """The levels get the dtype and the device of `like`, whose rounding errors they inherit.

        `old` are the levels for earlier values, whose sorting windows spare a search.
        """
        self.backend, self._dtype = stored_of(like).backend, like.dtype
        self._settings, self._old, self._rounding = settings, old, rounding_of(like)
        options = parse_options({k: v for k, v in settings.options.items() if k != "dtype"})
        self._options = options.over(given_options(like).placement(), None)
        self.levels: list[Level] = []
        self._sizes: list[tuple[int, int]] = []  # each level's unknowns and entries

        csr, self.properties, stored, self._order, magnitudes = finest
        # Chebyshev's polynomial grows quickly away from the real axis.
        self._smoother = settings.smoother if self.properties.is_hermitian else "jacobi"
        # For each row of the last level, the summed sizes of its terms from the finest.
        self._magnitudes: Array = magnitudes
        self._set_last(csr, stored)
        # In a conservation law with strong drift, it is the columns that the diagonal dominates.
        # The set-up then works on the adjoint, and only the levels are stored the other way.
        self._is_adjoint = False
        if not self.properties.is_hermitian and self.last.greatest_ratio > GOOD_RATIO:
            other = LevelMatrix.of(self.backend, adjoint(self.backend, csr))
            if 2 * other.greatest_ratio < self.last.greatest_ratio:
                self.last, self._is_adjoint = other, True
        if magnitudes is None:
            self._magnitudes = self.last.row_sums

    @property
    def unknowns(self) -> int:
        return self.last.csr.shape[0]

    def use_blocks(self, size: int) -> None:
        """Says how many unknowns each node of the last level has."""
        if size != self.last.block_size:
            csr = fill_blocks(self.backend, self.last.csr, size)
            self.last = self.last._replace(csr=csr, block_size=size)

    def product_with_last(self) -> LinearMap:
        return with_order(stored_of(self._store_last()), None if self.levels else self._order)

    def add(
        self,
        R: Csr,
        P: Csr,
        coarse: Csr,
        block_size: int,
        stored_transfers: Sequence[SELLMatrix] = (),
        stored_coarse: SELLMatrix | None = None,
    ) -> None:
        """Finishes the last level, and starts a coarser one. What is stored already is reused."""
        transfers = stored_transfers or [self._store(m, self.last.suits_single) for m in (R, P)]
        self._finish_last(*transfers, (self.last.block_size, block_size))
        spread = multiply_magnitudes(self.backend, P, scale=self._magnitudes)
        self._magnitudes = multiply_magnitudes(self.backend, R, spread)
        self._set_last(coarse, stored_coarse, block_size)

    def cycle(self, largest_inverted: int) -> Cycle:
        """Ends the set-up. The last level is inverted, or if it is too large only smoothed."""
        backend, inverse = self.backend, None
        if 0 < self.unknowns <= largest_inverted:
            a = to_scipy(backend, self.oriented(self.last.csr)).toarray()
            dense = coarsest.invert(a, backend.to_host(self._magnitudes), self._rounding)
            inverse = self._store(read_csr(backend, scipy.sparse.csr_array(dense), None), False)
        else:
            self._finish_last()
        backend.synchronize()  # from here on any stream may use the levels
        cycle, sizes, settings = (
            Cycle(self.levels, inverse, self._order),
            self._sizes,
            self._settings,
        )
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

    def oriented(self, csr: Csr) -> Csr:
        """Turns a matrix that the set-up works on into one that the cycle uses, or back."""
        return adjoint(self.backend, csr) if self._is_adjoint else csr

    def _set_last(self, csr: Csr, stored: SELLMatrix | None, block_size: int = 1) -> None:
        last = LevelMatrix.of(self.backend, csr, self._magnitudes, self._rounding)
        if not last.is_finite:
            raise ValueError(f"level {len(self.levels)} of the hierarchy is not finite")
        self.last = last._replace(block_size=block_size)
        self._stored_last = stored
        self._sizes.append((csr.shape[0], len(csr.indices)))

    def _finish_last(self, *transfers: Any) -> None:
        """`transfers` are the fields of `Level` from `restrict` on."""
        inverse, degree = self.last.inverse_diagonal, self._settings.degree
        if self._is_adjoint and inverse.dtype.kind == "c":
            inverse = conjugate_values(self.backend, inverse)
        weights = [JACOBI_WEIGHT] * degree
        if self._smoother == "chebyshev":
            weights = chebyshev_weights(LEAST_SMOOTHED, 1, degree)
        A = self._store_last()
        self.levels.append(Level(A, Smoother(self._narrowed(inverse), weights), *transfers))

    def _store_last(self) -> SELLMatrix:
        """Returns the last matrix in SELL form, which it needs only if it is to be smoothed."""
        depth = len(self.levels)
        # A coarse level of an indefinite matrix may have a zero by chance, and skips that row.
        if depth == 0 and (row := self.properties.first_zero_diagonal) is not None:
            raise ValueError(
                f"the diagonal of A holds 0.0 in row {row}, so multigrid cannot smooth it"
            )
        if self._stored_last is None:
            old = self._old[depth].A if depth < len(self._old) else None
            sigma = stored_of(old).layout.profile.sigma if isinstance(old, SELLMatrix) else None
            csr = self.oriented(self.last.csr)
            self._stored_last = self._store(csr, self.last.suits_single, sigma)
        return self._stored_last

    def _narrowed(self, values: Array) -> Array:
        dtype: DType = np.result_type(self._dtype, 1j if values.dtype.kind == "c" else 1.0)
        return cast(self.backend, values, dtype, "dtype")

    def _store(self, csr: Csr, in_single: bool, sigma: int | None = None) -> SELLMatrix:
        chosen = Options(storage_dtype="float32" if in_single else None, sigma=sigma)
        options = self._options.over(chosen, None)
        return from_csr(csr._replace(data=self._narrowed(csr.data)), options, self.backend)
