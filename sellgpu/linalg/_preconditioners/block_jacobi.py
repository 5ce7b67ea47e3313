"""The block Jacobi preconditioner. `_kernels/precondition/blocks.cuh` has its kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _primitives as primitives
from ..._backends import Backend
from ..._backends.protocol import Grain
from ..._base.checks import at_least
from ..._base.types import Array
from ..._csr.arrays import Csr
from ..._csr.values import in_double
from ..._matrix import csr_of, stored_of
from ..._operators.algebra import Algebra, converter_of, flip
from ..._operators.interface import Launch
from ..._operators.products import linear_map_of
from ..._operators.workspace import Workspace
from .._share import Share
from .diagonal import square_share
from .preconditioner import Preconditioner, SetUp

LARGEST_FOUND = 32  # rows of a block that is found from the pattern


def block_jacobi(A: Any, block_size: int | None = None) -> Preconditioner:
    """Make the preconditioner that solves with the small dense blocks on the diagonal.

    It is ``M = inv(D)``, where ``D`` is the block diagonal of `A`. The blocks are inverted on the
    device, by Gauss-Jordan elimination with partial pivoting (Anzt, Dongarra, Flegar and
    Quintana-Orti, *Parallel Computing* 81, 2019).

    Parameters
    ----------
    A : SELLMatrix, lazy sum, DistributedMatrix or sparse matrix
        Square. Of a `DistributedMatrix`, each rank takes its diagonal block.
    block_size : int, optional
        The rows of each block; the last may have fewer. By default a block is a run of up to 32
        rows that have the same pattern or a dense block of their own, as the unknowns of a node do.

    Returns
    -------
    LinearOperator
        On the back end of `A`. It is positive definite if `A` is, and then suits `cg` and `minres`.
        Its ``refresh()`` follows new values of `A`.

    Raises
    ------
    ValueError
        If a block is singular or is not finite. The message names its rows.
    """
    share = square_share(A)
    with share.ranks.all_or_none():
        size = None if block_size is None else at_least(1)("block_size", block_size)

    def rebuild(source: Any, old: SetUp) -> SetUp:
        return _set_up(square_share(source), size)

    return Preconditioner.of(_set_up(share, size), A, rebuild, share.own)


class _BlockInverse(SetUp):
    """The inverse of the block diagonal, as a sparse matrix."""

    def __init__(self, inverse: Algebra, description: str = "") -> None:
        super().__init__(linear_map_of(inverse).backend, inverse.dtype, inverse.shape)
        self._inverse, self.description = inverse, description

    def prepare(self, workspace: Workspace) -> Launch:
        return linear_map_of(self._inverse).prepare(workspace)

    def flipped(self, conjugate: bool) -> _BlockInverse:
        return _BlockInverse(flip(self._inverse, conjugate))


def _set_up(share: Share, block_size: int | None) -> _BlockInverse:
    backend, n = stored_of(share.own).backend, share.own.shape[0]
    with share.ranks.all_or_none(), backend.activate():
        csr = csr_of(share.own)
        firsts, indptr, largest = _find_blocks(backend, csr, block_size)
        inverse = _invert(backend, csr, firsts, indptr, largest, share.first_row)
        description = f"<{n}x{n} block_jacobi with blocks of up to {largest}, {backend.name}>"
        return _BlockInverse(converter_of(share.own)(inverse), description)


def _find_blocks(backend: Backend, csr: Csr, size: int | None) -> tuple[Array, Array, int]:
    """Returns the first row of each row's block, their row pointers, and the largest size."""
    xp, rows = backend.xp, csr.shape[0]
    starts = _alike_rows(backend, csr) if size is None else backend.asarray(np.array([0, rows]))
    firsts, indptr = xp.empty(rows, np.int32), xp.zeros(rows + 1, np.int64)
    runs = (starts, len(starts) - 1, min(size or LARGEST_FOUND, rows))
    largest = primitives.find(backend, "cut_blocks", (), rows, *runs, firsts, indptr[1:])
    backend.accumulate(indptr)
    return firsts, indptr, largest or 0


def _alike_rows(backend: Backend, csr: Csr) -> Array:
    """Returns where the runs of rows that belong together start, and where the last one ends."""
    rows = csr.shape[0]
    backend.run("flag_chains", (), rows + 1, csr, flags := backend.xp.empty(rows + 1, np.uint8))
    starts = primitives.flagged(backend, flags)
    chains = (starts, len(starts) - 1, primitives.findings(backend, len(starts)))
    backend.run("find_gaps", (), rows, csr, *chains)
    backend.run("flag_new_patterns", (), rows, csr, *chains, flags)
    return primitives.flagged(backend, flags)


def _invert(
    backend: Backend, csr: Csr, firsts: Array, indptr: Array, largest: int, first_row: int
) -> Csr:
    xp, rows, dtype = backend.xp, csr.shape[0], csr.data.dtype
    csr, count = in_double(backend, csr), primitives.last(backend, indptr)
    types, grain = (csr.data.dtype,), Grain(max(8192 // max(largest, 1), 1), 128)
    columns, origins = xp.empty(count, np.int32), xp.empty(rows, np.int32)
    old, new = (xp.empty(count, *types) for _ in range(2))
    row_sizes, column_sizes = (xp.empty(rows, np.float64) for _ in range(2))
    singular = primitives.findings(backend, 1)

    def run(kernel: str, *arguments: Any) -> None:
        backend.run(kernel, types, rows, firsts, indptr, *arguments, grain=grain)

    run("load_blocks", csr, columns, old, row_sizes, origins)
    for step in range(largest):
        run("eliminate_in_blocks", origins, column_sizes, singular, old, new, step)
        old, new = new, old
    run("store_blocks", origins, row_sizes, old, float(np.finfo(dtype).max), new, singular)
    if (row := primitives.last(backend, singular)) != primitives.NOTHING:
        first = first_row + int(primitives.element(backend, firsts, row))
        last = first + int(np.diff(backend.to_host(indptr[row : row + 2]))[0]) - 1
        which = f"row {first}" if first == last else f"rows {first} to {last}"
        raise ValueError(f"the diagonal block of A in {which} is singular, or is not finite")
    return Csr(csr.shape, indptr, columns, backend.asarray(new, dtype))
