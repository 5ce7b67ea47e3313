"""Joins CSR matrices into one (`_kernels/csr/stacking.cuh`)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .. import _primitives as primitives
from .._backends import Backend
from .._base.types import DType
from .arrays import Csr, on_entries


def stack(
    backend: Backend, shape: tuple[int, int], dtype: DType, blocks: Sequence[tuple[int, int, Csr]]
) -> Csr:
    """Return the matrix that has each block at its first row and column, and no other entries.

    The blocks do not overlap, and those that share a row are listed from left to right.
    """
    xp, entries = backend.xp, sum(len(block.indices) for *_, block in blocks)
    indptr = xp.zeros(shape[0] + 1, np.int64)
    shifts = [xp.empty(block.shape[0], np.int64) for *_, block in blocks]
    for (top, _, block), shift in zip(blocks, shifts, strict=True):
        arguments = block, indptr[top + 1 :], shift
        backend.run("append_block_rows", (), len(shift), *arguments, grain=primitives.LIGHT)
    backend.accumulate(indptr)

    result = Csr(shape, indptr, xp.empty(entries, np.int32), xp.empty(entries, dtype))
    for (top, left, block), shift in zip(blocks, shifts, strict=True):
        block = block._replace(data=backend.asarray(block.data, dtype))
        on_entries(backend, "place_block", (dtype.itemsize,), block, top, left, shift, result)
    return result
