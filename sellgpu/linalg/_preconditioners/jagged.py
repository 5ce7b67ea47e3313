"""Jagged slices: the form of a cycle's levels, whose few dozen products repay no planning.

A *team* of lanes shares each row, and a slice is the rows of one warp. As in SELL, a slice holds
each lane's first entry, then each one's second, and so on. But a lane that has no more is left out,
as in Saad's jagged diagonals (*SIAM J. Sci. Stat. Comput.* 10, 1989). With no padding and no
sorting, a slice lies where its rows do in CSR form, and the conversion is one launch.

The product can take a smoother's step on its result, which spares a launch and a pass over vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

from ... import _primitives as primitives
from ..._backends import Backend
from ..._backends.limits import LANES
from ..._backends.protocol import Grain
from ..._base.indexing import ceil_div
from ..._base.types import DType, real_type
from ..._csr.arrays import Csr
from ..._csr.reading import to_scipy
from ..._csr.transposes import adjoint, transpose
from ..._operators.algebra import Algebra, Convert, converter_of
from ..._operators.interface import ZERO, Launch, LinearMap
from ..._operators.workspace import Vectors, Workspace, address_of

WAVES = 2  # Teams grow until a product has so many times the threads that a GPU runs at once,
FEW_PER_LANE, MOST_PER_LANE = 3, 32  # within these entries of an average row.
LONGEST_PER_LANE = 256  # beyond which one row would hold up a whole product
BLOCK_WIDTH = 4  # the vectors that a warp takes, as in csrc/lists/jagged.hpp
SLICES = Grain(per_block=128)

# Takes the addresses x, y and out, then alpha and beta, and then diagonal, weight, start and
# stepped. It gives out = r = alpha * A @ x + beta * y, and stepped = start + weight * diagonal * r.
# Any of y, out, start and stepped may be None.
ProductWithStep: TypeAlias = Callable[..., None]
NO_STEP = None, ZERO, None, None  # the last arguments of one that is only a product


class JaggedMap(LinearMap):
    """The product with a matrix in jagged slices, for contiguous vectors."""

    reads = ()  # no other map, as `changes.py` wants to know

    def __init__(self, backend: Backend, csr: Csr, dtype: DType, stored_type: DType) -> None:
        """The values must not overflow `stored_type`, which may be narrower than `dtype`."""
        super().__init__(backend, dtype, csr.shape)
        self._team_bits = _team_bits(backend, csr)
        gang = backend.limits.gang_threads
        self._threads = ceil_div(csr.shape[0] << self._team_bits, gang) * gang
        self.stored = self._moved(csr, stored_type, back=False)

    def entries(self) -> Csr:
        return self._moved(self.stored, self.dtype, back=True)

    def prepare(self, workspace: Workspace) -> Launch:
        product = self.prepare_with_step(workspace, is_written=False)

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            product(address_of(x), address_of(y), address_of(out), alpha, beta, *NO_STEP)

        return launch

    def prepare_with_step(self, workspace: Workspace, is_written: bool = True) -> ProductWithStep:
        """`is_written` promises that no queued kernel still writes the matrix.

        A small product may then start to load it while the kernel before it ends.
        """
        backend, stored, count = self.backend, workspace.hold(self.stored), workspace.count
        groups = ceil_div(count, width := 1 if count == 1 else BLOCK_WIDTH)
        is_early = is_written and backend.limits.is_latency_bound(len(stored.data) * groups)
        return backend.bind_arrays(
            "multiply_jagged", (stored.data.dtype, workspace.dtype, width), self._threads * groups,
            self.shape[0], self._team_bits, count, stored, grain=SLICES._replace(is_early=is_early),
        )  # fmt: skip

    def _moved(self, old: Csr, dtype: DType, back: bool) -> Csr:
        xp, entries = self.backend.xp, len(old.data)
        new = Csr(old.shape, old.indptr, xp.empty(entries, "i4"), xp.empty(entries, dtype))
        types = real_type(old.data.dtype), real_type(dtype)
        self.backend.run(
            "move_jagged", types, self._threads,
            old.shape[0], self._team_bits, old.indptr, 1 + (dtype.kind == "c"), back,
            old.indices, old.data.view(types[0]), new.indices, new.data.view(types[1]),
            grain=SLICES,
        )  # fmt: skip
        return new


class Jagged(Algebra):
    """A `JaggedMap` as an operator."""

    def __init__(self, jagged: JaggedMap, convert: Convert) -> None:
        super().__init__(jagged, convert)
        self._jagged = jagged

    def tocsr(self) -> Any:
        with self._backend.activate():
            return to_scipy(self._backend, self._jagged.entries())

    def _flipped(self, conjugate: bool) -> Algebra:
        with (backend := self._backend).activate():
            csr = (adjoint if conjugate else transpose)(backend, self._jagged.entries())
            if not suits_jagged(backend, csr):
                return converter_of(self)(csr)
            flipped = JaggedMap(backend, csr, self.dtype, self._jagged.stored.data.dtype)
            backend.synchronize()  # from here on any stream may use it
        return Jagged(flipped, converter_of(self))


def suits_jagged(backend: Backend, csr: Csr, longest: int | None = None) -> bool:
    """Returns whether no row is too long for its team. With no bound `longest`, this may wait.

    A CPU can use its vector registers only on SELL, which repays converting all but the smallest.
    """
    if backend.limits.is_cpu:
        return backend.limits.is_latency_bound(len(csr.indices))
    if csr.shape[1] <= (most := LONGEST_PER_LANE << _team_bits(backend, csr)):
        return True
    if longest is None:
        measuring = ("find_longest_row", (), csr.shape[0], csr.indptr)
        longest = primitives.find(backend, *measuring, grain=primitives.FOLDING) or 0
    return longest <= most


def _team_bits(backend: Backend, csr: Csr) -> int:
    """Returns the logarithm of the lanes that share a row."""
    limits, rows = backend.limits, max(csr.shape[0], 1)
    length = len(csr.indices) / rows
    lanes = min(WAVES * limits.warps * LANES / rows, length / FEW_PER_LANE)
    return math.ceil(math.log2(min(max(lanes, length / MOST_PER_LANE, 1), limits.gang_threads)))
