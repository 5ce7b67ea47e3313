"""Solves with the factors (I + L) D (I + U), stage by stage."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .... import _primitives as primitives
from ...._backends import Backend
from ...._backends.limits import LANES
from ...._backends.protocol import BoundKernel
from ...._base.types import Array
from ...._csr.arrays import Csr
from ...._csr.transposes import conjugate_values, transpose
from ...._operators.interface import ONE, ZERO, Launch, prepare_identity
from ...._operators.workspace import Vectors, Workspace, address_of
from ..preconditioner import SetUp
from .pattern import FactorPattern
from .stages import group_stages

ENTRIES_PER_LANE = 4


class FactorValues(NamedTuple):
    """The values of L and U, and the inverse of D, in the order of a `FactorPattern`."""

    lower: Array
    upper: Array
    inverse_pivots: Array


class Factors(SetUp):
    """Incomplete factors, as the operator that solves with them.

    One application moves 12 bytes for each entry, and 10 vectors.
    """

    def __init__(self, backend: Backend, pattern: FactorPattern, values: FactorValues) -> None:
        """It waits for the device, so that any stream may then use it."""
        super().__init__(backend, values.lower.dtype, pattern.lower.shape)
        self.pattern, self.values = pattern, values
        self._rows = np.diff(backend.to_host(pattern.starts))  # of each stage
        self._team_bits = [self._choose_teams(half) for half in (pattern.lower, pattern.upper)]

    def _choose_teams(self, triangle: Csr) -> Array:
        """Returns, for each stage, log2 of the number of lanes that share a row."""
        ends = primitives.gather(self.backend, triangle.indptr, self.pattern.starts)
        lanes = np.diff(self.backend.to_host(ends)) / self._rows / ENTRIES_PER_LANE
        most = 1 if self.backend.limits.is_cpu else LANES
        return np.ceil(np.log2(lanes.clip(1, most))).astype(int)

    def prepare(self, workspace: Workspace) -> Launch:
        n, address, pattern = self.shape[0], self.backend.address, self.pattern
        work = workspace.vectors(n)
        # Both permutations run through A's own order, so that their memory accesses coalesce.
        enter = prepare_identity(workspace, n, targets=address(pattern.rows.places))
        leave = prepare_identity(workspace, n, sources=address(pattern.columns.places))
        forward, backward = (
            self._bind(upper, workspace, address_of(work)) for upper in (False, True)
        )
        kernels = forward + backward[::-1]

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            enter(x, None, work, ONE, ZERO)
            for kernel in kernels:
                kernel()
            leave(work, y, out, alpha, beta)

        return launch

    def _bind(self, is_upper: bool, workspace: Workspace, work: int) -> list[BoundKernel]:
        pattern, values, bits = self.pattern, self.values, self._team_bits[is_upper]
        if is_upper:
            triangle, pivots = pattern.upper._replace(data=values.upper), values.inverse_pivots
        else:
            triangle, pivots = pattern.lower._replace(data=values.lower), None
        items = (self._rows << bits) * workspace.count
        return [
            self.backend.bind_arrays(
                "substitute", (self.dtype, workspace.dtype), group.threads,
                pattern.starts[group.first :], group.stages,
                int(bits[group.first :][: group.stages].max()),
                triangle, pivots, workspace.count, work, grain=group.grain,
            )
            for group in group_stages(self.backend, items.tolist())
        ]  # fmt: skip

    def flipped(self, conjugate: bool) -> Factors:
        pattern, values = self.pattern, self.values
        with (backend := self.backend).activate():
            lower = transpose(backend, pattern.upper._replace(data=values.upper)).data
            upper = transpose(backend, pattern.lower._replace(data=values.lower)).data
            values = FactorValues(lower, upper, values.inverse_pivots)
            if conjugate and self.dtype.kind == "c":
                values = FactorValues(*(conjugate_values(backend, part) for part in values))
            pattern = pattern._replace(rows=pattern.columns, columns=pattern.rows)
            return Factors(backend, pattern, values)
