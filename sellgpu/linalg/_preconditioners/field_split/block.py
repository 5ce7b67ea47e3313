"""One block on the diagonal: whether it needs multigrid, and its approximate inverse."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .... import _primitives as primitives
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.values import cast
from ...._matrix import SELLMatrix, stored_like, stored_of
from ...._operators.algebra import Algebra, converter_of
from ..cycle import Cycle, Level
from ..diagonal import diagonal_matrix
from ..multigrid import multigrid
from ..multigrid.components import separate_components
from ..multigrid.level_matrix import GOOD_RATIO, LevelMatrix
from ..preconditioner import Preconditioner
from ..smoother import Smoother, chebyshev_weights
from .slivers import invert_clusters

DOMINANT = 1.5  # With no greater ratio of a row's sum to its diagonal, the diagonal is enough.
# These steps reduce an error to 1% for the eigenvalues from 0.07 up, such as a mass matrix has.
RELAXATION = chebyshev_weights(0.07, 1, 10)
# A block is elliptic if they leave over this fraction of an error, in over that share of its rows.
UNRELAXED, ELLIPTIC_SHARE = 0.05, 0.02
POLYNOMIAL = chebyshev_weights(0.1, 1, 3)
L1_FACTOR = 2  # The inverse of a mass matrix is about this times that of its l1 diagonal.


class Block:
    """A square matrix that is to be inverted approximately. The back end must be active.

    It is *elliptic* if relaxation leaves smooth errors, as for a Laplacian. Otherwise, as for a
    mass matrix, its inverse resembles `inverse_factor * inverse_diagonal`, where the diagonal has
    the sums of the rows' magnitudes.

    `signs` are those of the diagonal entries. `loads` is a uniform load: that l1 diagonal, with 0
    in the rows that a boundary condition fixes.
    """

    def __init__(self, like: SELLMatrix, csr: Csr, seeks_slivers: bool = True) -> None:
        """Its operators get the dtype and the device of `like`."""
        self._like, self._backend = like, stored_of(like).backend
        backend, rows, dtype = self._backend, csr.shape[0], np.result_type(like.dtype, np.float64)
        csr = csr._replace(data=backend.asarray(csr.data, dtype))
        level = LevelMatrix.of(backend, csr)
        if not level.is_finite:
            raise ValueError("a Schur complement of A overflows, or schur is not finite")
        self.diagonal, self.inverse_diagonal = level.diagonal, level.inverse_diagonal
        probes = [backend.xp.empty(rows, dtype) for _ in range(3)]
        arrays = level.diagonal, level.row_sums, level.inverse_diagonal, *probes
        backend.run("make_probes", (dtype,), rows, *arrays, grain=primitives.LIGHT)
        self.signs, self.loads, noise = probes

        self._matrix = self._sliver_inverses = None
        self.is_elliptic, self.description, self.inverse_factor = False, "diagonal", 1
        if level.greatest_ratio > DOMINANT:
            csr, numbering = separate_components(backend, csr)
            self._matrix = stored_like(like, csr)
            self.is_elliptic = self._resists_relaxation(self._matrix, noise)
            self.inverse_factor = 1 if self.is_elliptic else L1_FACTOR
            self.description = "multigrid" if self.is_elliptic else "polynomial"
            self.description += f" on {numbering} components" if numbering else ""
        if seeks_slivers and self.is_elliptic and level.greatest_ratio > GOOD_RATIO:
            self._sliver_inverses = invert_clusters(backend, csr, self.diagonal, self.loads)
            self.description += (
                "" if self._sliver_inverses is None else " with exact solves on slivers"
            )

    @cached_property
    def inverse(self) -> Algebra:
        if self._matrix is None:
            return stored_like(self._like, diagonal_matrix(self._backend, self.inverse_diagonal))
        if self._sliver_inverses is not None:
            # Solve on the clusters, take a cycle on the residual, and solve on them again.
            A, backend = self._matrix, self._backend
            C = converter_of(A)(self._sliver_inverses.astype(A.dtype))
            one = stored_like(
                A, diagonal_matrix(backend, primitives.full(backend, A.shape[0], 1, A.dtype))
            )
            return C + (one - C @ A) @ multigrid(A) @ (one - A @ C)
        if self.is_elliptic:
            return multigrid(self._matrix)
        narrowed = cast(self._backend, self.inverse_diagonal, self._like.dtype, "dtype")
        cycle = Cycle([Level(self._matrix, Smoother(narrowed, POLYNOMIAL))], None, None)
        return Preconditioner.of(cycle, None, lambda source, old: old, self._like)

    def _resists_relaxation(self, A: SELLMatrix, x: Array) -> bool:
        """Relaxes A x = 0, and returns whether that leaves much of x in many rows."""
        backend, rows = self._backend, len(x)
        x = Smoother(self.inverse_diagonal, RELAXATION).relaxed(stored_of(A), x)
        arguments = self.diagonal, x, UNRELAXED, (count := backend.xp.zeros(1, np.int64))
        backend.run("count_unrelaxed", (x.dtype,), rows, *arguments, grain=primitives.FOLDING)
        return primitives.last(backend, count) > ELLIPTIC_SHARE * rows
