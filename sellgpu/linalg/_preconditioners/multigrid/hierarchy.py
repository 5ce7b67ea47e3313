"""Builds the levels of a cycle one by one, from whatever gives the steps between them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse

from .... import _primitives as primitives
from ...._base.types import Array, DType
from ...._csr.arrays import Csr
from ...._csr.blocks import fill_blocks
from ...._csr.reading import read_csr, to_scipy
from ...._csr.transposes import adjoint, conjugate_values
from ...._csr.values import cast, in_double
from ...._matrix import SELLMatrix, csr_of, from_csr, given_options, stored_of
from ...._operators.products import linear_map_of
from ...._sell.convert import to_csr
from ...._sell.options import Options
from ..cycle import Level, with_order
from ..diagonal import multiply_magnitudes
from ..smoother import Smoother, chebyshev_weights
from . import coarsest
from .galerkin import Coarsening, Step, galerkin
from .survey import GOOD_RATIO, Survey

SMALL = 150  # unknowns, which are inverted sooner than they are coarsened
MOST_LEVELS = 30
SET_UP_ROUNDING = 2.0**-47  # a few dozen roundings in double precision
# The scaled matrix has no eigenvalue beyond 1, and the coarse levels take those below this.
LEAST_SMOOTHED = 0.15
# Below 2, these steps amplify nothing in the disc that holds a dominant matrix's eigenvalues.
JACOBI_WEIGHT = 1.5


class Hierarchy:
    """The levels so far, and the matrix of the next. Its back end must be active throughout."""

    def __init__(self, top: SELLMatrix, options: Options, keeps_order: bool) -> None:
        """`options` are for the coarse levels. `keeps_order` works in the order of `top`."""
        stored = stored_of(top)
        self.backend, self._dtype = stored.backend, top.dtype
        eps = float(np.finfo(stored.layout.values.dtype).eps)
        self._rounding = eps / 2 + SET_UP_ROUNDING
        self._options = options.over(given_options(top).placement(), None)
        self.order = stored.order if keeps_order else None
        self.sizes: list[tuple[int, int]] = []  # each level's unknowns and entries
        self.sigmas: dict[int, int] = {}  # by level, where an earlier search has found them
        self._levels: list[tuple[SELLMatrix, Array, SELLMatrix | None, SELLMatrix | None]] = []
        layout = replace(stored.layout, order=None) if self.order else stored.layout
        # The magnitudes on the finest level that have gone into each row of this one.
        self._weights: Array = None
        self.level: Survey
        self._enter(in_double(self.backend, to_csr(self.backend, layout)), top)
        self.is_hermitian = self.level.is_hermitian(self.backend, 1e3 * eps)
        # In a conservation law with strong drift, it is the columns that the diagonal dominates.
        # All is then worked out for the adjoint, and only the levels are stored the other way.
        self._is_adjoint = False
        if not self.is_hermitian and self.level.greatest_ratio > GOOD_RATIO:
            other = Survey.of(self.backend, adjoint(self.backend, self.level.csr))
            if 2 * other.greatest_ratio < self.level.greatest_ratio:
                self.level, self._is_adjoint = other, True
        self._weights = self.level.row_sums

    @property
    def unknowns(self) -> int:
        return self.level.csr.shape[0]

    def use_blocks(self, size: int) -> None:
        """Says how many unknowns each node of this level has."""
        self.level = self.level._replace(
            csr=fill_blocks(self.backend, self.level.csr, size), block_size=size
        )

    def coarsen(self, coarsening: Coarsening) -> None:
        """Adds levels for as long as that pays."""
        while self.unknowns > SMALL and len(self._levels) < MOST_LEVELS:
            self._check_diagonal()
            A = with_order(linear_map_of(self._matrix()), None if self._levels else self.order)
            if (step := coarsening.step(self.level, A)) is None:
                return
            R, P = (self._convert(csr, self.level.suits_single) for csr in (step.R, step.P))
            self._descend(step, R, P)
            del step

    def descend_again(self, R: SELLMatrix, P: SELLMatrix, block_size: int) -> None:
        """Adds a level with transfers that `coarsen` has made for the same pattern."""
        self._check_diagonal()
        r, p = (in_double(self.backend, csr_of(transfer)) for transfer in (R, P))
        self._descend(galerkin(self.backend, self.level, p, r, block_size), R, P)

    def descend_to(self, coarse: SELLMatrix, R: SELLMatrix, P: SELLMatrix) -> None:
        """Adds a level that was made elsewhere."""
        self._check_diagonal()
        p, r, csr = (in_double(self.backend, csr_of(matrix)) for matrix in (P, R, coarse))
        self._descend(Step(p, r, self._oriented(csr), 1), R, P, coarse)

    def finish(
        self, smoother: str, degree: int, inverts: bool
    ) -> tuple[list[Level], SELLMatrix | None]:
        """Returns the levels that are smoothed, and the inverse of the last if it `inverts`."""
        backend, inverse = self.backend, None
        if inverts:
            a = to_scipy(backend, self._oriented(self.level.csr)).toarray()
            dense = coarsest.invert(a, backend.to_host(self._weights), self._rounding)
            inverse = self._convert(read_csr(backend, scipy.sparse.csr_array(dense), None), False)
        else:
            self._check_diagonal()
            self._levels.append((self._matrix(), self._inverse_diagonal(), None, None))
        weights = [JACOBI_WEIGHT] * degree
        if smoother == "chebyshev":
            weights = chebyshev_weights(LEAST_SMOOTHED, 1, degree)
        backend.synchronize()  # from here on any stream may use them
        return [Level(A, Smoother(d, weights), R, P) for A, d, R, P in self._levels], inverse

    def _descend(
        self, step: Step, R: SELLMatrix, P: SELLMatrix, coarse: SELLMatrix | None = None
    ) -> None:
        self._levels.append((self._matrix(), self._inverse_diagonal(), R, P))
        spread = multiply_magnitudes(self.backend, step.P, scale=self._weights)
        self._weights = multiply_magnitudes(self.backend, step.R, spread)
        self._enter(step.coarse, coarse)
        self.level = self.level._replace(block_size=step.block_size)

    def _enter(self, csr: Csr, converted: SELLMatrix | None) -> None:
        self.level = Survey.of(self.backend, csr, self._weights, self._rounding)
        self._converted = converted
        self.sizes.append((csr.shape[0], len(csr.indices)))
        if (row := self.level.first_not_finite) is None:
            return
        if self._levels:
            raise ValueError(f"level {len(self._levels)} of the hierarchy is not finite")
        raise ValueError(f"row {self._users_row(row)} of A holds a value that is not finite")

    def _check_diagonal(self) -> None:
        """A coarse level of an indefinite matrix may have a zero by chance, and does without."""
        if not self._levels and (row := self.level.first_zero_diagonal) is not None:
            raise ValueError(
                f"the diagonal of A holds 0.0 in row {self._users_row(row)}, so multigrid cannot "
                "smooth it"
            )

    def _users_row(self, row: int) -> int:
        return primitives.element(self.backend, self.order.rows, row) if self.order else row

    def _matrix(self) -> SELLMatrix:
        if self._converted is None:
            csr, sigma = self._oriented(self.level.csr), self.sigmas.get(len(self._levels))
            self._converted = self._convert(csr, self.level.suits_single, sigma)
        return self._converted

    def _inverse_diagonal(self) -> Array:
        inverse = self.level.inverse
        if self._is_adjoint and inverse.dtype.kind == "c":
            inverse = conjugate_values(self.backend, inverse)
        return self._narrowed(inverse)

    def _oriented(self, csr: Csr) -> Csr:
        return adjoint(self.backend, csr) if self._is_adjoint else csr

    def _narrowed(self, values: Array) -> Array:
        dtype: DType = np.result_type(self._dtype, 1j if values.dtype.kind == "c" else 1.0)
        return cast(self.backend, values, dtype, "dtype")

    def _convert(self, csr: Csr, in_single: bool, sigma: int | None = None) -> SELLMatrix:
        chosen = Options(storage_dtype="float32" if in_single else None, sigma=sigma)
        options = self._options.over(chosen, None)
        return from_csr(csr._replace(data=self._narrowed(csr.data)), options, self.backend)
