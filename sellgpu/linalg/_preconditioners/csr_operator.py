"""A matrix that is multiplied in CSR form, for the levels of a cycle.

A level gets a few dozen products, which do not repay a conversion to SELL. Its kernel also takes a
smoother's step on each result, which spares a launch and a pass over the vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._backends.limits import LANES
from ..._backends.protocol import Grain
from ..._base.indexing import ceil_div
from ..._base.types import Array, DType
from ..._csr.arrays import Csr, team_size
from ..._csr.reading import to_scipy
from ..._csr.transposes import adjoint, transpose
from ..._operators.algebra import Algebra, Convert, converter_of
from ..._operators.interface import ZERO, Launch, LinearMap
from ..._operators.products import linear_map_of
from ..._operators.workspace import Vectors, Workspace, address_of

BATCH = 4  # entries that a lane loads at once, as in precondition/csr_product.cuh
MOST_BATCHES = 32  # of a lane, beyond which one row would hold up a whole product
ENTRIES_PER_THREAD = 1 << 16  # of a CPU

# Takes the addresses x, y and out, then alpha and beta, and then diagonal, weight, start and
# stepped. It gives out = r = alpha * A @ x + beta * y, and stepped = start + weight * diagonal * r.
# Any of y, out, start and stepped may be None.
ProductWithStep: TypeAlias = Callable[..., None]


class CsrMap(LinearMap):
    """The product with a `Csr`, for contiguous vectors. Its values may be narrower than `dtype`."""

    reads = ()  # no other map, as `changes.py` wants to know

    def __init__(self, backend: Backend, csr: Csr, dtype: DType) -> None:
        super().__init__(backend, dtype, csr.shape)
        self.csr = csr

    def entries(self) -> Csr:
        if self.csr.data.dtype == self.dtype:
            return self.csr
        return self.csr._replace(data=self.backend.copy(self.csr.data, self.dtype))

    def prepare(self, workspace: Workspace) -> Launch:
        product = self.prepare_with_step(workspace, is_written=False)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            product(*map(address_of, (x, y, out)), alpha, beta, None, ZERO, None, None)

        return launch

    def prepare_with_step(self, workspace: Workspace, is_written: bool = True) -> ProductWithStep:
        """If the matrix `is_written` in full, its loads need not wait for the kernel before."""
        backend, csr, count = self.backend, workspace.hold(self.csr), workspace.count
        width, entries = min(count, 2), len(csr.indices)
        groups = ceil_div(count, width)
        lanes = max(_lanes_for(backend, csr) >> groups.bit_length() - 1, 1)
        jobs, is_early = self.shape[0] * groups, backend.limits.is_latency_bound(entries * groups)
        per_thread = ENTRIES_PER_THREAD * self.shape[0] // (entries + 1) + 1
        return backend.bind_arrays(
            "multiply_csr", (csr.data.dtype, workspace.dtype, width), jobs * lanes,
            jobs, count, csr, grain=Grain(per_thread, 256, is_early=is_written and is_early),
        )  # fmt: skip


class CsrOperator(Algebra):
    """A `CsrMap` as an operator."""

    def __init__(self, backend: Backend, csr: Csr, dtype: DType, convert: Convert) -> None:
        super().__init__(linear_map := CsrMap(backend, csr, dtype), convert)
        self._csr = linear_map.csr

    def tocsr(self) -> Any:
        with self._backend.activate():
            return to_scipy(self._backend, linear_map_of(self).entries())

    def _flipped(self, conjugate: bool) -> Algebra:
        with (backend := self._backend).activate():
            csr = (adjoint if conjugate and self._csr.data.dtype.kind == "c" else transpose)(
                backend, self._csr
            )
            if not suits_csr(backend, csr):
                return converter_of(self)(csr._replace(data=backend.asarray(csr.data, self.dtype)))
            backend.synchronize()  # from here on any stream may use it
        return CsrOperator(backend, csr, self.dtype, converter_of(self))


def suits_csr(backend: Backend, csr: Csr, longest: int | None = None) -> bool:
    """Returns whether no row is too long for its team. With no bound `longest`, this may wait.

    A CPU can use its vector registers only on SELL, which repays converting all but the smallest.
    """
    if backend.limits.is_cpu:
        return backend.limits.is_latency_bound(len(csr.indices))
    most = MOST_BATCHES * BATCH * _lanes_for(backend, csr)
    if csr.shape[1] <= most:
        return True
    if longest is None:
        measuring = ("find_longest_row", (), csr.shape[0], csr.indptr)
        longest = primitives.find(backend, *measuring, grain=primitives.FOLDING) or 0
    return longest <= most


def in_single(backend: Backend, values: Array) -> Array:
    """Rounds values that cannot overflow to single precision."""
    if values.dtype.char in "fF":
        return values
    rounded = backend.xp.empty(len(values), values.dtype.char.replace("d", "f").replace("D", "F"))
    parts = values.view(np.float64), rounded.view(np.float32)
    backend.run("round_to_single", (), len(parts[0]), *parts, grain=primitives.LIGHT)
    return rounded


def _lanes_for(backend: Backend, csr: Csr) -> int:
    """A small matrix takes as long as one row, so most of its rows should be a single batch."""
    is_small = len(csr.indices) <= backend.limits.warps * LANES * BATCH
    return team_size(backend, csr.shape[0], len(csr.indices), BATCH / (3 if is_small else 1.25))
