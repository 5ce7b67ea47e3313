"""One level's matrix during the set-up, with the diagonal that its smoother divides by."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._base.types import Array
from ...._csr.arrays import Csr, on_rows
from ...._csr.sums import multiply_magnitudes
from .numbering import Numbering
from .rows import Rows

# A row of a discrete Laplacian has twice its diagonal, which no other weights would improve on.
GOOD_RATIO = 3
# Single precision then costs no iteration, unless the mesh alone has a condition number of 10^8.
MOST_CONTRAST, LEAST_SINGLE, GREATEST_SINGLE = 1e6, 1e-25, 1e30


class LevelMatrix(NamedTuple):
    """A rank's rows of a level's matrix in double precision, with their diagonal and their sums.

    The numbers and the flags are those of the whole matrix.
    """

    backend: Backend
    csr: Csr
    columns: Numbering
    diagonal: Array
    row_sums: Array  # of the magnitudes
    inverse_diagonal: Array  # the smoother's, which leaves the matrix no eigenvalue beyond 1
    longest: int  # a bound on the length of a row
    greatest_ratio: float  # of a row's sum to its diagonal entry
    is_finite: bool
    suits_single: bool  # whether it may be stored in single precision
    block_size: int = 1  # the unknowns of a node, whose blocks are full

    @classmethod
    def of(cls, backend: Backend, csr: Csr) -> LevelMatrix:
        """Takes a matrix that is whole in this process."""
        return cls.of_rows(Rows.whole(backend, csr))

    @classmethod
    def of_rows(cls, matrix: Rows, magnitudes: Array = None, rounding: float = 0.0) -> LevelMatrix:
        """A row whose sum is at most `rounding * magnitudes[row]` counts as zeros.

        The smoother's diagonal is l1-Jacobi's (Baker et al., *SIAM J. Sci. Comput.* 33, 2011).
        Any weights on the columns give such a bound, by Gershgorin's theorem. Where unknowns have
        different units, those that scale the diagonal to 1 give a closer one.
        """
        csr, columns, _ = matrix
        backend, ranks = columns.backend, columns.ranks
        xp, rows, dtype = backend.xp, csr.shape[0], csr.data.dtype
        diagonal, inverse, sums = (xp.empty(rows, kind) for kind in (dtype, dtype, np.float64))
        # They are `RowSumFindings` in multigrid/level_matrix.cuh, and one for the weighted sums.
        cells = primitives.findings(backend, 6)
        results = diagonal, sums, inverse, cells
        on_rows(backend, "sum_level_rows", (dtype,), csr, magnitudes, rounding, *results, waves=2)
        # As in the kernel, NOTHING is the greatest unsigned number and less than any other finding.
        parts = [*zip(*ranks.gather(backend.to_host(cells).tolist()), strict=True)]
        not_finite, least_bits = (min(part, key=lambda bits: bits % 2**64) for part in parts[:2])
        sum_bits, ratio_bits, longest, _ = map(max, parts[2:])
        bits = struct.pack("3q", least_bits, sum_bits, ratio_bits)
        least, greatest, ratio = struct.unpack("3d", bits)
        if ratio > GOOD_RATIO:
            roots, reciprocals = diagonal_roots(backend, diagonal)
            weighted = multiply_magnitudes(backend, csr, columns.extended(reciprocals), roots)
            weighing = (dtype,), rows, diagonal, weighted, (cell := cells[-1:])
            backend.run("compare_sums", *weighing, grain=primitives.FOLDING)
            if not columns.is_whole:
                backend.assign(
                    cell, backend.asarray(np.max(ranks.gather(backend.to_host(cell)), 0))
                )
            backend.run("invert_better_sums", *weighing, ratio_bits, inverse)
        suits = least > LEAST_SINGLE and greatest < min(GREATEST_SINGLE, MOST_CONTRAST * least)
        flags = not_finite == primitives.NOTHING, suits
        return cls(backend, csr, columns, diagonal, sums, inverse, longest, ratio, *flags)

    @property
    def rows(self) -> Rows:
        return Rows(self.csr, self.columns, self.longest)


def diagonal_roots(backend: Backend, diagonal: Array) -> list[Array]:
    """Returns the square roots of its magnitudes, and their reciprocals. A zero gets 1."""
    results = [backend.xp.empty(len(diagonal), np.float64) for _ in range(2)]
    backend.run("take_roots", (diagonal.dtype,), len(diagonal), diagonal, *results)
    return results
