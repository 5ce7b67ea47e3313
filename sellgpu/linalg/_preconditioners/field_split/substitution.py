"""Block substitution, which is how `field_split` is applied."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._base.types import Array
from ...._operators.algebra import Algebra, flip
from ...._operators.interface import ONE, ZERO, Launch, prepare_identity
from ...._operators.products import linear_map_of
from ...._operators.workspace import Vectors, Workspace
from ..preconditioner import SetUp


class BlockRow(NamedTuple):
    """One field's rows of a block triangular matrix."""

    unknowns: Array  # int32
    inverse: Algebra  # of the block on the diagonal
    couplings: dict[int, Algebra]  # the other blocks, by the fields of their columns


class Substitution(SetUp):
    """The inverse of a block triangular matrix. Each of `rows` couples only to those before it."""

    def __init__(self, rows: dict[int, BlockRow]) -> None:
        self._rows, inverses = rows, [row.inverse for row in rows.values()]
        dtype = np.result_type(*(inverse.dtype for inverse in inverses))
        size = sum(inverse.shape[0] for inverse in inverses)
        super().__init__(linear_map_of(inverses[0]).backend, dtype, (size, size))
        self.reads = tuple(map(linear_map_of, inverses))  # The user's may change.

    def flipped(self, conjugate: bool) -> Substitution:
        rows = {
            k: BlockRow(row.unknowns, flip(row.inverse, conjugate), {})
            for k, row in reversed(self._rows.items())
        }
        for k, row in self._rows.items():
            for j, block in row.couplings.items():
                rows[j].couplings[k] = flip(block, conjugate)
        return Substitution(rows)

    def prepare(self, workspace: Workspace) -> Launch:
        parts = {k: workspace.vectors(len(row.unknowns)) for k, row in self._rows.items()}
        r = workspace.vectors(max(len(row.unknowns) for row in self._rows.values()))

        def prepare_row(row: BlockRow, z: Vectors) -> Launch:
            size, unknowns = len(row.unknowns), self.backend.address(row.unknowns)
            gather = prepare_identity(workspace, size, sources=unknowns)
            scatter = prepare_identity(workspace, size, targets=unknowns)
            invert = linear_map_of(row.inverse).prepare(workspace)
            products = {j: linear_map_of(a).prepare(workspace) for j, a in row.couplings.items()}

            def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
                # z_k = inverse_k (x_k - sum of A_kj z_j)
                gather(x, None, r, ONE, ZERO)
                for j, product in products.items():
                    product(parts[j], r, r, -ONE, ONE)
                invert(r, None, z, ONE, ZERO)
                scatter(z, y, out, alpha, beta)

            return launch

        launches = [prepare_row(row, parts[k]) for k, row in self._rows.items()]

        def substitute(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            for launch in launches:
                launch(x, y, out, alpha, beta)

        return substitute
