"""The matrices on the vertices, and the operator that runs a multigrid cycle for each space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, on_entries
from ...._csr.sums import multiply_magnitudes
from ...._operators.interface import Launch
from ...._operators.workspace import Vectors, Workspace, address_of
from ..cycle import Cycle
from ..multigrid.set_up import galerkin_product
from ..preconditioner import SetUp

# A diagonal entry has cancelled if it is under this share of the sum of its terms' magnitudes.
# With a wrong gradient, or with no curl in A, that share is over 0.1.
CANCELLED = 0.04


class NodalMatrix(NamedTuple):
    """A Galerkin product on the vertices, with a record of the cancellation in its rows."""

    csr: Csr
    magnitudes: Array  # for each row, the summed sizes of its terms
    cancelled: Array  # the count of rows in which most of the terms cancel, on the back end

    @classmethod
    def of(cls, backend: Backend, R: Csr, a: Csr, P: Csr, rounding: float) -> NodalMatrix:
        """Returns the symmetric part of R A P, without the rows that are only rounding error.

        With no mass term, nothing else is left of G^T A G. Its inverse would amplify that error.
        """
        product, xp = galerkin_product(backend, R, a, P), backend.xp
        magnitudes = None
        for factor in (P, a, R):
            magnitudes = multiply_magnitudes(backend, factor, magnitudes)
        shares, cancelled = xp.empty(R.shape[0], np.float64), xp.zeros(1, np.int64)
        backend.run(
            "measure_cancellation", (), len(shares),
            product, magnitudes, CANCELLED, shares, cancelled, grain=primitives.FOLDING,
        )  # fmt: skip
        data = xp.empty(len(product.data), np.float64)
        on_entries(backend, "remove_rounding", (), product, shares, rounding, data)
        return cls(product._replace(data=data), magnitudes, cancelled)


class NodalCycles(SetUp):
    """A block-diagonal operator of multigrid cycles on the vertices: the auxiliary spaces' solver.

    Its first block is for gradients, and the others for the components of a vector field.
    It takes only the contiguous vectors that a `Cycle` passes to its last level.
    """

    def __init__(self, gradients: Cycle, fields: Cycle, axes: int) -> None:
        super().__init__(fields.backend, fields.dtype, ((axes + 1) * fields.shape[0],) * 2)
        self._gradients, self._fields, self._axes = gradients, fields, axes

    def flipped(self, conjugate: bool) -> NodalCycles:
        return self  # which is real and symmetric

    def prepare(self, workspace: Workspace) -> Launch:
        gradients, fields = self._gradients.prepare(workspace), self._fields.prepare(workspace)
        stride = self._fields.shape[0] * workspace.count * workspace.dtype.itemsize

        def part(vectors: Vectors, space: int) -> Vectors:
            return vectors and workspace.vectors_at(address_of(vectors) + space * stride)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            for space, cycle in enumerate([gradients, *[fields] * self._axes]):
                cycle(part(x, space), part(y, space), part(out, space), alpha, beta)

        return launch
