"""The preconditioners "direct" and "splu": the inverse of a matrix, by its complete factors."""

from __future__ import annotations

from typing import Any

from ...._backends import Backend
from ...._base.types import Array, DType
from ...._csr.transposes import conjugate_values
from ...._matrix import SELLMatrix, stored_of
from ...._operators.interface import ONE, ZERO, Launch, prepare_identity
from ...._operators.orientations import Orientation
from ...._operators.workspace import Vectors, Workspace
from ..._share import Distributed
from ..diagonal import square_share
from ..factorisation.input_matrix import InputMatrix
from ..preconditioner import Preconditioner, SetUp
from . import cudss
from .costs import direct_costs, surely_fits
from .fill import estimate_fill
from .superlu import SuperLU


def direct(A: Any, on_host: bool = False) -> Preconditioner:
    """Factorises A in double precision: by cuDSS on a GPU that has it, and otherwise by SuperLU.

    The inverse is that of a nearby matrix if A is singular, so only a residual proves a solution.
    It raises a MemoryError, before it starts, if the factors would not fit.
    """
    if isinstance(A, Distributed):
        raise ValueError("a direct solver cannot factorise a DistributedMatrix")
    own = square_share(A).own
    on_host = on_host or own.nnz == 0 or not cudss.is_usable_on(stored_of(own).backend)

    def rebuild(source: Any, old: Inverse) -> Inverse:
        with old.backend.activate():
            matrix = InputMatrix.of(square_share(source).own)
            return Inverse(old.backend, old.dtype, old.shape, old.factors.refreshed(matrix))

    with (backend := stored_of(own).backend).activate():
        matrix = InputMatrix.of(own)
        factors = _on_host(own, matrix) if on_host else cudss.Cudss(matrix)
    return Preconditioner.of(Inverse(backend, own.dtype, own.shape, factors), A, rebuild, own)


def _on_host(A: SELLMatrix, matrix: InputMatrix) -> SuperLU:
    if not surely_fits(A):
        entries = estimate_fill(A, matrix.csr).entries
        if not direct_costs(A, on_host=True).fits:
            raise MemoryError(
                f"the factors of A would not fit: they have about {entries:.0e} entries"
            )
    return SuperLU(matrix)


class Inverse(SetUp):
    """Complete factors, as the operator that solves with them. Each product waits."""

    def __init__(
        self,
        backend: Backend,
        dtype: DType,
        shape: tuple[int, int],
        factors: SuperLU | cudss.Cudss,
        orientation: Orientation = Orientation(),  # noqa: B008
    ) -> None:
        super().__init__(backend, dtype, shape)
        self.factors, self._orientation, n = factors, orientation, shape[0]
        self.description = f"<{n}x{n} factors by {factors.name}, {factors.entries} entries>"

    def prepare(self, workspace: Workspace) -> Launch:
        workspace.waits = True
        backend, n, factors = self.backend, self.shape[0], self.factors
        work = workspace.hold(backend.xp.empty(n * workspace.count, workspace.dtype))
        vectors, copy = workspace.vectors_at(backend.address(work)), prepare_identity(workspace, n)
        # Real factors take the real and the imaginary parts as columns of their own.
        numbers = work if self.dtype.kind == "c" else work.view(work.dtype.char.lower())
        block = numbers.reshape(n, len(numbers) // max(n, 1))

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            if backend.capturing():
                raise RuntimeError("a direct solver waits for the device, so it cannot be captured")
            copy(x, None, vectors, ONE, ZERO)
            self._conjugate(work)
            factors.solve(block, self._orientation.transposed)
            self._conjugate(work)
            copy(vectors, y, out, alpha, beta)

        return launch

    def _conjugate(self, work: Array) -> None:
        if self._orientation.conjugated:
            self.backend.assign(work, conjugate_values(self.backend, work))

    def flipped(self, conjugate: bool) -> Inverse:
        orientation = Orientation(True, conjugate).relative_to(self._orientation)
        return Inverse(self.backend, self.dtype, self.shape, self.factors, orientation)
